//! What the servers of one listener share. Only they take its locks, when a connection begins
//! or ends and never for a stream. A scrape or a reload takes none, so it delays no server.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use quinn_proto::{ServerConfig, TimeSource, TransportConfig};
use sigverify_base::{Nanos, SourceAddress, nanos};

use super::connection_table::{ConnectionEntry, ConnectionTable};
use super::handshakes::{Admission, HandshakeLimiter, Permit};
use super::memory::WindowBudget;
use super::stats::Counters;
use super::{Hint, Limits, Peer, Refusal, ServerStats};
use crate::congestion::WindowBounds;
use crate::{Identity, MAX_STREAM_BYTES, ResetSecret, Stakes, lock, tls};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A server sends only small control frames, so its congestion window keeps to quinn's initial one.
const CONGESTION: WindowBounds = WindowBounds {
    initial: 12_000,
    range: 0..=12_000,
};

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
    pub(super) limits: ArcSwap<Limits>,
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
        self.stakes.store(stakes);
    }

    /// Applies within a tenth of a second, and evicts the connections that no longer fit.
    pub fn set_limits(&self, limits: Limits) {
        self.limits.store(Arc::new(limits));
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
        self.counters.snapshot()
    }

    /// One hint for each cause of a bad datagram or a failed handshake that has
    /// occurred since the last call. So the caller's pace limits the log's.
    pub fn take_hints(&self) -> Vec<Hint> {
        self.counters.take_hints()
    }

    /// Makes the tables follow new limits or stakes.
    pub(super) fn apply_changes(&self) {
        self.with_handshakes(|limiter| limiter.staked_addresses.retain(&self.stakes()));
        self.with_table(|table| table.shrink_to(&self.limits()));
    }

    fn with_table<T>(&self, change: impl FnOnce(&mut ConnectionTable) -> T) -> T {
        let mut table = lock(&self.table);
        let result = change(&mut table);
        self.counters
            .staked_connections
            .set(table.staked.len() as u64);
        self.counters
            .unstaked_connections
            .set(table.unstaked.len() as u64);
        result
    }

    fn with_handshakes<T>(&self, change: impl FnOnce(&mut HandshakeLimiter) -> T) -> T {
        let mut limiter = lock(&self.handshakes);
        let result = change(&mut limiter);
        let (ordinary, reserved) = (limiter.ordinary as u64, limiter.reserved as u64);
        self.counters.handshakes.set(ordinary + reserved);
        self.counters.reserved_handshakes.set(reserved);
        result
    }

    /// Takes up to `wanted` streams of the budget for wide windows.
    pub(super) fn reserve_streams(&self, wanted: u32, peer: &Peer, is_busy: bool) -> u32 {
        match wanted {
            0 => 0,
            _ => self.windows.reserve(wanted, peer, is_busy, &self.limits()),
        }
    }

    pub(super) fn stakes(&self) -> Arc<Stakes> {
        self.stakes.load_full()
    }

    pub(super) fn clock(&self, now: Instant) -> Nanos {
        nanos(now.saturating_duration_since(self.epoch))
    }

    pub(super) fn advance_token_clock(&self, now: Instant) {
        self.token_clock.0.fetch_max(self.clock(now), Relaxed);
    }

    pub(super) fn begin_handshake(&self, from: IpAddr, validated: bool, now: Instant) -> Admission {
        let (from, evicted) = (SourceAddress::new(from), lock(&self.table).evicted);
        let (limits, now) = (self.limits(), self.clock(now));
        self.with_handshakes(|limiter| limiter.admit(from, validated, evicted, &limits, now))
    }

    pub(super) fn end_handshake(&self, permit: Permit) {
        self.with_handshakes(|limiter| limiter.end(permit));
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
        self.with_table(|table| table.add(peer, &self.limits(), self.clock(now)))
    }

    pub(super) fn remove_connection(&self, entry: &Arc<ConnectionEntry>) {
        self.with_table(|table| table.remove(entry));
    }
}
