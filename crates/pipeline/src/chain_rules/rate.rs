//! The doubtful rate, shared among intakes.
//!
//! A flooded intake would take every token of a common limiter as it appeared. So each
//! intake is sure of an equal part of the rate, and competes only for what others leave.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sigverify_base::{Nanos, Rate, RateLimiter};

use crate::rules::rate;

pub(crate) struct DoubtfulRate {
    /// Zero for no limit.
    per_second: AtomicU32,
    intakes: u32,
    all: RateLimiter,
}

impl DoubtfulRate {
    pub(crate) fn new(intakes: usize) -> Self {
        Self {
            per_second: AtomicU32::new(0),
            intakes: intakes as u32,
            all: RateLimiter::default(),
        }
    }

    pub(crate) fn set(&self, per_second: Option<NonZeroU32>) {
        (self.per_second).store(per_second.map_or(0, NonZeroU32::get), Relaxed);
    }

    fn rate(&self) -> Option<Rate> {
        NonZeroU32::new(self.per_second.load(Relaxed)).map(rate)
    }

    /// Takes a token for the intake whose limiter is `own`.
    #[inline]
    pub(crate) fn try_acquire(&self, own: &RateLimiter, now: Nanos) -> bool {
        let Some(rate) = self.rate() else { return true };
        let part = Rate::new(rate.interval() * self.intakes, rate.burst() / self.intakes);
        let is_within_part = own.try_acquire(part, now);
        if is_within_part {
            self.all.charge(rate, now);
        }
        is_within_part || self.all.try_acquire(rate, now)
    }

    /// Takes a token that the intakes have left.
    pub(crate) fn try_acquire_spare(&self, now: Nanos) -> bool {
        (self.rate()).is_none_or(|rate| self.all.try_acquire(rate, now))
    }
}
