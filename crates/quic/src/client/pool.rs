//! The connections to one destination: writing to them, and keeping them up.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{AckFrequencyConfig, TransportConfig};
use sigverify_base::{Rate, RateLimiter, SendStatus, nanos};

use super::demand::{Demand, Dial, TICK};
use super::options::ClientOptions;
use super::session::{Progress, Session};
use super::status::PoolStatus;
use super::throttle::Throttle;
use crate::congestion::WindowBounds;
use crate::identity::Identity;
use crate::sleep::Sleep;
use crate::socket::RecvBatch;
use crate::tls;

/// A connection's congestion window starts at this size, and never falls below it. The
/// connection carries what many senders would otherwise send on their own, each of which
/// would keep a window of several packets on a path that loses some. This is what 14
/// connections start with.
const LEAST_WINDOW: u64 = 160 << 10;

/// A destination is asked to acknowledge only after this many more packets, and not after every
/// other one. Each acknowledgement wakes our thread. A loss is still reported at once.
const UNACKNOWLEDGED_PACKETS: u8 = 15;

/// Agave allows an address 8 new connections a minute, and lets it save up 80.
/// Half of those are left for our own restart.
const ATTEMPTS: Rate = Rate::new(Duration::from_secs(8), 40);

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// A connection that lasted this long resets the backoff.
const STABLE: Duration = Duration::from_secs(5);

/// A throttling Agave reads streams long after it has acknowledged them, so a
/// connection that was replaced stays open for this long.
const RETIREMENT: Duration = Duration::from_secs(5);

/// A replacement is given up if the destination grants it no streams in this time.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(5);

/// The connections to one destination, which one thread owns.
///
/// That thread repeats [`Pool::receive`], any number of [`Pool::send`], [`Pool::transmit`],
/// and a [`Sleep`] that it has given to [`Pool::prepare`]. None of the pool's calls block.
pub struct Pool {
    destination: SocketAddr,
    options: ClientOptions,
    tls: Arc<QuicClientConfig>,
    transport: Arc<TransportConfig>,
    status: Arc<PoolStatus>,
    /// The connections, with the oldest first.
    sessions: Vec<Session>,
    /// Transactions whose connection ended before they were acknowledged, each with the time until
    /// which it waits for another.
    stranded: VecDeque<(Bytes, Instant)>,
    /// How many connections that take streams the pool keeps up; none once it is closing.
    wanted: usize,
    /// While the newest connection is meant to replace the others, the time that it has for that.
    replace_by: Option<Instant>,
    demand: Option<Demand>,
    attempts: RateLimiter,
    next_dial: Instant,
    backoff: Duration,
    throttle: Throttle,
    /// The session that the next batch goes to first.
    turn: usize,
    batch: RecvBatch,
}

impl Pool {
    /// Makes a pool, which connects at its first [`Self::receive`].
    pub fn new(destination: SocketAddr, identity: &Identity, options: ClientOptions) -> Self {
        let congestion = WindowBounds {
            initial: LEAST_WINDOW,
            range: LEAST_WINDOW..=u64::MAX,
        };
        let mut acknowledgements = AckFrequencyConfig::default();
        acknowledgements.ack_eliciting_threshold(UNACKNOWLEDGED_PACKETS.into());
        let mut transport = TransportConfig::default();
        transport
            .ack_frequency_config(Some(acknowledgements))
            .max_idle_timeout(options.timeout.try_into().ok())
            .keep_alive_interval(Some((options.timeout / 3).min(Duration::from_secs(1))))
            .initial_rtt(Duration::from_millis(100))
            .congestion_controller_factory(Arc::new(congestion))
            // Agave reads streams in order, so each should be whole before the next begins.
            .send_fairness(false)
            .max_concurrent_uni_streams(0u8.into())
            .max_concurrent_bidi_streams(0u8.into())
            .datagram_receive_buffer_size(None);
        let now = Instant::now();
        let demand = options.dial_interval.map(|time| Demand::new(time, now));
        Self {
            destination: (destination.ip().to_canonical(), destination.port()).into(),
            options,
            tls: tls::client(identity),
            transport: Arc::new(transport),
            status: Arc::new(PoolStatus::new(now)),
            sessions: Vec::new(),
            stranded: VecDeque::new(),
            wanted: demand
                .as_ref()
                .map_or(options.connections.get().into(), |_| 1),
            replace_by: None,
            demand,
            attempts: RateLimiter::default(),
            next_dial: now,
            backoff: FIRST_BACKOFF,
            throttle: Throttle::new(now),
            turn: 0,
            batch: RecvBatch::new(),
        }
    }

