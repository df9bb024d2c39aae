//! Whose transactions a destination gets.

/// A set of listeners, by number. It has one bit for a listener's staked senders, and another
/// for the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listeners(u128);

impl Listeners {
    /// How many listeners there can be.
    pub const MAX: usize = 64;
    /// Every listener.
    pub const ALL: Self = Self(u128::MAX);
    /// No listener.
    pub const NONE: Self = Self(0);

    /// This set, with the staked or the unstaked senders of one more listener.
    #[inline]
    pub fn with(self, listener: usize, is_staked: bool) -> Self {
        assert!(listener < Self::MAX);
        Self(self.0 | 1 << (2 * listener + usize::from(is_staked)))
    }

    /// Whether the set has the listener's staked senders, or its unstaked ones.
    #[inline]
    pub fn contains(self, listener: usize, is_staked: bool) -> bool {
        self.with(listener, is_staked) == self
    }
}

impl FromIterator<usize> for Listeners {
    fn from_iter<I: IntoIterator<Item = usize>>(listeners: I) -> Self {
        let add = |set: Self, listener| set.with(listener, true).with(listener, false);
        listeners.into_iter().fold(Self::NONE, add)
    }
}
