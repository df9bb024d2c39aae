//! Whose transactions a destination gets.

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
}

impl FromIterator<usize> for Listeners {
    fn from_iter<I: IntoIterator<Item = usize>>(listeners: I) -> Self {
        let add = |set: Self, listener| set.with(listener, true).with(listener, false);
        listeners.into_iter().fold(Self::NONE, add)
    }
}
