//! Sending transactions to one TPU.
//!
//! Any thread takes a connection's streams and copies its transactions in, so it
//! knows at once whether they were taken. The connection's own task does the
//! rest: packets, encryption, acknowledgements and reconnecting.

mod address_check;
mod demand;
mod options;
mod packer;
mod padding;
mod pool_slot;
mod send_queue;
mod session;
mod throttle;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use quinn_proto::TransportConfig;
use quinn_proto::congestion::CubicConfig;
use quinn_proto::crypto::rustls::QuicClientConfig;
use sigverify_pipeline::{Clock, Nanos, RateLimiter, SendStatus};
use tokio::task::JoinSet;

use crate::{Identity, lock, nanos_since, tls};
pub use options::{ClientOptions, PoolOptions};
use pool_slot::{PoolSlot, Role};
use throttle::Throttle;

/// Lets the first burst on a new connection out at once.
const INITIAL_WINDOW: u64 = 160 << 10;

/// A client's statistics. All but `connections` and `oldest_connection` only grow.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ClientStats {
    /// Connections that are up now.
    pub connections: u64,
    /// How long ago the oldest connection that takes streams was begun.
    pub oldest_connection: Option<Duration>,
    /// Handshakes completed.
    pub handshakes: u64,
    /// Times that the connections were replaced, to have the destination read our stake again.
    pub redials: u64,
    /// Attempts that failed, and connections that were lost.
    pub failures: u64,
    /// Transactions written to a stream.
    pub written: u64,
    /// Those of them that were unacknowledged when the destination stopped them, or their connection ended.
    pub unacknowledged: u64,
    /// Datagrams sent.
    pub datagrams: u64,
    /// Time for which transactions waited because the destination, although it
    /// had all the earlier ones, allowed no more.
    pub throttled: Duration,
}

/// A pool of connections to one destination. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    destination: SocketAddr,
    options: ClientOptions,
    pool: PoolOptions,
    on_demand: bool,
    tls: Arc<QuicClientConfig>,
    transport: Arc<TransportConfig>,
    slots: Vec<PoolSlot>,
    roles: Mutex<Vec<Role>>,
    next_slot: AtomicUsize,
    epoch: Instant,
    attempts: RateLimiter,
    closing: AtomicBool,
    /// Connections that were begun before this time are to be replaced.
    stale_before: AtomicU64,
    server_key: OnceLock<[u8; 32]>,
    throttle: Mutex<Throttle>,
    error: Mutex<Option<String>>,
    connections: AtomicU64,
    handshakes: AtomicU64,
    redials: AtomicU64,
    /// Calls of `send` that open connections had no room for.
    blocked: AtomicU64,
    failures: AtomicU64,
    written: AtomicU64,
    unacknowledged: AtomicU64,
    datagrams: AtomicU64,
}

impl Client {
    /// A pool that keeps all its connections open. Nothing happens until it is [run](Self::run).
    pub fn new(destination: SocketAddr, identity: &Identity, options: ClientOptions) -> Self {
        Self::build(destination, identity, options, None)
    }

    /// A pool for a validator, which limits new connections. It opens one, adds
    /// others only while they are needed, and redials while it is throttled.
    pub fn on_demand(
        destination: SocketAddr,
        identity: &Identity,
        options: ClientOptions,
        pool: PoolOptions,
    ) -> Self {
        Self::build(destination, identity, options, Some(pool))
    }

    fn build(
        destination: SocketAddr,
        identity: &Identity,
        options: ClientOptions,
        pool: Option<PoolOptions>,
    ) -> Self {
        let connections = usize::from(options.connections.get());
        // A redial needs one slot more than there are connections.
        let roles = match pool {
            Some(_) => [vec![Role::Active], vec![Role::Idle; connections]].concat(),
            None => vec![Role::Active; connections],
        };
        let mut congestion = CubicConfig::default();
        congestion.initial_window(INITIAL_WINDOW);
        let mut transport = TransportConfig::default();
        transport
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
        Self(Arc::new(Shared {
            destination: (destination.ip().to_canonical(), destination.port()).into(),
            options,
            tls: tls::client(identity),
            transport: Arc::new(transport),
            pool: pool.unwrap_or_default(),
            on_demand: pool.is_some(),
            slots: Vec::from_iter(roles.iter().map(|_| PoolSlot::default())),
            roles: Mutex::new(roles),
            next_slot: AtomicUsize::new(0),
            epoch: now,
            attempts: RateLimiter::default(),
            closing: AtomicBool::new(false),
            stale_before: AtomicU64::new(0),
            server_key: OnceLock::new(),
            throttle: Mutex::new(Throttle::new(now)),
            error: Mutex::default(),
            connections: AtomicU64::new(0),
            handshakes: AtomicU64::new(0),
            redials: AtomicU64::new(0),
            blocked: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            written: AtomicU64::new(0),
            unacknowledged: AtomicU64::new(0),
            datagrams: AtomicU64::new(0),
        }))
    }

    /// Keeps the connections up, until [`Self::close`]. Call it once, on a tokio runtime.
    pub async fn run(&self) {
        let maintain = |index: usize| {
            let shared = Arc::clone(&self.0);
            async move { shared.slots[index].maintain(&shared, index).await }
        };
        let tasks = JoinSet::from_iter((0..self.0.slots.len()).map(maintain));
        tokio::select! {
            _ = tasks.join_all() => {}
            () = demand::follow(&self.0), if self.0.on_demand => {}
        }
    }

