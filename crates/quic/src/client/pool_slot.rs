//! One place in the pool: the task that connects, drives the connection, and connects again.

use std::future::poll_fn;
use std::io;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quinn_proto::{ClientConfig, Endpoint};
use sigverify_pipeline::{Clock, Rate};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::address_check::AddressCheck;
use super::padding::Padding;
use super::send_queue::SendQueue;
use super::session::Session;
use super::{Shared, unless_fatal};
use crate::lock;
use crate::socket::{RecvBatch, Socket, any_address};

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

/// The wait for a full send buffer. Asking epoll instead would wake the thread for every datagram.
const FULL_BUFFER_PAUSE: Duration = Duration::from_millis(1);

/// How often the send queue is filled before the other tasks get a turn.
const FILLS_PER_TURN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It has no connection, and makes none.
    Idle,
    Active,
    /// Its connection takes no more streams, and will be closed.
    Retiring,
}

#[derive(Default)]
pub struct PoolSlot {
    pub session: Mutex<Option<Session>>,
    /// Whether the destination has granted this connection streams. Agave
    /// completes the handshake even with a peer that it then closes.
    pub admitted: AtomicBool,
    /// When its latest handshake began, on the client's clock.
    pub dialled: AtomicU64,
    wakeup: Notify,
}

/// How far an attempt got.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Progress {
    Unanswered,
    Answered,
    Connected,
}

impl PoolSlot {
    pub fn wake(&self) {
        self.wakeup.notify_one();
    }

    /// Keeps a connection up whenever the slot with this index is active, until the client closes.
    pub async fn maintain(&self, shared: &Shared, index: usize) {
        let mut backoff = FIRST_BACKOFF;
        while !shared.closing.load(Relaxed) {
            if shared.role(index) == Role::Retiring {
                shared.set_role(index, Role::Idle);
            }
            if shared.role(index) == Role::Idle {
                self.wakeup.notified().await;
                continue;
            }
            if !shared.attempts.try_acquire(ATTEMPTS, shared.epoch.now()) {
                self.pause(shared.attempts.wait(ATTEMPTS, shared.epoch.now()))
                    .await;
                continue;
            }
            let (start, mut progress) = (Instant::now(), Progress::Unanswered);
            self.dialled.store(shared.epoch.now(), Relaxed);
            let result = self.drive(shared, index, &mut progress).await;
            self.admitted.store(false, Relaxed);
            if let Some(mut session) = lock(&self.session).take() {
                (shared.unacknowledged).fetch_add(session.at_risk() as u64, Relaxed);
            }
            match progress {
                // No validator has counted it.
                Progress::Unanswered => shared.attempts.refund(ATTEMPTS, 1),
                Progress::Answered => {}
                Progress::Connected => drop(shared.connections.fetch_sub(1, Relaxed)),
            }
            let Err(error) = result else { continue };
            shared.note(match progress {
                Progress::Connected => format!("a connection was lost: {error}"),
                _ => format!("cannot connect: {error}"),
            });
            shared.failures.fetch_add(1, Relaxed);
            // A destination that has restarted allows few connections, so only one is made again.
            if shared.on_demand && shared.step_down(index, Role::Idle) {
                continue;
            }
            if progress == Progress::Connected && start.elapsed() >= STABLE {
                backoff = FIRST_BACKOFF;
            }
            let resume = Instant::now() + backoff;
            while Instant::now() < resume && !shared.closing.load(Relaxed) {
                self.pause(resume - Instant::now()).await;
            }
            backoff = (2 * backoff).min(LONGEST_BACKOFF);
        }
    }

    async fn pause(&self, time: Duration) {
        tokio::select! {
            () = self.wakeup.notified() => {}
            () = sleep(time) => {}
        }
    }