    /// The pool's figures, which any thread may read.
    pub fn status(&self) -> &Arc<PoolStatus> {
        &self.status
    }

    /// Closes each connection once all its streams are acknowledged, or its time to linger is over.
    pub fn close(&mut self) {
        (self.wanted, self.demand, self.replace_by) = (0, None, None);
        let now = Instant::now();
        self.resend(now);
        for session in &mut self.sessions {
            session.retire(now);
        }
    }

    /// Whether the pool has finished closing.
    pub fn is_closed(&self) -> bool {
        self.wanted == 0 && self.sessions.is_empty()
    }

    /// Writes transactions to streams, in order, for as long as there is room.
    /// Returns how many it dealt with, having told `report` of each:
    /// [`SendStatus::Sent`], or [`SendStatus::Failed`] if it is longer than the destination allows.
    pub fn send<'a>(
        &mut self,
        transactions: impl IntoIterator<Item = &'a [u8]>,
        mut report: impl FnMut(SendStatus),
    ) -> usize {
        let mut transactions = transactions.into_iter().peekable();
        let (mut written, mut failed) = (0, 0);
        let (mut is_blocked, mut is_withheld) = (false, false);
        // A batch keeps to one connection if it can, so that it shares datagrams.
        self.turn = (self.turn + 1) % self.sessions.len().max(1);
        let (later, first) = self.sessions.split_at_mut(self.turn);
        for session in first.iter_mut().chain(later).filter(|open| open.is_open()) {
            while let Some(transaction) = transactions.peek() {
                let status = session.write(transaction, false);
                match status {
                    SendStatus::Sent => written += 1,
                    SendStatus::Failed => {
                        failed += 1;
                        let most = session.max_stream;
                        self.status.note(&format!("it takes at most {most} bytes"));
                    }
                    SendStatus::Blocked => {
                        is_blocked = true;
                        is_withheld |= session.unacknowledged() == 0;
                        break;
                    }
                }
                report(status);
                transactions.next();
            }
        }
        if let Some(demand) = &mut self.demand {
            demand.is_blocked |= is_blocked && transactions.peek().is_some();
        }
        let total = &self.status.counters.written;
        total.add(written as u64);
        if is_withheld && written == 0 {
            self.throttle.note_refusal(total.get(), Instant::now());
            self.status
                .throttled_nanos
                .set(nanos(self.throttle.total()));
        }
        written + failed
    }

    /// Handles datagrams and timers, and opens the connections that are due. Returns whether
    /// the destination was heard from, and so may have made room.
    pub fn receive(&mut self) -> bool {
        let (now, mut was_heard) = (Instant::now(), false);
        self.each_session(now, |session, pool| {
            was_heard |= session.receive(&mut pool.batch, &pool.status, now)?;
            Ok(true)
        });
        self.resend(now);
        self.follow_demand(now);
        while self.is_short() && now >= self.next_dial {
            self.dial(now);
        }
        self.publish();
        was_heard
    }

    /// Sends what QUIC allows, and ends the connections whose time has come.
    pub fn transmit(&mut self) {
        let now = Instant::now();
        self.each_session(now, |session, pool| {
            session.transmit(&pool.status, pool.options.linger, now)
        });
        self.publish();
    }

    /// Has `sleep` end when the pool has something to do.
    pub fn prepare(&mut self, sleep: &mut Sleep) {
        let now = Instant::now();
        sleep.end_by(now + TICK);
        if self.is_short() {
            sleep.end_by(self.next_dial);
        }
        for session in &mut self.sessions {
            session.prepare(sleep, self.options.linger, now);
        }
    }

    /// Ends each session for which `step` fails, or returns false.
    fn each_session(
        &mut self,
        now: Instant,
        mut step: impl FnMut(&mut Session, &mut Self) -> io::Result<bool>,
    ) {
        let mut sessions = std::mem::take(&mut self.sessions);
        sessions.retain_mut(|session| {
            let result = step(session, self);
            if matches!(result, Ok(true)) {
                return true;
            }
            for transaction in session.drain() {
                // A transaction gets one more try and no third, since it may itself be what made
                // the destination close the connection.
                if transaction.is_resent || !self.options.resends || self.wanted == 0 {
                    self.status.counters.unacknowledged.add(1);
                } else {
                    let deadline = now + self.options.timeout;
                    self.stranded.push_back((transaction.bytes, deadline));
                }
            }
            self.note_end(session.progress, result.as_ref().err());
            if result.is_err() && !session.is_retired() {
                if session.progress == Progress::Connected && now - session.begun >= STABLE {
                    self.backoff = FIRST_BACKOFF;
                }
                self.back_off(now);
            }
            false
        });
        self.sessions = sessions;
    }

    /// Writes stranded transactions to the connections that have room, ahead of any new ones. One
    /// that had arrived after all is a repeat, which costs a validator next to nothing.
    fn resend(&mut self, now: Instant) {
        while let Some((transaction, deadline)) = self.stranded.front() {
            let open = self.sessions.iter_mut().filter(|session| session.is_open());
            let is_sent = open
                .map(|session| session.write(transaction, true))
                .any(|status| status == SendStatus::Sent);
            if !is_sent {
                if now < *deadline && self.wanted > 0 {
                    return;
                }
                self.status.counters.unacknowledged.add(1);
            }
            self.stranded.pop_front();
        }
    }

    fn note_end(&self, progress: Progress, error: Option<&io::Error>) {
        if progress == Progress::Unanswered {
            // No validator has seen this attempt, so it has used up none of a validator's allowance.
            self.attempts.refund(ATTEMPTS, 1);
        }
        if let Some(error) = error {
            self.status.note(&match progress {
                Progress::Connected => format!("a connection was lost: {error}"),
                _ => format!("cannot connect: {error}"),
            });
            self.status.counters.failures.add(1);
        }
    }

    /// Follows the failure of a connection that took streams, or was meant to.
    fn back_off(&mut self, now: Instant) {
        self.replace_by = None;
        if self.demand.is_some() && self.wanted > 1 {
            // A destination that has restarted allows few connections, so only one is made again.
            self.wanted -= 1;
        } else if now >= self.next_dial {
            self.next_dial = now + self.backoff;
            self.backoff = (2 * self.backoff).min(LONGEST_BACKOFF);
        }
    }

    fn active(&self) -> impl Iterator<Item = &Session> {
        self.sessions.iter().filter(|session| !session.is_retired())
    }

    fn is_short(&self) -> bool {
        self.active().count() < self.wanted
    }

    fn dial(&mut self, now: Instant) {
        let time = self.status.clock(now);
        if !self.attempts.try_acquire(ATTEMPTS, time) {
            self.next_dial = now + self.attempts.wait(ATTEMPTS, time);
            return;
        }
        let (to, options) = (self.destination, &self.options);
        match Session::connect(to, options, &self.tls, &self.transport, now) {
            Ok(session) => self.sessions.push(session),
            Err(error) => {
                self.note_end(Progress::Unanswered, Some(&error));
                self.back_off(now);
            }
        }
    }

    fn follow_demand(&mut self, now: Instant) {
        let most = usize::from(self.options.connections.get());
        if let Some(deadline) = self.replace_by {
            let has_dialled = !self.is_short();
            let newest = self.sessions.last().filter(|_| has_dialled);
            let is_admitted = newest.is_some_and(|session| session.is_admitted);
            if !is_admitted && now < deadline {
                return;
            }
            self.replace_by = None;
            self.status.counters.redials.add(is_admitted.into());
            self.wanted = if is_admitted { 1 } else { self.wanted - 1 };
            let (others, newest) = {
                let count = self.sessions.len() - usize::from(has_dialled);
                self.sessions.split_at_mut(count)
            };
            for loser in if is_admitted { others } else { newest } {
                loser.retire(now + RETIREMENT);
            }
        } else if let Some(demand) = &mut self.demand
            // A replacement needs room for one more than the most.
            && self.sessions.len().max(self.wanted) <= most
            && let Some(dial) = demand.poll(&self.status, self.wanted < most, now)
        {
            self.wanted += 1;
            self.replace_by = (dial == Dial::Replace).then_some(now + REPLACEMENT_TIMEOUT);
        }
    }

    fn publish(&self) {
        let is_up = |session: &&Session| session.progress == Progress::Connected;
        let connections = self.sessions.iter().filter(is_up).count();
        self.status.counters.connections.set(connections as u64);
        let oldest = self.active().find(|session| session.is_admitted);
        self.status.set_oldest(oldest.map(|session| session.begun));
    }
}
