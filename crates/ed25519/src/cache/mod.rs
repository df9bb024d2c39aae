//! The hot-key cache's admission and eviction policy.
//!
//! It follows TinyLFU (Einziger, Friedman and Manes, 2017): a sketch estimates
//! how often each key signs, a candidate evicts only a key that is used less,
//! and all counts are halved periodically. Only valid signatures count, so
//! forgeries change nothing here. A budget limits the time spent on building
//! tables.

mod hasher;
mod index;
mod sketch;

use alloc::vec::Vec;

use crate::HotKey;
use crate::engine::AdmittedKey;
use crate::tables::{Layout, TableEntry};
use hasher::KeyHasher;
use index::KeyIndex;
use sketch::FrequencySketch;

/// 16 GiB of tables. It keeps slot and entry numbers small.
const MAX_KEYS: usize = 1 << 20;

/// The valid signatures that qualify a key for tables. Building them costs
/// about what three to five hits save.
pub const ADMISSION_COUNT: u32 = 4;
/// Each valid signature earns one credit, and each lane of building costs this
/// many. So in the long run building adds at most about a tenth to the work.
pub const BUILD_COST: usize = 32;
/// The most keys built after one chunk, which bounds the pause.
const MAX_WAITING: usize = 32;
/// Tables are built a full group of lanes at a time, unless keys have waited
/// for this many valid signatures.
const MAX_ADMISSION_DELAY: usize = 32;
/// How many cached keys are sampled to find one to evict.
const EVICTION_SAMPLE: usize = 8;
/// All counts are halved after this many valid signatures for each counter.
const AGING_PERIOD: usize = 4;

/// A key's tables and its share of the bookkeeping.
pub const fn bytes_per_key(layout: Layout) -> usize {
    layout.key_len() * size_of::<TableEntry>()
        + KeyIndex::BYTES_PER_SLOT
        + FrequencySketch::BYTES_PER_SLOT
}

pub struct Cache {
    hasher: KeyHasher,
    slots: KeyIndex,
    sketch: FrequencySketch,
    lanes: usize,
    /// Keys that have earned a table, with their counts.
    waiting: Vec<([u8; 32], u32)>,
    waited: usize,
    /// Keys that have a slot, and must be built before the next lookup.
    admitted: Vec<AdmittedKey>,
    credit: usize,
    since_aging: usize,
    next_victim: usize,
    pub evictions: u64,
}

impl Cache {
    pub fn new(keys: usize, lanes: usize, seed: [u8; 32]) -> Self {
        let capacity = keys.min(MAX_KEYS);
        Self {
            hasher: KeyHasher::new(seed),
            slots: KeyIndex::new(capacity),
            sketch: FrequencySketch::new(capacity),
            lanes,
            waiting: Vec::with_capacity(MAX_WAITING),
            waited: 0,
            admitted: Vec::with_capacity(MAX_WAITING),
            credit: Self::max_credit(capacity),
            since_aging: 0,
            next_victim: 0,
            evictions: 0,
        }
    }

    /// The credit is capped at what fills the cache once, even from half-empty
    /// groups.
    fn max_credit(capacity: usize) -> usize {
        2 * capacity.max(MAX_WAITING) * BUILD_COST
    }

    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = HotKey> {
        self.slots.cached().iter().map(|cached| HotKey {
            public_key: cached.key,
            uses: cached.uses,
        })
    }

    #[inline]
    pub fn find(&self, key: &[u8; 32]) -> Option<u32> {
        self.slots.find(key, self.hasher.hash(key))
    }

    /// Records a valid signature by `key`, whose slot is `slot`.
    #[inline]
    pub fn record(&mut self, key: &[u8; 32], slot: Option<u32>) {
        self.credit = (self.credit + 1).min(Self::max_credit(self.capacity()));
        self.since_aging += 1;
        self.waited += usize::from(!self.waiting.is_empty());
        match slot {
            Some(slot) => {
                let uses = &mut self.slots.cached_mut()[slot as usize].uses;
                *uses = uses.saturating_add(1);
            }
            None if self.capacity() > 0 => self.record_miss(key),
            None => {}
        }
    }

    fn record_miss(&mut self, key: &[u8; 32]) {
        let count = self.sketch.increment(self.hasher.hash(key));
        if count >= ADMISSION_COUNT {
            if let Some(waiting) = self.waiting.iter_mut().find(|waiting| waiting.0 == *key) {
                waiting.1 = count;
            } else if self.waiting.len() < MAX_WAITING {
                self.waiting.push((*key, count));
            }
        }
    }

    /// Gives slots to the keys that are due. The caller must build them all.
    pub fn admit(&mut self) -> &[AdmittedKey] {
        self.age();
        self.admitted.clear();
        let mut due = self.waiting.len();
        if self.waited < MAX_ADMISSION_DELAY {
            due -= due % self.lanes;
        }
        due = due.min(self.credit / (BUILD_COST * self.lanes) * self.lanes);
        if due == 0 {
            return &self.admitted;
        }
        // The busiest go first, so a flood of barely qualified keys can't use up their budget.
        self.waiting
            .sort_unstable_by_key(|&(_, count)| core::cmp::Reverse(count));
        for i in 0..due {
            let (key, count) = self.waiting[i];
            self.give_slot(key, count);
        }
        // Keys that were not admitted queue again with their next signature.
        self.waiting.clear();
        self.waited = 0;
        self.credit -= self.admitted.len().next_multiple_of(self.lanes) * BUILD_COST;
        &self.admitted
    }

    fn give_slot(&mut self, key: [u8; 32], count: u32) {
        let vacant = self.slots.vacant();
        let Some(slot) = vacant.or_else(|| self.victim(count)) else {
            return;
        };
        let hash = self.hasher.hash(&key);
        if self.slots.assign(slot, key, hash, count) {
            self.sketch.forget(hash);
            self.evictions += u64::from(vacant.is_none());
            self.admitted.push((key, slot));
        }
    }

    /// Picks the least used key of a sample, if the candidate has signed over
    /// twice as often; exchanging keys of similar use would only waste builds.
    /// The busiest candidates are admitted first, so no key is evicted before
    /// its tables are built.
    fn victim(&mut self, candidate: u32) -> Option<u32> {
        let cached = self.slots.cached();
        let first = self.next_victim;
        self.next_victim = (first + EVICTION_SAMPLE) % cached.len();
        let sample = (first..first + EVICTION_SAMPLE).map(|slot| slot % cached.len());
        let slot = sample.min_by_key(|&slot| cached[slot].uses)?;
        (cached[slot].uses < candidate / 2).then_some(slot as u32)
    }

    fn age(&mut self) {
        if self.since_aging >= AGING_PERIOD * self.sketch.counters() {
            self.since_aging = 0;
            self.sketch.halve();
            for cached in self.slots.cached_mut() {
                cached.uses /= 2;
            }
        }
    }

    /// Gives `key` a vacant slot, outside the budget. The caller must build it.
    pub fn preload(&mut self, key: &[u8; 32]) -> Option<u32> {
        let slot = self.slots.vacant()?;
        self.waiting.retain(|waiting| waiting.0 != *key);
        self.slots
            .assign(slot, *key, self.hasher.hash(key), ADMISSION_COUNT)
            .then_some(slot)
    }
}
