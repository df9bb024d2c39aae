//! What the servers of one listener share. Its locks are taken for each
//! connection, and never for a stream.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use quinn_proto::{ServerConfig, TimeSource, TransportConfig};
use sigverify_pipeline::{Nanos, SourceAddress};

use super::buffers::AckTrackerFactory;
use super::connection_table::{ConnectionEntry, ConnectionTable};
use super::handshakes::{Admission, HandshakeLimiter, Permit};
use super::memory::WindowBudget;
use super::stats::Counters;
use super::{Hint, Limits, Peer, Refusal, ServerStats};
use crate::{Identity, MAX_STREAM_BYTES, ResetSecret, Stakes, lock, nanos_since, tls};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the servers of one listener share: its limits, connection table, stakes and statistics.
pub struct ServerState {
    pub(super) config: Arc<ServerConfig>,
    pub(super) reset_secret: ResetSecret,
    pub(super) counters: Counters,
    pub(super) windows: WindowBudget,
    /// How often [`Self::close_connections`] has been called.
    pub(super) close_requests: AtomicU64,
    epoch: Instant,
    token_clock: Arc<TokenClock>,
    limits: ArcSwap<Limits>,
    stakes: ArcSwap<Stakes>,
    table: Mutex<ConnectionTable>,
    handshakes: Mutex<HandshakeLimiter>,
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
            .congestion_controller_factory(Arc::new(AckTrackerFactory))
            // A server sends only small packets.
            .mtu_discovery_config(None);
        let token_clock = Arc::<TokenClock>::default();
        let mut config = ServerConfig::with_crypto(tls::server(identity));
        config.transport_config(transport.into()).migration(false);
        config.time_source(token_clock.clone());
        Arc::new(Self {
            config: config.into(),
            reset_secret: identity.reset_secret(),
            counters: Counters::default(),
            windows: WindowBudget::default(),
            close_requests: AtomicU64::new(0),
            epoch: Instant::now(),
            token_clock,
            limits: ArcSwap::from_pointee(limits),
            stakes: ArcSwap::default(),
            table: Mutex::default(),
            handshakes: Mutex::default(),
        })
    }

    /// Applies to open connections too, within a tenth of a second.
    pub fn set_stakes(&self, stakes: Arc<Stakes>) {
        lock(&self.handshakes).staked_addresses.retain(&stakes);
        self.stakes.store(stakes);
    }

    /// Applies within a tenth of a second, and evicts the connections that no longer fit.
    pub fn set_limits(&self, limits: Limits) {
        let mut table = lock(&self.table);
        self.limits.store(Arc::new(limits));
        table.shrink_to(&limits);
    }

    /// Tells every peer, within a tenth of a second, that its connection is over. New
    /// connections are still admitted.
    pub fn close_connections(&self) {
        self.close_requests.fetch_add(1, Relaxed);
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        **self.limits.load()
    }

    /// The statistics now.
    pub fn stats(&self) -> ServerStats {
        let mut stats = self.counters.snapshot();
        let handshakes = lock(&self.handshakes);
        stats.handshakes = (handshakes.ordinary + handshakes.reserved) as u64;
        stats.reserved_handshakes = handshakes.reserved as u64;
        drop(handshakes);
        let table = lock(&self.table);
        stats.staked_connections = table.staked.len() as u64;
        stats.unstaked_connections = table.unstaked.len() as u64;
        stats
    }

    /// One hint for each cause of a bad datagram or a failed handshake that has
    /// occurred since the last call. So the caller's pace limits the log's.
    pub fn take_hints(&self) -> Vec<Hint> {
        self.counters.take_hints()
    }

    pub(super) fn stakes(&self) -> Arc<Stakes> {
        self.stakes.load_full()
    }

    pub(super) fn clock(&self, now: Instant) -> Nanos {
        nanos_since(self.epoch, now)
    }

    pub(super) fn advance_token_clock(&self, now: Instant) {
        self.token_clock.0.fetch_max(self.clock(now), Relaxed);
    }

    pub(super) fn begin_handshake(&self, from: IpAddr, validated: bool, now: Instant) -> Admission {
        let (from, evicted) = (SourceAddress::new(from), lock(&self.table).evicted);
        lock(&self.handshakes).admit(from, validated, evicted, &self.limits(), self.clock(now))
    }

    pub(super) fn end_handshake(&self, permit: Permit) {
        lock(&self.handshakes).end(permit);
    }

    /// Counts a new connection against its address. Returns false if that is over its limit.
    pub(super) fn charge(&self, address: IpAddr, now: Instant) -> bool {
        let limiter = &mut lock(&self.handshakes).by_address;
        limiter.charge(SourceAddress::new(address), &self.limits(), self.clock(now))
    }

    pub(super) fn add_connection(
        &self,
        peer: &Peer,
        now: Instant,
    ) -> Result<Arc<ConnectionEntry>, Refusal> {
        if peer.weight.is_some() {
            let address = SourceAddress::new(peer.address.ip());
            (lock(&self.handshakes).staked_addresses).insert(address, peer.key);
        }
        lock(&self.table).add(peer, &self.limits(), self.clock(now))
    }

    pub(super) fn remove_connection(&self, entry: &Arc<ConnectionEntry>) {
        lock(&self.table).remove(entry);
    }
}
