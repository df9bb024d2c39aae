//! Who may connect. It is consulted for each connection, never for a stream.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Index;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use quinn_proto::{ServerConfig, TransportConfig};
use sigverify_pipeline::{Nanos, Rate, RateLimiter, SourceAddress};

use super::connection_table::{ConnectionEntry, ConnectionTable};
use super::{Limits, Peer, Refusal};
use crate::{Identity, MAX_STREAM_BYTES, Stakes, lock, nanos_since, tls};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Handshakes that may begin before the address is proven. Forged ones can waste no more.
const UNVALIDATED_RATE: Rate = Rate::per_second(100, 100);

/// All handshakes, so that they leave time for transactions.
const OVERALL_RATE: Rate = Rate::per_second(1000, 2000);

/// An address may make this many minutes' connections at once.
const BURST_MINUTES: u32 = 10;

const REMEMBERED_ADDRESSES: usize = 1 << 16;

/// A listener's figures. Index it with a [`Refusal`] for the count of those.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ServerStats {
    /// Staked slots in use now.
    pub staked_connections: u64,
    /// Other slots in use now.
    pub unstaked_connections: u64,
    /// Handshakes under way now.
    pub handshakes: u64,
    /// Connections that were given a slot.
    pub admitted: u64,
    /// Retry packets sent.
    pub retries: u64,
    /// Finished streams from staked peers.
    pub staked_streams: u64,
    /// Finished streams from the others.
    pub unstaked_streams: u64,
    refusals: [u64; Refusal::ALL.len()],
}

impl Index<Refusal> for ServerStats {
    type Output = u64;

    fn index(&self, refusal: Refusal) -> &u64 {
        &self.refusals[refusal as usize]
    }
}

/// What the servers of one listener share: its limits, slots, stakes and figures.
pub struct ServerState {
    pub(super) config: Arc<ServerConfig>,
    pub(super) limits: Limits,
    pub(super) admitted: AtomicU64,
    /// Unstaked, then staked.
    pub(super) streams: [AtomicU64; 2],
    retries: AtomicU64,
    refusals: [AtomicU64; Refusal::ALL.len()],
    epoch: Instant,
    stakes: ArcSwap<Stakes>,
    table: Mutex<ConnectionTable>,
    limiter: Mutex<ConnectionRateLimiter>,
}

struct ConnectionRateLimiter {
    handshakes: usize,
    unvalidated: RateLimiter,
    overall: RateLimiter,
    by_address: HashMap<SourceAddress, RateLimiter>,
}

/// The answer to a first packet.
#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Handshake,
    Retry,
    Refuse(Refusal),
}

impl ServerState {
    /// A state at which nobody has stake yet.
    pub fn new(identity: &Identity, limits: Limits) -> Arc<Self> {
        let mut transport = TransportConfig::default();
        transport
            .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
            .stream_receive_window((MAX_STREAM_BYTES as u32).into())
            // Streams are granted once it is known to whom.
            .max_concurrent_uni_streams(0u8.into())
            .max_concurrent_bidi_streams(0u8.into())
            .datagram_receive_buffer_size(None)
            // All that a server sends is small.
            .mtu_discovery_config(None);
        let mut config = ServerConfig::with_crypto(tls::server(identity));
        config.transport_config(transport.into()).migration(false);
        let now = Instant::now();
        Arc::new(Self {
            config: config.into(),
            limits,
            admitted: AtomicU64::new(0),
            streams: Default::default(),
            retries: AtomicU64::new(0),
            refusals: Default::default(),
            epoch: now,
            stakes: ArcSwap::default(),
            table: Mutex::default(),
            limiter: Mutex::new(ConnectionRateLimiter {
                handshakes: 0,
                unvalidated: RateLimiter::default(),
                overall: RateLimiter::default(),
                by_address: HashMap::new(),
            }),
        })
    }

    /// Applies to open connections too, within a tenth of a second.
    pub fn set_stakes(&self, stakes: Arc<Stakes>) {
        self.stakes.store(stakes);
    }

    /// The figures now.
    pub fn stats(&self) -> ServerStats {
        let handshakes = lock(&self.limiter).handshakes as u64;
        let table = lock(&self.table);
        ServerStats {
            staked_connections: table.staked.len() as u64,
            unstaked_connections: table.unstaked.len() as u64,
            handshakes,
            admitted: self.admitted.load(Relaxed),
            retries: self.retries.load(Relaxed),
            staked_streams: self.streams[1].load(Relaxed),
            unstaked_streams: self.streams[0].load(Relaxed),
            refusals: self.refusals.each_ref().map(|count| count.load(Relaxed)),
        }
    }

