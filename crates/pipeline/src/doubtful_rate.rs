//! The doubtful rate, which all intakes and workers share.
//!
//! A flood would take every token as it appeared. So each [`Claim`] must leave a part of the
//! burst to those above it, which therefore find a token whenever they want few.

use sigverify_base::{Nanos, Rate, RateLimiter, Source, Table};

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

/// The state of the rate. Its calls name the `whole` rate, or `None` for no limit.
#[derive(Default)]
pub(crate) struct DoubtfulRate {
    all: RateLimiter,
    samples: RateLimiter,
    senders: Table<RateLimiter>,
}

impl DoubtfulRate {
    /// Counts one more doubtful transaction of a sender's. `funded_payer` gives the keyed
    /// hash of its payer, if that is known to have the fee.
    #[inline]
    pub(crate) fn claim(
        &self,
        whole: Option<Rate>,
        source: Source,
        is_sample: bool,
        funded_payer: impl FnOnce() -> Option<u64>,
        now: Nanos,
    ) -> Claim {
        let Some(whole) = whole else {
            return Claim::SAMPLE;
        };
        let light = Rate::new(whole.interval() * LIGHT_PARTS, LIGHT_BURST);
        // Samples are mostly of the flood, so they must leave half of the rate.
        let half = Rate::new(whole.interval() * 2, whole.burst() / 6);
        let sender = self.senders.get(source.key);
        let tokens = sender.available(light, now);
        let is_light = |payer| self.senders.get(payer).try_acquire(light, now);
        let is_funded = sender.try_acquire(light, now) && funded_payer().is_some_and(is_light);
        if is_sample && self.samples.try_acquire(half, now) {
            Claim::SAMPLE
        } else if is_funded {
            Claim::FUNDED
        } else {
            Claim(Claim::HEAVY.0 + tokens)
        }
    }

    #[inline]
    pub(crate) fn try_acquire(&self, whole: Option<Rate>, claim: Claim, now: Nanos) -> bool {
        whole.is_none_or(|whole| {
            let burst = u64::from(whole.burst()) * u64::from(claim.0) / 32;
            let part = Rate::new(whole.interval(), burst as u32);
            self.all.try_acquire(part, now)
        })
    }
}