    /// Starts a handshake from a new socket, and also returns the check for that socket's address.
    fn connect(&self, shared: &Shared) -> io::Result<(Socket, AddressCheck)> {
        let to = shared.destination;
        let socket = UdpSocket::bind((shared.options.from.unwrap_or(any_address(to)), 0))?;
        sigverify_udp::set_send_buffer(&socket, shared.pool.send_buffer)?;
        // A connected socket is told at once that the port has closed.
        socket.connect(to)?;
        let (to, local) = (socket.peer_addr()?, socket.local_addr()?);
        let (socket, now) = (Socket::new(socket)?, Instant::now());
        let mut endpoint = Endpoint::new(Arc::default(), None, socket.forbids_fragments(), None);
        let padding = Padding::default();
        let mut config = ClientConfig::new(padding.wrap(shared.tls.clone()));
        config.transport_config(Arc::clone(&shared.transport));
        let connecting = endpoint.connect(now, config, to, "tpu");
        let (handle, quic) = connecting.map_err(io::Error::other)?;
        *lock(&self.session) = Some(Session::new(endpoint, handle, quic, padding));
        Ok((socket, AddressCheck::new(local, now)))
    }

    /// The lock is never held across an `await`, so that senders can write in between.
    fn with_session<T>(&self, action: impl FnOnce(&mut Session) -> T) -> T {
        let mut session = lock(&self.session);
        action(session.as_mut().expect("only this task ends it"))
    }

    /// Runs one connection, from its handshake to its end. `Ok` if we closed it.
    async fn drive(
        &self,
        shared: &Shared,
        index: usize,
        progress: &mut Progress,
    ) -> io::Result<()> {
        let (socket, mut address) = self.connect(shared)?;
        let (mut batch, mut queue) = (RecvBatch::new(), SendQueue::default());
        let mut close_at = None::<Instant>;
        loop {
            let emptied = unless_fatal(socket.receive(&mut batch))?;
            let (now, heard) = (Instant::now(), batch.datagrams().next().is_some());
            if heard && *progress == Progress::Unanswered {
                *progress = Progress::Answered;
            }
            address.check(heard, now)?;
            let retiring = shared.role(index) == Role::Retiring;
            if shared.closing.load(Relaxed) {
                close_at = Some(close_at.map_or(now, |at| at.min(now)));
            } else if retiring {
                close_at.get_or_insert(now + RETIREMENT);
            }
            let give_up_at = close_at.map(|at| at + shared.options.linger);
            let closed = self.with_session(|session| {
                let advanced = session.advance(&batch, now, &shared.unacknowledged);
                if *progress < Progress::Connected
                    && let Some(key) = session.server_key
                {
                    shared.server_key.get_or_init(|| key);
                }
                advanced?;
                if *progress < Progress::Connected && session.is_open() {
                    *progress = Progress::Connected;
                    shared.handshakes.fetch_add(1, Relaxed);
                    shared.connections.fetch_add(1, Relaxed);
                }
                session.retiring = retiring;
                self.admitted.store(session.admitted && !retiring, Relaxed);
                let deadline = if session.unacknowledged() == 0 {
                    close_at
                } else {
                    give_up_at
                };
                let done = deadline.is_some_and(|deadline| now >= deadline);
                if done {
                    session.close(now);
                }
                io::Result::Ok(done)
            })?;
            let has_more = self.transmit(shared, &socket, &mut queue)?;
            if closed {
                return Ok(());
            }
            if has_more || !emptied {
                yield_now().await;
                continue;
            }
            let timers = [
                self.with_session(Session::poll_timeout),
                close_at.filter(|&at| at > now).or(give_up_at),
                (!queue.is_empty()).then(|| now + FULL_BUFFER_PAUSE),
            ];
            let wake = timers.into_iter().flatten().min();
            tokio::select! {
                () = poll_fn(|context| socket.poll_arrival(context)) => {}
                () = self.pause(wake.map_or(LONGEST_BACKOFF, |wake| wake - Instant::now())) => {}
            }
        }
    }

    /// Returns whether more could be sent at once. What the socket has no room for stays in `queue`.
    fn transmit(
        &self,
        shared: &Shared,
        socket: &Socket,
        queue: &mut SendQueue,
    ) -> io::Result<bool> {
        for _ in 0..FILLS_PER_TURN {
            let max_segments = socket.max_gso_segments();
            self.with_session(|session| session.fill(queue, max_segments, Instant::now()));
            let has_more = queue.is_full();
            (shared.datagrams).fetch_add(queue.flush(socket)? as u64, Relaxed);
            if !(has_more && queue.is_empty()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
