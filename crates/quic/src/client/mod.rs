//! Sending transactions to one TPU.
//!
//! Any thread writes streams straight into a connection, so it knows at once
//! whether they were taken, and nothing queues here. The connection's own task
//! does the rest: packets, encryption, acknowledgements and reconnecting.

mod pool_slot;
mod session;
mod throttle;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quinn_proto::congestion::CubicConfig;
use quinn_proto::{ClientConfig, TransportConfig};
use sigverify_pipeline::{RateLimiter, SendStatus};
use tokio::task::JoinSet;

use crate::{Identity, lock, tls};
use pool_slot::PoolSlot;
use throttle::Throttle;

/// Lets the first burst on a new connection out at once.
const INITIAL_WINDOW: u64 = 160 << 10;

/// How to reach a destination.
#[derive(Clone, Copy, Debug)]
pub struct ClientOptions {
    /// The size of the pool. Agave allows 8 without stake and 16 with it, and for
    /// a while after a crash it still counts the old ones.
    pub connections: NonZeroU16,
    /// The local address to send from, if not the kernel's choice.
    pub from: Option<IpAddr>,
    /// A connection that hears nothing for this long is given up. A shorter time
    /// notices a restart sooner, but may take a stall for one.
    pub timeout: Duration,
    /// How long closing waits for acknowledgements.
    pub linger: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            connections: NonZeroU16::new(4).unwrap(),
            from: None,
            timeout: Duration::from_secs(3),
            linger: Duration::from_secs(1),
        }
    }
}

/// A client's figures. All but `connections` only grow.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ClientStats {
    /// Connections that are up now.
    pub connections: u64,
    /// Handshakes completed.
    pub handshakes: u64,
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
    config: ClientConfig,
    slots: Vec<PoolSlot>,
    next_slot: AtomicUsize,
    epoch: Instant,
    attempts: RateLimiter,
    closing: AtomicBool,
    throttle: Mutex<Throttle>,
    error: Mutex<Option<String>>,
    connections: AtomicU64,
    handshakes: AtomicU64,
    failures: AtomicU64,
    written: AtomicU64,
    unacknowledged: AtomicU64,
    datagrams: AtomicU64,
}

impl Client {
    /// Nothing happens until it is [run](Self::run).
    pub fn new(destination: SocketAddr, identity: &Identity, options: ClientOptions) -> Self {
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
        let mut config = ClientConfig::new(tls::client(identity));
        config.transport_config(Arc::new(transport));
        let now = Instant::now();
        Self(Arc::new(Shared {
            destination: (destination.ip().to_canonical(), destination.port()).into(),
            options,
            config,
            slots: Vec::from_iter((0..options.connections.get()).map(|_| PoolSlot::default())),
            next_slot: AtomicUsize::new(0),
            epoch: now,
            attempts: RateLimiter::default(),
            closing: AtomicBool::new(false),
            throttle: Mutex::new(Throttle::new(now)),
            error: Mutex::default(),
            connections: AtomicU64::new(0),
            handshakes: AtomicU64::new(0),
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
            async move { shared.slots[index].maintain(&shared).await }
        };
        let tasks = JoinSet::from_iter((0..self.0.slots.len()).map(maintain));
        tasks.join_all().await;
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
        // A batch keeps to one connection if it can, so that it shares datagrams.
        let first = shared.next_slot.fetch_add(1, Relaxed) % shared.slots.len();
        for slot in shared.slots[first..].iter().chain(&shared.slots[..first]) {
            if transactions.peek().is_none() {
                break;
            }
            // Whoever holds it will be done soon, and the caller tries again.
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
        let total = shared.written.fetch_add(written as u64, Relaxed);
        if withheld
            && written == 0
            && let Ok(mut throttle) = shared.throttle.try_lock()
        {
            throttle.note_refusal(total, Instant::now());
        }
        written + failed
    }

    /// The figures now.
    pub fn stats(&self) -> ClientStats {
        let shared = &*self.0;
        ClientStats {
            connections: shared.connections.load(Relaxed),
            handshakes: shared.handshakes.load(Relaxed),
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
    /// The message may quote the peer.
    fn note(&self, error: String) {
        let shown = error.chars().take(200);
        let shown = shown.map(|c| if c.is_ascii_graphic() { c } else { ' ' });
        *lock(&self.error) = Some(shown.collect());
    }
}
