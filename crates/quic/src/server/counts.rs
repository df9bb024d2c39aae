//! How much each peer holds, in a fixed table that threads share without a lock.
//!
//! This is a count-min sketch (Cormode and Muthukrishnan, 2005). A key has one counter in each
//! row, and its count is the lowest of those. No entry is ever inserted or replaced, so no race can
//! lose a decrement. A count is too high only while other keys share all its counters: with 4,000
//! keys in use, that is true of one key in 6,000.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const ROWS: usize = 4;
const COLUMNS: usize = 1 << 15;

pub(super) struct Counts {
    hasher: RandomState,
    counters: Box<[AtomicU32]>,
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            counters: (0..ROWS * COLUMNS).map(|_| AtomicU32::new(0)).collect(),
        }
    }
}

impl Counts {
    pub(super) const MEMORY: usize = ROWS * COLUMNS * size_of::<AtomicU32>();

    fn of(&self, key: u64) -> impl Iterator<Item = &AtomicU32> {
        let hash = self.hasher.hash_one(key);
        let column = move |row: usize| (hash >> (16 * row)) as usize % COLUMNS;
        (0..ROWS).map(move |row| &self.counters[row * COLUMNS + column(row)])
    }

    pub(super) fn get(&self, key: u64) -> u64 {
        let counts = self.of(key).map(|counter| counter.load(Relaxed));
        counts.min().unwrap_or(0).into()
    }

    /// Counts one more for `key`, unless it has `most` already.
    pub(super) fn try_add(&self, key: u64, most: u64) -> bool {
        let has_room = self.get(key) < most;
        if has_room {
            for counter in self.of(key) {
                counter.fetch_add(1, Relaxed);
            }
        }
        has_room
    }

    /// Undoes one successful [`Self::try_add`].
    pub(super) fn remove(&self, key: u64) {
        for counter in self.of(key) {
            counter.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_race_leave_no_count_behind() {
        let counts = Counts::default();
        let churn = || {
            for key in (0..100_000).filter(|&key| counts.try_add(key, 1)) {
                counts.remove(key);
            }
        };
        std::thread::scope(|scope| _ = [scope.spawn(churn), scope.spawn(churn)]);
        assert!((0..100_000).all(|key| counts.get(key) == 0));
        assert_eq!([(); 3].map(|()| counts.try_add(7, 2)), [true, true, false]);
    }
}