    /// Has [`Self::run`] wait briefly for acknowledgements, close the connections and return.
    pub fn close(&self) {
        self.0.closing.store(true, Relaxed);
        self.0.slots.iter().for_each(PoolSlot::wake);
    }

    /// Writes transactions to streams, in order, for as long as there is room.
    /// Never blocks. Returns how many it dealt with, having told `report` of each:
    /// [`SendStatus::Sent`], or [`SendStatus::Failed`] if it is longer than the destination allows.
    pub fn send<'a>(
        &self,
        transactions: impl IntoIterator<Item = &'a [u8]>,
        mut report: impl FnMut(SendStatus),
    ) -> usize {
        let shared = &*self.0;
        let mut transactions = transactions.into_iter().peekable();
        let (mut written, mut failed, mut withheld) = (0, 0, false);
        let mut blocked = false;
        // A batch keeps to one connection if it can, so that it shares datagrams.
        let first = shared.next_slot.fetch_add(1, Relaxed) % shared.slots.len();
        for slot in shared.slots[first..].iter().chain(&shared.slots[..first]) {
            if transactions.peek().is_none() {
                break;
            }
            // Whoever holds the lock will be done soon, and the caller tries again.
            let Ok(mut session) = slot.session.try_lock() else {
                continue;
            };
            let Some(open) = session.as_mut().filter(|session| session.is_open()) else {
                continue;
            };
            let written_before = written;
            while let Some(transaction) = transactions.peek() {
                let status = open.write(transaction);
                match status {
                    SendStatus::Sent => written += 1,
                    SendStatus::Failed => {
                        failed += 1;
                        shared.note(format!("it takes at most {} bytes", open.max_stream()));
                    }
                    SendStatus::Blocked => {
                        blocked = true;
                        withheld |= open.unacknowledged() == 0;
                        break;
                    }
                }
                report(status);
                transactions.next();
            }
            drop(session);
            if written > written_before {
                slot.wake();
            }
        }
        if blocked && transactions.peek().is_some() {
            shared.blocked.fetch_add(1, Relaxed);
        }
        let total = shared.written.fetch_add(written as u64, Relaxed);
        if withheld
            && written == 0
            && let Ok(mut throttle) = shared.throttle.try_lock()
        {
            throttle.note_refusal(total, Instant::now());
        }
        written + failed
    }

    /// Whether the destination has admitted a connection that is still up. A
    /// completed handshake does not show that, but a grant of streams does.
    pub fn is_connected(&self) -> bool {
        self.0.slots.iter().any(|slot| slot.admitted.load(Relaxed))
    }

    /// Has a pool that opens connections on demand replace those that were begun before `time`.
    /// Agave reads a peer's stake only at the handshake, so older connections lack newer stake.
    pub fn redial_older_than(&self, time: Instant) {
        let time = nanos_since(self.0.epoch, time);
        self.0.stale_before.store(time, Relaxed);
    }

    /// The identity of the first server to finish a handshake, even if that then refused us.
    pub fn server_key(&self) -> Option<[u8; 32]> {
        self.0.server_key.get().copied()
    }

    /// The statistics now.
    pub fn stats(&self) -> ClientStats {
        let shared = &*self.0;
        let age = |dialled| Duration::from_nanos(shared.epoch.now().saturating_sub(dialled));
        ClientStats {
            oldest_connection: shared.oldest_dial().map(age),
            connections: shared.connections.load(Relaxed),
            handshakes: shared.handshakes.load(Relaxed),
            redials: shared.redials.load(Relaxed),
            failures: shared.failures.load(Relaxed),
            written: shared.written.load(Relaxed),
            unacknowledged: shared.unacknowledged.load(Relaxed),
            datagrams: shared.datagrams.load(Relaxed),
            throttled: lock(&shared.throttle).total(),
        }
    }

    /// The latest thing to go wrong since this was last called, safe to print.
    pub fn take_error(&self) -> Option<String> {
        lock(&self.0.error).take()
    }
}

impl Shared {
    /// When the oldest connection that takes streams was begun.
    fn oldest_dial(&self) -> Option<Nanos> {
        let admitted = self.slots.iter().filter(|slot| slot.admitted.load(Relaxed));
        admitted.map(|slot| slot.dialled.load(Relaxed)).min()
    }

    fn role(&self, slot: usize) -> Role {
        lock(&self.roles)[slot]
    }

    fn set_role(&self, slot: usize, role: Role) {
        lock(&self.roles)[slot] = role;
        self.slots[slot].wake();
    }

    /// Gives an active slot another role, unless it is the last. Returns whether it did.
    fn step_down(&self, slot: usize, role: Role) -> bool {
        let mut roles = lock(&self.roles);
        let active = roles.iter().filter(|&&role| role == Role::Active).count();
        let may = roles[slot] == Role::Active && active > 1;
        if may {
            roles[slot] = role;
            self.slots[slot].wake();
        }
        may
    }

    /// Keeps the message for `take_error`. It may quote the peer, so only printable ASCII stays.
    fn note(&self, error: String) {
        let shown = error.chars().take(200);
        let shown = shown.map(|c| if c.is_ascii_graphic() { c } else { ' ' });
        *lock(&self.error) = Some(shown.collect());
    }
}

/// Only a closed port ends a connection. Any other error is a lost datagram, which QUIC recovers from.
fn unless_fatal<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => Ok(T::default()),
        result => result,
    }
}
