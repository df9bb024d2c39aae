//! The doubtful rate, which all intakes and workers share.
//!
//! A flood would take every token as it appeared. So a low [`Claim`] may use only a part of the
//! burst, and leaves the rest to higher claims, which find a token as long as they want few.

use sigverify_base::{Nanos, Rate, RateLimiter, Source, Table};

/// A sender is light while its doubtful transactions stay within the rate divided by this number,
/// which makes one a second by default. A flood needs this many addresses to use up the rate as
/// light senders.
const LIGHT_PARTS: u32 = 2000;
const LIGHT_BURST: u32 = 16;

/// How many 32nds of the burst a transaction may use. A light sender gets more than a heavy one,
/// by one for each token that is left of its own burst.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Claim(u32);

impl Claim {
    const HEAVY: Self = Self(4);

    /// The claim of a light sender with a light payer that is known to have the fee. New addresses
    /// are free and funded payers are not, so this outranks a flood from any number of addresses.
    const FUNDED: Self = Self(28);

    /// A sample has the highest claim. If samples had to compete for tokens, a record would show
    /// only the transactions that won.
    pub(crate) const SAMPLE: Self = Self(32);
}

/// The state of the rate. Each method takes the rate itself as `whole`, which is `None` for no
/// limit.
#[derive(Default)]
pub(crate) struct DoubtfulRate {
    all: RateLimiter,
    samples: RateLimiter,
    senders: Table<RateLimiter>,
}

impl DoubtfulRate {
    /// Counts one more doubtful transaction against a sender, and returns its claim. `funded_payer`
    /// gives the keyed hash of the transaction's payer, if the payer is known to have the fee.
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
        // Most samples come from the flood, so samples may take only half of the rate.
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
