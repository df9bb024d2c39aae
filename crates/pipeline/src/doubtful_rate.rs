//! The doubtful rate, which all intakes and workers share.
//!
//! A flood would take every token as it appeared. So each [`Claim`] must leave a part of the
//! burst to those above it, which therefore find a token whenever they want few.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sigverify_base::{Nanos, Rate, RateLimiter, Source};

use crate::limiter_table::LimiterTable;
use crate::rules::rate;

/// A sender is light while its doubtful transactions are within one such part of the rate, which
/// is one a second by default. A flood needs that many addresses to use up the rate as light ones.
const LIGHT_PARTS: u32 = 2000;
const LIGHT_BURST: u32 = 16;

/// How many 32nds of the burst a transaction may use. A light sender gets more than a heavy one,
/// by one for each token that is left of its own burst.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Claim(u32);

impl Claim {
    const HEAVY: Self = Self(4);

    /// A light sender with a light payer that is known to have the fee. New addresses are
    /// free and funded payers are not, so this outranks a flood from any number of addresses.
    const FUNDED: Self = Self(28);

    /// If samples had to compete, a record would show only those who won.
    pub(crate) const SAMPLE: Self = Self(32);
}

pub(crate) struct DoubtfulRate {
    /// Zero for no limit.
    per_second: AtomicU32,
    all: RateLimiter,
    samples: RateLimiter,
    senders: LimiterTable,
}

impl DoubtfulRate {
    pub(crate) const MEMORY: usize = LimiterTable::MEMORY;

    pub(crate) fn new() -> Self {
        Self {
            per_second: AtomicU32::new(0),
            all: RateLimiter::default(),
            samples: RateLimiter::default(),
            senders: LimiterTable::new(),
        }
    }

    pub(crate) fn set(&self, per_second: Option<NonZeroU32>) {
        self.per_second
            .store(per_second.map_or(0, NonZeroU32::get), Relaxed);
    }

    fn rate(&self) -> Option<Rate> {
        NonZeroU32::new(self.per_second.load(Relaxed)).map(rate)
    }

    /// Counts one more doubtful transaction of a sender's. `funded_payer` gives the keyed
    /// hash of its payer, if that is known to have the fee.
    #[inline]
    pub(crate) fn claim(
        &self,
        source: Source,
        is_sample: bool,
        funded_payer: impl FnOnce() -> Option<u64>,
        now: Nanos,
    ) -> Claim {
        let Some(whole) = self.rate() else {
            return Claim::SAMPLE;
        };
        let light = Rate::new(whole.interval() * LIGHT_PARTS, LIGHT_BURST);
        // Samples are mostly of the flood, so they must leave half of the rate.
        let half = Rate::new(whole.interval() * 2, whole.burst() / 6);
        let own = self.senders.get(source.key);
        let tokens = own.available(light, now);
        let is_light = |payer| self.senders.get(payer).try_acquire(light, now);
        let is_funded = own.try_acquire(light, now) && funded_payer().is_some_and(is_light);
        if is_sample && self.samples.try_acquire(half, now) {
            Claim::SAMPLE
        } else if is_funded {
            Claim::FUNDED
        } else {
            Claim(Claim::HEAVY.0 + tokens)
        }
    }

    #[inline]
    pub(crate) fn try_acquire(&self, claim: Claim, now: Nanos) -> bool {
        self.rate().is_none_or(|whole| {
            let burst = u64::from(whole.burst()) * u64::from(claim.0) / 32;
            let part = Rate::new(whole.interval(), burst as u32);
            self.all.try_acquire(part, now)
        })
    }
}
