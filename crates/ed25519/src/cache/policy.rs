//! Which keys get tables, and which lose them.
//!
//! The policy follows TinyLFU (Einziger, Friedman and Manes, 2017): a sketch
//! estimates how often each key signs, a candidate evicts only a key that is
//! used less, and all counts are halved periodically. Only valid signatures
//! count, so forgeries change nothing here. A budget limits the time spent on
//! building tables.
//!
//! The busiest keys get large tables, which give way to much less busy keys. A key
//! that loses them keeps its count, and so is the first to get small ones again.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::MIN_KEYS_FOR_LARGE;
use super::hasher::KeyHasher;
use super::sketch::FrequencySketch;
use crate::engine::AdmittedKey;
use crate::tables::{Arc, COPIES, KeyTables, TableMemory};

type Writer<'a> = crate::tables::store::Writer<'a, KeyTables, Policy>;

/// The valid signatures that qualify a key for tables. Building them costs what
/// up to five hits save. A key is admitted once it has paid that much for going
/// without, which at worst doubles that cost (the ski-rental rule).
pub(crate) const ADMISSION_COUNT: u32 = 6;
/// The valid signatures that qualify a key for large tables.
pub(crate) const LARGE_COUNT: u32 = 128;
/// A further copy of a key's tables saves about this many times less than the first.
/// So large tables compete for memory with a count that is so much lower.
const LARGE_DISCOUNT: u32 = 64;
/// Each valid signature earns one credit, and each lane of building costs this
/// many. So in the long run building adds at most about a tenth to the work.
pub(crate) const BUILD_COST: usize = 32;
/// The most keys built after one chunk, which bounds the pause.
const MAX_WAITING: usize = 32;
/// Tables are built a full group of lanes at a time, unless keys have waited
/// for this many valid signatures.
const MAX_ADMISSION_DELAY: usize = 32;
/// How many cached keys are sampled to find one to evict.
const EVICTION_SAMPLE: usize = 8;
/// All counts are halved after this many valid signatures for each counter.
const AGING_PERIOD: usize = 4;

/// What one call did to the cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub built: u64,
    pub evicted: u64,
}

/// What the cache holds, for those who do not want to wait for its lock. Only the
/// policy changes it.
#[derive(Default)]
pub(crate) struct Usage {
    pub keys: AtomicUsize,
    pub copies: AtomicUsize,
}

impl Usage {
    /// Not one atomic operation, as some CPUs have none, and there is only one writer.
    fn change(&self, keys: isize, large: bool) {
        let copies = if large { keys * COPIES as isize } else { keys };
        for (count, change) in [(&self.keys, keys), (&self.copies, copies)] {
            count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }
}

pub(crate) struct Policy {
    hasher: KeyHasher,
    lanes: usize,
    /// The recent valid signatures of the key in each slot.
    uses: Vec<u32>,
    /// Likewise for the keys that have no slot.
    sketch: FrequencySketch,
    /// Whether the key in each slot has large tables.
    is_large: Vec<bool>,
    /// The last key to sign that has small tables and has earned large ones.
    busy: Option<[u8; 32]>,
    /// Keys that have earned tables, with their counts.
    waiting: Vec<([u8; 32], u32)>,
    waited: usize,
    /// Memory for one copy of a key's tables each, which no reader can reach.
    spare: Vec<TableMemory>,
    building: Vec<AdmittedKey>,
    usage: Arc<Usage>,
    credit: usize,
    since_aging: usize,
    next_victim: usize,
}

impl Policy {
    pub(crate) const BYTES_PER_SLOT: usize = size_of::<u32>()
        + size_of::<bool>()
        + size_of::<TableMemory>()
        + FrequencySketch::BYTES_PER_SLOT;

    pub(crate) fn new(
        spare: Vec<TableMemory>,
        lanes: usize,
        hasher: KeyHasher,
        usage: Arc<Usage>,
    ) -> Self {
        let capacity = spare.len();
        Self {
            hasher,
            lanes,
            uses: vec![0; capacity],
            sketch: FrequencySketch::new(capacity),
            is_large: vec![false; capacity],
            busy: None,
            waiting: Vec::with_capacity(MAX_WAITING),
            waited: 0,
            spare,
            building: Vec::with_capacity(MAX_WAITING),
            usage,
            credit: Self::max_credit(capacity),
            since_aging: 0,
            next_victim: 0,
        }
    }

