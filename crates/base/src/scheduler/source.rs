//! What the scheduler knows of a sender.

use super::class::ClassId;

/// A sender, with everything that decides its share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Without padding, the metadata of a packet is small enough to be copied inline.
#[repr(Rust, packed(4))]
pub struct Source {
    /// Items with equal keys are one source's.
    pub key: u64,
    weight: u32,
    /// The weight among the staked, or zero if the source has no stake.
    stake: u32,
    established: bool,
}

impl Source {
    /// A new, unstaked source of weight 1.
    pub const fn new(key: u64) -> Self {
        Self {
            key,
            weight: 1,
            stake: 0,
            established: false,
        }
    }

    /// Sets its weight among the unstaked. Zero counts as one.
    pub fn with_weight(self, weight: u32) -> Self {
        let weight = weight.max(1);
        Self { weight, ..self }
    }

    /// Makes it staked, with this weight among the staked. Zero counts as one.
    pub fn with_stake(self, weight: u32) -> Self {
        let stake = weight.max(1);
        Self { stake, ..self }.established()
    }

    /// Marks it as one that has lately sent valid transactions.
    pub fn established(self) -> Self {
        Self {
            established: true,
            ..self
        }
    }

    /// Whether it has stake.
    #[inline]
    pub fn is_staked(self) -> bool {
        self.stake > 0
    }

    /// Whether it has stake, or has lately sent valid transactions.
    #[inline]
    pub fn is_established(self) -> bool {
        self.established
    }

    /// The one or two classes that it competes in, with its weight in each.
    #[inline]
    pub(super) fn memberships(self) -> impl Iterator<Item = (ClassId, u32)> {
        let unstaked = if self.established {
            ClassId::Established
        } else {
            ClassId::New
        };
        let both = [(unstaked, self.weight), (ClassId::Staked, self.stake)];
        both.into_iter().filter(|&(_, weight)| weight > 0)
    }
}
