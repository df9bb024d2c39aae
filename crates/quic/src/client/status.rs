//! What other threads can see of a pool, without ever making its thread wait.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use sigverify_base::{Counter, counters, nanos};

counters! {
    /// A pool's statistics. All but `connections` and `oldest_connection` only grow.
    ClientStats from ClientCounters {
        /// QUIC connections made.
        handshakes: "destination_handshakes",
        /// Times that the connections were replaced, to have the destination read our stake again.
        redials: "destination_redials",
        /// Attempts to connect that failed, and connections lost.
        failures: "destination_connection_failures",
        /// Sent packets that were given up unacknowledged: their stream was stopped, or their connection ended and no other delivered them.
        unacknowledged: "destination_unacknowledged_packets",
        /// QUIC datagrams sent.
        datagrams: "destination_datagrams",
        /// Transactions written to a stream.
        written,
        /// Connections that are up now.
        connections,
    } and {
        /// How long ago the oldest connection that takes streams was begun.
        oldest_connection: Option<Duration>,
        /// Time for which transactions waited because the destination, although it
        /// had all the earlier ones, allowed no more.
        throttled: Duration,
    }
}

/// The figures of a [`Pool`](crate::Pool), for any thread.
pub struct PoolStatus {
    pub(super) counters: ClientCounters,
    pub(super) throttled_nanos: Counter,
    pub(super) server_key: OnceLock<[u8; 32]>,
    /// The times below are nanoseconds since this one.
    epoch: Instant,
    /// When the oldest connection that takes streams was begun, or else `u64::MAX`.
    oldest: AtomicU64,
    /// Connections that were begun before this time are to be replaced.
    stale_before: AtomicU64,
    error: ArcSwapOption<String>,
}

impl PoolStatus {
    pub(super) fn new(epoch: Instant) -> Self {
        Self {
            counters: ClientCounters::default(),
            throttled_nanos: Counter::default(),
            server_key: OnceLock::new(),
            epoch,
            oldest: AtomicU64::new(u64::MAX),
            stale_before: AtomicU64::new(0),
            error: ArcSwapOption::empty(),
        }
    }

    /// Whether the destination has admitted a connection that is still up. A
    /// completed handshake does not show that, but a grant of streams does.
    pub fn is_connected(&self) -> bool {
        self.oldest.load(Relaxed) != u64::MAX
    }

    /// Has a pool that opens connections on demand replace those that were begun before `time`.
    /// Agave reads a peer's stake only at the handshake, so older connections lack newer stake.
    pub fn redial_older_than(&self, time: Instant) {
        self.stale_before.store(self.clock(time), Relaxed);
    }

    /// The identity of the first server to finish a handshake, even if that then refused us.
    pub fn server_key(&self) -> Option<[u8; 32]> {
        self.server_key.get().copied()
    }

    /// The statistics now.
    pub fn stats(&self) -> ClientStats {
        let oldest = Some(self.oldest.load(Relaxed)).filter(|&time| time != u64::MAX);
        let age = |time| (self.epoch + Duration::from_nanos(time)).elapsed();
        ClientStats {
            oldest_connection: oldest.map(age),
            throttled: Duration::from_nanos(self.throttled_nanos.get()),
            ..self.counters.snapshot()
        }
    }

    /// The latest thing to go wrong since this was last called, safe to print.
    pub fn take_error(&self) -> Option<String> {
        self.error.swap(None).map(Arc::unwrap_or_clone)
    }

    pub(super) fn clock(&self, time: Instant) -> u64 {
        nanos(time.saturating_duration_since(self.epoch))
    }

    pub(super) fn set_oldest(&self, begun: Option<Instant>) {
        let time = begun.map_or(u64::MAX, |time| self.clock(time));
        self.oldest.store(time, Relaxed);
    }

    pub(super) fn is_stale(&self) -> bool {
        self.oldest.load(Relaxed) < self.stale_before.load(Relaxed)
    }

    /// Keeps the message for `take_error`. It may quote the peer, so only printable ASCII stays.
    pub(super) fn note(&self, error: &str) {
        let shown = error.chars().take(200);
        let shown = shown.map(|c| if c.is_ascii_graphic() { c } else { ' ' });
        self.error.store(Some(Arc::new(shown.collect())));
    }
}