    /// The credit is capped at what fills the cache once, even from half-empty
    /// groups.
    fn max_credit(capacity: usize) -> usize {
        2 * capacity.max(MAX_WAITING) * BUILD_COST
    }

    pub(crate) fn uses(&self, slot: u32) -> u32 {
        self.uses[slot as usize]
    }

    /// Records a valid signature by `key`, whose slot was `slot` at the lookup.
    /// If another key has the slot by now, that one gets the count.
    #[inline]
    pub(crate) fn record(&mut self, key: &[u8; 32], slot: Option<u32>) {
        self.credit = (self.credit + 1).min(Self::max_credit(self.uses.len()));
        self.since_aging += 1;
        self.waited += usize::from(!self.waiting.is_empty());
        match slot {
            Some(slot) => {
                let uses = &mut self.uses[slot as usize];
                *uses = uses.saturating_add(1);
                if self.has_earned_large(slot) {
                    self.busy = Some(*key);
                }
            }
            None => self.record_miss(key),
        }
    }

    #[inline]
    fn has_earned_large(&self, slot: u32) -> bool {
        self.uses[slot as usize] >= LARGE_COUNT && !self.is_large[slot as usize]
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

    /// Gives tables to the keys that are due. `build` must fill them in.
    pub(crate) fn admit(
        &mut self,
        store: &mut Writer,
        build: impl FnOnce(&mut [AdmittedKey]),
    ) -> Changes {
        self.age();
        // Another verifier may have admitted a key since this one looked it up.
        self.waiting
            .retain(|(key, _)| !store.contains(key, self.hasher.hash(key)));
        let mut due = self.waiting.len();
        if self.waited < MAX_ADMISSION_DELAY {
            due -= due % self.lanes;
        }
        due = due.min(self.credit / (BUILD_COST * self.lanes) * self.lanes);
        if due == 0 {
            return self.enlarge(store, build);
        }
        // The busiest go first, so a flood of barely qualified keys can't use up their budget.
        self.waiting
            .sort_unstable_by_key(|&(_, count)| Reverse(count));
        self.waiting.truncate(due);
        let evicted = self.make_room(store, due, |policy, i| policy.waiting[i].1);
        let built = self.build_waiting(store, build);
        self.credit -= built.next_multiple_of(self.lanes) * BUILD_COST;
        Changes {
            built: built as u64,
            evicted,
        }
    }

    /// Gives tables to `keys` while there is room, outside the budget and
    /// without evicting. Returns how many were built.
    pub(crate) fn preload<'a>(
        &mut self,
        store: &mut Writer,
        keys: &'a [[u8; 32]],
        is_usable: impl Fn(&'a [u8; 32]) -> bool,
        mut build: impl FnMut(&mut [AdmittedKey]),
    ) -> u64 {
        self.reclaim(store);
        self.waiting.clear();
        let mut built = 0;
        for key in keys {
            if self.waiting.len() < self.spare.len()
                && !store.contains(key, self.hasher.hash(key))
                && self.waiting.iter().all(|waiting| waiting.0 != *key)
                && is_usable(key)
            {
                self.waiting.push((*key, ADMISSION_COUNT));
            }
            if self.waiting.len() == MAX_WAITING {
                built += self.build_waiting(store, &mut build);
            }
        }
        (built + self.build_waiting(store, build)) as u64
    }

    /// Replaces the busy key's tables with large ones, if memory and credit allow.
    fn enlarge(&mut self, store: &mut Writer, build: impl FnOnce(&mut [AdmittedKey])) -> Changes {
        let mut changes = Changes::default();
        let cost = COPIES.next_multiple_of(self.lanes) * BUILD_COST;
        if let Some(key) = self.busy.take()
            && self.uses.len() >= MIN_KEYS_FOR_LARGE
            && self.credit >= cost
            && self.waiting.is_empty()
            && let Some(slot) = store.slot_of(&key, self.hasher.hash(&key))
            && self.has_earned_large(slot)
        {
            let uses = self.uses[slot as usize];
            changes.evicted = self.make_room(store, COPIES, |_, _| uses / LARGE_DISCOUNT);
            let Some(first) = self.spare.len().checked_sub(COPIES) else {
                return changes;
            };
            let copies = self.spare.drain(first..).enumerate();
            self.building
                .extend(copies.map(|(copy, memory)| AdmittedKey { key, copy, memory }));
            build(&mut self.building);
            self.credit -= cost;
            let copies = core::array::from_fn(|_| self.building.remove(0).memory);
            self.remove(store, slot);
            self.insert(store, key, KeyTables::Large(copies), uses);
        }
        changes
    }

    /// Evicts keys, where it can, until there is spare memory for so many copies. The
    /// `count` of each copy decides whether it may evict.
    fn make_room(
        &mut self,
        store: &mut Writer,
        copies: usize,
        count: impl Fn(&Self, usize) -> u32,
    ) -> u64 {
        self.reclaim(store);
        // While a reader holds up earlier evictions, more of them would only empty the cache.
        if store.retired() > 0 {
            return 0;
        }
        let (mut evicted, mut next) = (0, self.spare.len());
        while next < copies {
            if let Some(slot) = self.victim(store, count(self, next))
                && let Some(key) = self.remove(store, slot)
            {
                evicted += 1;
                if self.is_large[slot as usize] {
                    self.sketch
                        .set(self.hasher.hash(&key), self.uses[slot as usize]);
                    next += COPIES - 1;
                }
            }
            next += 1;
        }
        self.reclaim(store);
        evicted
    }

    /// Picks the key of a sample that is worth least, if the candidate's count is over
    /// twice that; exchanging keys of similar use would only waste builds.
    fn victim(&mut self, store: &Writer, candidate: u32) -> Option<u32> {
        let (first, capacity) = (self.next_victim, self.uses.len());
        self.next_victim = (first + EVICTION_SAMPLE) % capacity;
        let slot = (first..first + EVICTION_SAMPLE)
            .map(|slot| (slot % capacity) as u32)
            .filter(|&slot| store.is_linked(slot))
            .min_by_key(|&slot| self.worth(slot))?;
        (self.worth(slot) < candidate / 2).then_some(slot)
    }

    /// The count with which the key in `slot` defends its memory.
    fn worth(&self, slot: u32) -> u32 {
        let uses = self.uses[slot as usize];
        if self.is_large[slot as usize] {
            uses / LARGE_DISCOUNT
        } else {
            uses
        }
    }

    /// Builds and inserts the first waiting keys, as far as spare memory goes.
    /// The others queue again with their next signature.
    fn build_waiting(
        &mut self,
        store: &mut Writer,
        build: impl FnOnce(&mut [AdmittedKey]),
    ) -> usize {
        let admitted = self.waiting.iter().map_while(|&(key, _)| {
            let memory = self.spare.pop()?;
            Some(AdmittedKey {
                key,
                copy: 0,
                memory,
            })
        });
        self.building.extend(admitted);
        let built = self.building.len();
        build(&mut self.building);
        for _ in 0..built {
            let ((key, count), admitted) = (self.waiting.remove(0), self.building.remove(0));
            self.sketch.set(self.hasher.hash(&key), 0);
            self.insert(store, key, KeyTables::Small([admitted.memory]), count);
        }
        // Keys that wait for evicted slots keep their place, or less busy ones would get those.
        self.waiting.truncate(store.retired());
        if self.waiting.is_empty() {
            self.waited = 0;
        }
        built
    }

    fn insert(&mut self, store: &mut Writer, key: [u8; 32], tables: KeyTables, uses: u32) {
        let large = matches!(tables, KeyTables::Large(_));
        match store.insert(key, self.hasher.hash(&key), tables) {
            Ok(slot) => {
                (self.uses[slot as usize], self.is_large[slot as usize]) = (uses, large);
                self.usage.change(1, large);
            }
            Err(tables) => tables.free_into(&mut self.spare),
        }
    }

    fn remove(&mut self, store: &mut Writer, slot: u32) -> Option<[u8; 32]> {
        let key = store.remove(slot)?;
        self.usage.change(-1, self.is_large[slot as usize]);
        Some(key)
    }

    fn reclaim(&mut self, store: &mut Writer) {
        store.reclaim(|tables| tables.free_into(&mut self.spare));
    }

    fn age(&mut self) {
        if self.since_aging >= AGING_PERIOD * self.sketch.counters() {
            self.since_aging = 0;
            self.sketch.halve();
            self.uses.iter_mut().for_each(|uses| *uses /= 2);
        }
    }
}
