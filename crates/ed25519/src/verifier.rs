//! The public [`Verifier`]. It groups items into lanes, and sends each group to
//! the hot path (its keys have tables) or to the cold path.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use crate::backend::float_mode::with_default_float_mode;
use crate::cache::{Cache, bytes_per_key};
use crate::engine::{CHUNK, Chunk, Engine};
use crate::explain::decode;
use crate::precheck::{precheck, precheck_key, words};
use crate::sha512::block_count;
use crate::tables::TableMemory;
use crate::vector::{CacheLine, MAX_LANES};
use crate::{Config, Item};

/// Verifies signatures, and learns which keys are worth a table.
///
/// Making one takes a few milliseconds; after that it allocates nothing. Give
/// each thread its own, and keep it.
pub struct Verifier {
    config: Config,
    engine: Box<dyn Engine>,
    memory: TableMemory,
    cache: Cache,
    challenges: Box<[CacheLine; CHUNK]>,
    // These three hold indexes into the current chunk.
    hot: Vec<u8>,
    cold: Vec<u8>,
    by_length: Vec<u8>,
    stats: Stats,
}

/// What a verifier has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Signatures whose key had a table.
    pub hits: u64,
    /// Signatures whose key had none. One that is rejected on its bytes alone
    /// is neither a hit nor a miss.
    pub misses: u64,
    /// Keys whose tables were built.
    pub tables_built: u64,
    /// Keys that lost their tables to others.
    pub evictions: u64,
    /// Lanes that held a signature.
    pub lanes_used: u64,
    /// Lanes that were computed, used or not.
    pub lanes_run: u64,
    /// Keys that have tables now.
    pub hot_keys: u64,
    /// The memory that those keys take.
    pub memory_bytes: u64,
}

/// A key that has a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HotKey {
    /// The key's bytes.
    pub public_key: [u8; 32],
    /// Its valid signatures, with older ones counting less. Good for ranking.
    pub uses: u32,
}

impl Verifier {
    /// Makes a verifier with an empty cache.
    pub fn new(config: Config) -> Self {
        let room = config.hot_key_memory / bytes_per_key(config.layout);
        let cache = Cache::new(room, config.backend.lanes(), config.seed());
        let engine = config.backend.engine(config.layout);
        Self {
            config,
            memory: TableMemory::for_keys(cache.capacity(), config.layout, &*engine),
            engine,
            cache,
            challenges: Box::new([[0; 64]; CHUNK]),
            hot: Vec::with_capacity(CHUNK),
            cold: Vec::with_capacity(CHUNK),
            by_length: Vec::with_capacity(CHUNK),
            stats: Stats::default(),
        }
    }

    /// Sets `verdicts[i]` to whether `items[i]` is valid.
    ///
    /// No verdict depends on the other items or on earlier calls. Any number of
    /// items will do, in any order; 64 or more are fastest.
    ///
    /// # Panics
    /// If the two slices differ in length.
    pub fn verify(&mut self, items: &[Item], verdicts: &mut [bool]) {
        assert_eq!(items.len(), verdicts.len(), "each item needs one verdict");
        with_default_float_mode(|| {
            for (items, verdicts) in items.chunks(CHUNK).zip(verdicts.chunks_mut(CHUNK)) {
                self.verify_chunk(items, verdicts);
            }
        });
        phase!(Idle);
    }

    fn verify_chunk(&mut self, items: &[Item], verdicts: &mut [bool]) {
        phase!(Sort);
        let slots = self.sort(items);
        let mut chunk = Chunk {
            items,
            rule: self.config.rule,
            challenges: &mut self.challenges,
            slots,
        };

        phase!(Hash);
        self.engine.hash(&mut chunk, &self.by_length);
        let valid = self.engine.verify_hot(&chunk, &self.hot, &self.memory)
            | self
                .engine
                .verify_cold(&chunk, &self.cold, &mut self.memory);

        phase!(Learn);
        for (i, (item, verdict)) in items.iter().zip(verdicts).enumerate() {
            *verdict = valid >> i & 1 == 1;
            if *verdict {
                self.cache.record(item.public_key, chunk.slots[i]);
            }
        }
        let admitted = self.cache.admit();
        self.engine.build(admitted, &mut self.memory);
        self.stats.tables_built += admitted.len() as u64;
    }

    /// Fills `hot`, `cold` and `by_length` with the items that pass the
    /// precheck, and returns the cache slot of each item's key.
    fn sort(&mut self, items: &[Item]) -> [Option<u32>; CHUNK] {
        let mut slots = [None; CHUNK];
        self.hot.clear();
        self.cold.clear();
        self.by_length.clear();
        for (i, item) in items.iter().enumerate() {
            if precheck(item, self.config.rule).is_ok() {
                slots[i] = self.cache.find(item.public_key);
                let path = if slots[i].is_some() {
                    &mut self.hot
                } else {
                    &mut self.cold
                };
                path.push(i as u8);
                self.by_length.push(i as u8);
            }
        }
        self.stats.hits += self.hot.len() as u64;
        self.stats.misses += self.cold.len() as u64;

        let lanes = self.config.backend.lanes();
        if lanes > 1 {
            self.by_length
                .sort_unstable_by_key(|&i| block_count(&items[usize::from(i)]));
        }
        // If the hot items that do not fill a group fit into the unused lanes of
        // the last cold group, verifying them there saves a whole hot group.
        let leftover = self.hot.len() % lanes;
        if self.cold.len() + leftover <= self.cold.len().next_multiple_of(lanes) {
            self.cold
                .extend(self.hot.drain(self.hot.len() - leftover..));
        }
        for path in [&self.hot, &self.cold] {
            self.stats.lanes_used += path.len() as u64;
            self.stats.lanes_run += path.len().next_multiple_of(lanes) as u64;
        }
        slots
    }

    /// Builds tables for `keys`, in order, while the cache has room. They then
    /// stay or go by their use, like any other.
    ///
    /// Returns how many of them have a table now. A key under which no
    /// signature can be valid is passed over.
    pub fn preload(&mut self, keys: &[[u8; 32]]) -> usize {
        let (mut group, mut filled) = ([([0; 32], 0); MAX_LANES], 0);
        for (i, key) in keys.iter().enumerate() {
            if self.cache.keys().len() < self.cache.capacity()
                && self.cache.find(key).is_none()
                && precheck_key(key, self.config.rule).is_ok()
                && decode(words(key)).is_some()
                && let Some(slot) = self.cache.preload(key)
            {
                group[filled] = (*key, slot);
                filled += 1;
            }
            if filled == MAX_LANES || i + 1 == keys.len() {
                with_default_float_mode(|| self.engine.build(&group[..filled], &mut self.memory));
                self.stats.tables_built += filled as u64;
                filled = 0;
            }
        }
        keys.iter()
            .filter(|key| self.cache.find(key).is_some())
            .count()
    }

    /// The keys that have tables, in no particular order.
    pub fn hot_keys(&self) -> impl Iterator<Item = HotKey> {
        self.cache.keys()
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        let hot_keys = self.cache.keys().len() as u64;
        Stats {
            evictions: self.cache.evictions,
            hot_keys,
            memory_bytes: hot_keys * bytes_per_key(self.config.layout) as u64,
            ..self.stats
        }
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Verifier")
            .field("config", &self.config)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
