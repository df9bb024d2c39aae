//! Where verified packets go.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use foldhash::quality::FixedState;

use crate::counters::Counter;
use crate::rate::{Rate, RateLimiter};
use crate::repeats::Scope;
use crate::time::Nanos;

/// What a socket or a destination did with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// It was sent. Over UDP that means that the kernel took it.
    Sent,
    /// It cannot be sent.
    Failed,
    /// There is no room now, so it should be offered again later.
    Blocked,
}

/// One worker's sender to one destination. It must not block.
pub trait Destination {
    /// Tries to send `packets`, and writes the result for each to `statuses`.
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]);

    /// Whether it is known that nothing can be sent now. Flow-controlled senders
    /// get no credit while all their destinations are down, so the answer must
    /// be able to change without any traffic. It is asked at every step.
    fn is_down(&self) -> bool {
        false
    }
}

/// A set of listeners, by number. It may have a listener for only its staked senders, or
/// for only the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listeners {
    staked: u64,
    unstaked: u64,
}

impl Listeners {
    /// How many listeners there can be.
    pub const MAX: usize = 64;
    /// Every listener.
    pub const ALL: Self = Self {
        staked: u64::MAX,
        unstaked: u64::MAX,
    };
    /// No listener.
    pub const NONE: Self = Self {
        staked: 0,
        unstaked: 0,
    };

    /// This set, with the staked or the unstaked senders of one more listener.
    pub fn with(mut self, listener: usize, is_staked: bool) -> Self {
        assert!(listener < Self::MAX);
        if is_staked {
            self.staked |= 1 << listener;
        } else {
            self.unstaked |= 1 << listener;
        }
        self
    }

    /// Whether the set has any senders of the listener with this number.
    pub fn includes(self, listener: usize) -> bool {
        self.contains(listener, true) || self.contains(listener, false)
    }

    /// Whether the set has the listener's staked senders, or its unstaked ones.
    #[inline]
    pub fn contains(self, listener: usize, is_staked: bool) -> bool {
        let bits = if is_staked {
            self.staked
        } else {
            self.unstaked
        };
        listener < Self::MAX && bits >> listener & 1 == 1
    }

    /// The senders that are in either set.
    pub fn union(self, other: Self) -> Self {
        Self {
            staked: self.staked | other.staked,
            unstaked: self.unstaked | other.unstaked,
        }
    }

    /// A bit for each listener whose senders are all in the set.
    pub(crate) fn whole(self) -> u64 {
        self.staked & self.unstaked
    }
}

impl FromIterator<usize> for Listeners {
    fn from_iter<I: IntoIterator<Item = usize>>(listeners: I) -> Self {
        let add = |set: Self, listener| set.with(listener, true).with(listener, false);
        listeners.into_iter().fold(Self::NONE, add)
    }
}

/// One worker's counters for one destination.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct DestinationCounters {
    /// Packets sent.
    pub sent: Counter,
    /// Their bytes.
    pub sent_bytes: Counter,
    /// Packets that the destination could not send.
    pub failed: Counter,
    /// Packets that were dropped because its queue was full.
    pub overflowed: Counter,
    /// Packets that waited too long in its queue.
    pub expired: Counter,
    /// Packets in its queue now. The workers share that, so only their sum has a meaning.
    pub queued: Counter,
}

/// What all workers share of one destination: its identity and its rate limit.
///
/// Give every worker's [`Route`] the same one, and keep it when the routes
/// change. The destination then has one queue, keeps it, and is sent no repeats.
#[derive(Debug)]
pub struct DestinationState {
    pub(crate) scope: Scope,
    /// Transactions a second, or zero for no limit.
    rate: AtomicU32,
    limiter: RateLimiter,
    /// Whether its backlog has packets, which later ones must not overtake.
    pub(crate) is_backed_up: AtomicBool,
}

impl Default for DestinationState {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = FixedState::default().hash_one(MADE.fetch_add(1, Relaxed));
        Self::with_scope(Scope(id.max(1)))
    }
}

impl DestinationState {
    fn with_scope(scope: Scope) -> Self {
        Self {
            scope,
            rate: AtomicU32::new(0),
            limiter: RateLimiter::default(),
            is_backed_up: AtomicBool::new(false),
        }
    }

    /// Limits all workers together to this many transactions a second, with a
    /// burst of a twentieth of that. Packets that are queued stay queued.
    pub fn set_rate(&self, per_second: Option<NonZeroU32>) {
        self.rate.store(per_second.map_or(0, u32::from), Relaxed);
    }

    pub(crate) fn is_capped(&self) -> bool {
        self.rate.load(Relaxed) > 0
    }

    fn rate(&self) -> Option<Rate> {
        let rate = self.rate.load(Relaxed);
        (rate > 0).then(|| Rate::per_second(rate, rate / 20))
    }

    /// How many of `wanted` packets may be sent now.
    pub(crate) fn acquire(&self, wanted: usize, now: Nanos) -> usize {
        let acquire = |rate| self.limiter.acquire_up_to(rate, wanted as u32, now) as usize;
        self.rate().map_or(wanted, acquire)
    }

    pub(crate) fn refund(&self, unused: usize) {
        if let Some(rate) = self.rate() {
            self.limiter.refund(rate, unused as u32);
        }
    }
}

/// One worker's route from some listeners to one destination.
#[non_exhaustive]
pub struct Route {
    /// What sends the packets.
    pub destination: Box<dyn Destination>,
    /// It gets the valid packets that arrived on these listeners.
    pub listeners: Listeners,
    /// Its counters. No two workers may share them.
    pub counters: Arc<DestinationCounters>,
    /// What all workers share of the destination.
    pub state: Arc<DestinationState>,
}

impl Route {
    /// A route with these fields.
    pub fn new(
        destination: Box<dyn Destination>,
        listeners: Listeners,
        counters: Arc<DestinationCounters>,
        state: Arc<DestinationState>,
    ) -> Self {
        Self {
            destination,
            listeners,
            counters,
            state,
        }
    }

    pub(crate) fn has_destination_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

/// A [`Route`] to a destination that has no identity and no rate limit. Once one
/// such destination has sent a packet, its copies are repeats for all of them.
#[deprecated = "use `Route`"]
pub struct Outlet {
    /// What sends the packets.
    pub destination: Box<dyn Destination>,
    /// It gets the valid packets that arrived on these listeners.
    pub listeners: Listeners,
    /// Its counters. No two workers may share them.
    pub counters: Arc<DestinationCounters>,
}

#[expect(deprecated)]
impl From<Outlet> for Route {
    fn from(outlet: Outlet) -> Self {
        let state = Arc::new(DestinationState::with_scope(Scope::NONE));
        Self::new(outlet.destination, outlet.listeners, outlet.counters, state)
    }
}
