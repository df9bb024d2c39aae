//! What the servers of one listener share. None of it has a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use quinn_proto::{ServerConfig, TimeSource, TransportConfig};
use sigverify_base::{Limits, Nanos, nanos};

use super::admission::Admission;
use super::diagnosis::Hint;
use super::memory::WindowBudget;
use super::stats::{Counters, ServerStats};
use crate::congestion::WindowBounds;
use crate::{Identity, MAX_STREAM_BYTES, ResetSecret, Stakes, tls};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A server sends only small control frames, so its congestion window keeps to quinn's initial one.
const CONGESTION: WindowBounds = WindowBounds {
    initial: 12_000,
    range: 0..=12_000,
};

/// What the servers of one listener share: the counts behind its limits, its stakes and its statistics.
pub struct ServerState {
    pub(super) config: Arc<ServerConfig>,
    pub(super) reset_secret: ResetSecret,
    pub(super) counters: Counters,
    pub(super) windows: WindowBudget,
    /// How often [`Self::close_connections`] has been called.
    pub(super) close_requests: AtomicU64,
    epoch: Instant,
    token_clock: Arc<TokenClock>,
    /// The first limits, which hold until the consumer names others.
    pub(super) limits: Limits,
    pub(super) stakes: ArcSwap<Stakes>,
    pub(super) admission: Admission,
}

/// The time by which quinn expires Retry tokens: the latest that a server was
/// told. Their key ends with the process, so it need not be the time of day.
#[derive(Default)]
struct TokenClock(AtomicU64);

impl TimeSource for TokenClock {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.0.load(Relaxed))
    }
}

impl ServerState {
    /// Nobody has stake until [`Self::set_stakes`].
    pub fn new(identity: &Identity, limits: Limits) -> Arc<Self> {
        let mut transport = TransportConfig::default();
        transport
            .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
            .stream_receive_window((MAX_STREAM_BYTES as u32).into())
            // Streams are granted only once the handshake has shown who the peer is.
            .max_concurrent_uni_streams(0u8.into())
            .max_concurrent_bidi_streams(0u8.into())
            .datagram_receive_buffer_size(None)
            .congestion_controller_factory(Arc::new(CONGESTION))
            // A server sends only small packets.
            .mtu_discovery_config(None);
        let token_clock = Arc::<TokenClock>::default();
        let mut config = ServerConfig::with_crypto(tls::server(identity));
        config.transport_config(transport.into()).migration(false);
        config.time_source(token_clock.clone());
        Arc::new(Self {
            config: config.into(),
            reset_secret: identity.reset_secret(),
            counters: Counters::new(),
            windows: WindowBudget::default(),
            close_requests: AtomicU64::new(0),
            epoch: Instant::now(),
            token_clock,
            limits,
            stakes: ArcSwap::default(),
            admission: Admission::default(),
        })
    }

    /// Applies to open connections too, within a tenth of a second.
    pub fn set_stakes(&self, stakes: Arc<Stakes>) {
        self.stakes.store(stakes);
    }

    /// Tells every peer, within a tenth of a second, that its connection is over. New
    /// connections are still admitted.
    pub fn close_connections(&self) {
        self.close_requests.fetch_add(1, Relaxed);
    }

    /// The statistics now.
    pub fn stats(&self) -> ServerStats {
        self.counters.snapshot()
    }

    /// One hint for each cause of a bad datagram or a failed handshake that has
    /// occurred since the last call. So the caller's pace limits the log's.
    pub fn take_hints(&self) -> Vec<Hint> {
        self.counters.take_hints()
    }

    pub(super) fn clock(&self, now: Instant) -> Nanos {
        nanos(now.saturating_duration_since(self.epoch))
    }

    pub(super) fn advance_token_clock(&self, now: Instant) {
        self.token_clock.0.fetch_max(self.clock(now), Relaxed);
    }
}