    pub(super) fn stakes(&self) -> Arc<Stakes> {
        self.stakes.load_full()
    }

    pub(super) fn count(&self, refusal: Refusal) {
        self.refusals[refusal as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn clock(&self, now: Instant) -> Nanos {
        nanos_since(self.epoch, now)
    }

    /// A handshake that this allows must be followed by [`Self::end_handshake`].
    ///
    /// An address is charged only once it is `proven`, or else a forger could lock its owner out.
    pub(super) fn admission(&self, address: IpAddr, proven: bool, now: Instant) -> Admission {
        let mut limiter = lock(&self.limiter);
        let allowance = limiter.by_address.get(&SourceAddress::new(address));
        if allowance
            .is_some_and(|allowance| !allowance.wait(self.rate(), self.clock(now)).is_zero())
        {
            return Admission::Refuse(Refusal::ConnectionRate);
        }
        let calm = limiter.handshakes < self.limits.handshakes / 8;
        if !(proven
            || calm
                && limiter
                    .unvalidated
                    .try_acquire(UNVALIDATED_RATE, self.clock(now)))
        {
            self.retries.fetch_add(1, Relaxed);
            return Admission::Retry;
        }
        if limiter.handshakes >= self.limits.handshakes
            || !limiter.overall.try_acquire(OVERALL_RATE, self.clock(now))
        {
            return Admission::Refuse(Refusal::TooManyHandshakes);
        }
        limiter.handshakes += 1;
        drop(limiter);
        if proven {
            self.charge(address, now);
        }
        Admission::Handshake
    }

    pub(super) fn end_handshake(&self) {
        lock(&self.limiter).handshakes -= 1;
    }

    /// Counts a new connection against its address, if that may make one.
    pub(super) fn charge(&self, address: IpAddr, now: Instant) -> bool {
        let known = &mut lock(&self.limiter).by_address;
        if known.len() >= REMEMBERED_ADDRESSES {
            known.retain(|_, allowance| !allowance.is_full(self.clock(now)));
            // Better to forget than to turn strangers away.
            if known.len() > REMEMBERED_ADDRESSES / 2 {
                known.clear();
            }
        }
        let allowance = known.entry(SourceAddress::new(address));
        (allowance.or_default()).try_acquire(self.rate(), self.clock(now))
    }

    fn rate(&self) -> Rate {
        let per_minute = self.limits.connections_per_minute.max(1);
        let burst = per_minute.saturating_mul(BURST_MINUTES);
        Rate::new(Duration::from_secs(60) / per_minute, burst)
    }

    pub(super) fn add_connection(
        &self,
        peer: &Peer,
        now: Instant,
    ) -> Result<Arc<ConnectionEntry>, Refusal> {
        lock(&self.table).take(peer, &self.limits, self.clock(now))
    }

    pub(super) fn remove_connection(&self, entry: &Arc<ConnectionEntry>) {
        lock(&self.table).leave(entry);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn state() -> Arc<ServerState> {
        ServerState::new(&Identity::generate(), Limits::default())
    }

    #[test]
    fn forged_first_packets_take_few_slots_and_lock_nobody_out() {
        let (state, victim, now) = (state(), Ipv4Addr::LOCALHOST.into(), Instant::now());
        let answers = (0..1000)
            .map(|n| state.admission(victim, false, now + n * UNVALIDATED_RATE.interval()));
        assert_eq!(answers.filter(|to| *to == Admission::Retry).count(), 872);
        assert_eq!(state.stats().handshakes, 128);
        let later = now + Duration::from_secs(10);
        assert_eq!(state.admission(victim, true, later), Admission::Handshake);
    }

    #[test]
    fn proven_addresses_are_limited_each_and_in_all() {
        let (state, now) = (state(), Instant::now());
        let knock = |host| state.admission(Ipv4Addr::from_bits(host).into(), true, now);
        let admitted = |answer: &Admission| *answer == Admission::Handshake;
        assert_eq!((0..100).map(|_| knock(0)).filter(admitted).count(), 80);
        assert_eq!(knock(0), Admission::Refuse(Refusal::ConnectionRate));
        assert_eq!((1..2000).map(knock).filter(admitted).count(), 1024 - 80);
        assert_eq!(knock(1), Admission::Refuse(Refusal::TooManyHandshakes));
    }

    #[test]
    fn the_addresses_remembered_are_bounded() {
        let (state, now) = (state(), Instant::now());
        for host in 0..=REMEMBERED_ADDRESSES as u32 {
            assert!(state.charge(Ipv4Addr::from_bits(host).into(), now));
        }
        assert!(lock(&state.limiter).by_address.len() <= REMEMBERED_ADDRESSES);
    }
}
