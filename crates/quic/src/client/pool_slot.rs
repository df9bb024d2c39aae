//! One place in the pool: the task that connects, carries packets, and connects again.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::Endpoint;
use sigverify_pipeline::Rate;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::Shared;
use super::session::Session;
use crate::socket::{RecvBatch, Socket};
use crate::{Datagram, lock, nanos_since};

/// Agave allows an address 8 new connections a minute, after a burst of 80. Half
/// of that burst is left for our own restart.
const ATTEMPTS: Rate = Rate::new(Duration::from_secs(8), 40);

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// A connection that lasted this long starts the backoff afresh.
const STABLE: Duration = Duration::from_secs(5);

/// Trains sent before the other tasks get a turn.
const TRANSMITS_PER_TURN: usize = 8;

#[derive(Default)]
pub struct PoolSlot {
    pub session: Mutex<Option<Session>>,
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

    pub async fn maintain(&self, shared: &Shared) {
        let (mut batch, mut backoff) = (RecvBatch::new(), FIRST_BACKOFF);
        while !shared.closing.load(Relaxed) {
            let start = Instant::now();
            let clock = nanos_since(shared.epoch, start);
            if !shared.attempts.try_acquire(ATTEMPTS, clock) {
                let wait = shared.attempts.wait(ATTEMPTS, clock);
                self.pause(wait).await;
                continue;
            }
            let mut progress = Progress::Unanswered;
            let result = self.drive(shared, &mut batch, &mut progress).await;
            if let Some(mut session) = lock(&self.session).take() {
                (shared.unacknowledged).fetch_add(session.at_risk() as u64, Relaxed);
            }
            match progress {
                // No validator has counted it.
                Progress::Unanswered => shared.attempts.refund(ATTEMPTS, 1),
                Progress::Answered => {}
                Progress::Connected => drop(shared.connections.fetch_sub(1, Relaxed)),
            }
            let Err(error) = result else { return };
            shared.note(match progress {
                Progress::Connected => format!("a connection was lost: {error}"),
                _ => format!("cannot connect: {error}"),
            });
            shared.failures.fetch_add(1, Relaxed);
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

    fn connect(&self, shared: &Shared) -> io::Result<Socket> {
        let to = shared.destination;
        let anywhere = match to.ip() {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((shared.options.from.unwrap_or(anywhere), 0))?;
        // A connected socket hears at once that the port has closed.
        socket.connect(to)?;
        let to = socket.peer_addr()?;
        let socket = Socket::new(socket)?;
        let mut endpoint = Endpoint::new(Arc::default(), None, socket.forbids_fragments(), None);
        let (handle, connection) = endpoint
            .connect(Instant::now(), shared.config.clone(), to, "tpu")
            .map_err(io::Error::other)?;
        *lock(&self.session) = Some(Session::new(endpoint, handle, connection));
        Ok(socket)
    }

    /// Never across an `await`, so that senders can write in between.
    fn with_session<T>(&self, action: impl FnOnce(&mut Session) -> T) -> T {
        action(
            lock(&self.session)
                .as_mut()
                .expect("only this task ends it"),
        )
    }

    /// One connection, from its handshake to its end. `Ok` if we closed it.
    async fn drive(
        &self,
        shared: &Shared,
        batch: &mut RecvBatch,
        progress: &mut Progress,
    ) -> io::Result<()> {
        let socket = self.connect(shared)?;
        let (mut buffer, mut closing_since) = (Vec::new(), None);
        loop {
            let emptied = unless_fatal(socket.receive(batch))?;
            if *progress == Progress::Unanswered && batch.datagrams().next().is_some() {
                *progress = Progress::Answered;
            }
            let now = Instant::now();
            if shared.closing.load(Relaxed) {
                closing_since.get_or_insert(now);
            }
            let close_by = closing_since.map(|since| since + shared.options.linger);
            let closed = self.with_session(|session| {
                session.advance(batch, now, &mut buffer, &shared.unacknowledged)?;
                if *progress < Progress::Connected && session.is_open() {
                    *progress = Progress::Connected;
                    shared.handshakes.fetch_add(1, Relaxed);
                    shared.connections.fetch_add(1, Relaxed);
                }
                let done = close_by.is_some_and(|by| now >= by || session.unacknowledged() == 0);
                if done {
                    session.connection.close(now, 0u8.into(), Bytes::new());
                }
                io::Result::Ok(done)
            })?;
            let flushed = self.transmit(shared, &socket, &mut buffer)?;
            if closed {
                return Ok(());
            }
            if !(emptied && flushed) {
                yield_now().await;
                continue;
            }
            let timer = self.with_session(|session| session.connection.poll_timeout());
            let wake = timer.into_iter().chain(close_by).min();
            tokio::select! {
                () = poll_fn(|context| socket.poll_arrival(context)) => {}
                () = self.pause(wake.map_or(LONGEST_BACKOFF, |wake| wake - Instant::now())) => {}
            }
        }
    }

    /// Returns whether there is no more to send for now.
    fn transmit(&self, shared: &Shared, socket: &Socket, buffer: &mut Vec<u8>) -> io::Result<bool> {
        for _ in 0..TRANSMITS_PER_TURN {
            buffer.clear();
            let Some(transmit) = self.with_session(|session| {
                (session.connection).poll_transmit(
                    Instant::now(),
                    socket.max_gso_segments(),
                    buffer,
                )
            }) else {
                return Ok(true);
            };
            let datagrams =
                (transmit.size).div_ceil(transmit.segment_size.unwrap_or(transmit.size));
            shared.datagrams.fetch_add(datagrams as u64, Relaxed);
            let datagram = Datagram::from_transmit(&transmit, buffer);
            unless_fatal(socket.send(datagram, transmit.segment_size))?;
        }
        Ok(false)
    }
}

/// Only a closed port ends a connection. Whatever else fails is a loss, for QUIC to make up for.
fn unless_fatal<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => Ok(T::default()),
        result => result,
    }
}
