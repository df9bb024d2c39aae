//! Estimates how many valid signatures each uncached key has made, in fixed
//! memory.
//!
//! The sketch is a set-associative table of fingerprints and counters. A new
//! key replaces the lowest counter of its set, like Space-Saving (Metwally,
//! Agrawal and El Abbadi, 2005), but starts from zero, so that one-time keys
//! inherit no count.

use alloc::vec;
use alloc::vec::Vec;

use super::hasher::place;

const WAYS: usize = 4;
const SETS_PER_SLOT: usize = 2;
/// With this many sets, even a small cache notices its busy keys among one-time
/// keys.
const MIN_SETS: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Counter {
    fingerprint: u16,
    count: u16,
}

pub(crate) struct FrequencySketch(Vec<[Counter; WAYS]>);

impl FrequencySketch {
    pub(crate) const BYTES_PER_SLOT: usize = SETS_PER_SLOT * WAYS * size_of::<Counter>();

    pub(crate) fn new(slots: usize) -> Self {
        Self(vec![
            Default::default();
            (SETS_PER_SLOT * slots).max(MIN_SETS)
        ])
    }

    pub(crate) fn counters(&self) -> usize {
        self.0.len() * WAYS
    }

    /// Counts one more for a key, and returns its count.
    pub(crate) fn increment(&mut self, hash: u64) -> u32 {
        let counter = self.counter(hash);
        counter.count = counter.count.saturating_add(1);
        counter.count.into()
    }

    pub(crate) fn set(&mut self, hash: u64, count: u32) {
        self.counter(hash).count = count.try_into().unwrap_or(u16::MAX);
    }

    pub(crate) fn halve(&mut self) {
        for counter in self.0.as_flattened_mut() {
            counter.count /= 2;
        }
    }

    /// Finds or makes the key's counter. A new key replaces the lowest counter
    /// of its set and moves to the back, so that among equal counts the oldest
    /// is replaced first.
    fn counter(&mut self, hash: u64) -> &mut Counter {
        let index = place(hash, self.0.len());
        let (set, fingerprint) = (&mut self.0[index], hash as u16);
        if let Some(way) = set
            .iter()
            .position(|counter| counter.fingerprint == fingerprint)
        {
            return &mut set[way];
        }
        let lowest = (0..WAYS).min_by_key(|&way| set[way].count).unwrap_or(0);
        set.copy_within(lowest + 1.., lowest);
        set[WAYS - 1] = Counter {
            fingerprint,
            count: 0,
        };
        &mut set[WAYS - 1]
    }
}
