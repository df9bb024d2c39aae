//! The public [`Verifier`]. It groups items into lanes, and sends each group to
//! the hot path (its keys have tables) or to the cold path.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use crate::backend::float_mode::with_default_float_mode;
use crate::cache::{Policy, SharedTables};
use crate::engine::{CHUNK, Chunk, Engine};
use crate::explain::decode;
use crate::precheck::{precheck, precheck_key, words};
use crate::sha512::block_count;
use crate::tables::store::Reader;
use crate::tables::{Arc, Comb, KeyTables, TableMemory};
use crate::vector::CacheLine;
use crate::{Backend, Config, Item};

/// Verifies signatures, and learns which keys are worth a table.
///
/// Making one takes a few milliseconds; after that it allocates nothing. Give
/// each thread its own, and keep it. Those made by [`SharedTables::verifier`]
/// have one cache between them.
pub struct Verifier {
    tables: SharedTables,
    reader: Reader<KeyTables, Policy>,
    engine: Box<dyn Engine>,
    challenges: Box<[CacheLine; CHUNK]>,
    lists: Lists,
    stats: Stats,
}

/// Indexes of the items of the current chunk that passed the precheck.
struct Lists {
    hot: Vec<u8>,
    /// Hot items with small tables, until they go behind those with large ones.
    small: Vec<u8>,
    cold: Vec<u8>,
    /// The hot and the cold items together, in the order for hashing.
    by_length: Vec<u8>,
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
    /// Keys whose tables this verifier built.
    pub tables_built: u64,
    /// Keys that this verifier evicted to make room for others.
    pub evictions: u64,
    /// Lanes that held a signature.
    pub lanes_used: u64,
    /// Lanes that were computed, used or not.
    pub lanes_run: u64,
    /// Keys that have tables now. Verifiers that share tables each report all of them.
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
    /// Makes a verifier with an empty cache of its own.
    pub fn new(config: Config) -> Self {
        Self::with_tables(SharedTables::new(config))
    }

    pub(crate) fn with_tables(tables: SharedTables) -> Self {
        let mut engine = tables.config.backend.engine(Comb::BASE);
        engine.reserve();
        Self {
            reader: Reader::new(Arc::clone(&tables.store)),
            engine,
            tables,
            challenges: Box::new([[0; 64]; CHUNK]),
            lists: Lists {
                hot: Vec::with_capacity(CHUNK),
                small: Vec::with_capacity(CHUNK),
                cold: Vec::with_capacity(CHUNK),
                by_length: Vec::with_capacity(CHUNK),
            },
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
    }

    fn verify_chunk(&mut self, items: &[Item], verdicts: &mut [bool]) {
        let (tables, lists, engine) = (&self.tables, &mut self.lists, &mut *self.engine);
        let mut slots = [None; CHUNK];
        let valid = self.reader.pinned(|store| {
            let mut key_tables: [&[TableMemory]; CHUNK] = [&[]; CHUNK];
            lists.clear();
            for (i, item) in items.iter().enumerate() {
                if precheck(item, tables.config.rule).is_ok() {
                    let key = item.public_key;
                    if let Some((slot, found)) = store.find(key, tables.hasher.hash(key)) {
                        (slots[i], key_tables[i]) = (Some(slot), found.copies());
                    }
                    lists.push(i as u8, key_tables[i].len());
                }
            }
            lists.arrange(
                items,
                tables.config.backend.lanes(),
                engine,
                &mut self.stats,
            );
            let mut chunk = Chunk {
                items,
                rule: tables.config.rule,
                challenges: &mut self.challenges,
                base: &tables.base,
                key_tables,
            };
            engine.hash(&mut chunk, &lists.by_length);
            engine.verify_hot(&chunk, &lists.hot) | engine.verify_cold(&chunk, &mut lists.cold)
        });
        for (i, verdict) in verdicts.iter_mut().enumerate() {
            *verdict = valid >> i & 1 == 1;
        }
        if valid != 0 && tables.store.capacity() > 0 {
            self.learn(items, verdicts, &slots);
        }
    }

    /// Counts the valid signatures, and builds the tables that are due. If
    /// another verifier is doing that, these go uncounted: a sample of the
    /// traffic finds the busy keys as well.
    fn learn(&mut self, items: &[Item], verdicts: &[bool], slots: &[Option<u32>]) {
        self.tables.store.try_write(|store, policy| {
            for (i, item) in items.iter().enumerate().filter(|&(i, _)| verdicts[i]) {
                policy.record(item.public_key, slots[i]);
            }
            let changes = policy.admit(store, |keys| self.engine.build(keys));
            self.stats.tables_built += changes.built;
            self.stats.evictions += changes.evicted;
        });
    }

    /// Builds tables for `keys`, in order, while the cache has room. It takes none
    /// from other keys. They then stay or go by their use, like any other.
    ///
    /// Returns how many of them have a table now. A key under which no
    /// signature can be valid is passed over. With shared tables, this waits
    /// while another verifier builds or preloads.
    pub fn preload(&mut self, keys: &[[u8; 32]]) -> usize {
        let tables = &self.tables;
        let is_usable =
            |key| precheck_key(key, tables.config.rule).is_ok() && decode(words(key)).is_some();
        with_default_float_mode(|| {
            tables.store.write(|store, policy| {
                self.stats.tables_built +=
                    policy.preload(store, keys, is_usable, |keys| self.engine.build(keys));
                keys.iter()
                    .filter(|key| store.contains(key, tables.hasher.hash(key)))
                    .count()
            })
        })
    }

    /// The keys that have tables, in no particular order.
    pub fn hot_keys(&self) -> impl Iterator<Item = HotKey> {
        self.tables.hot_keys()
    }

    /// The backend that does this verifier's arithmetic.
    pub fn backend(&self) -> Backend {
        self.tables.config.backend
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        Stats {
            hot_keys: self.tables.hot_key_count(),
            memory_bytes: self.tables.memory_bytes(),
            ..self.stats
        }
    }
}

impl Lists {
    fn clear(&mut self) {
        self.hot.clear();
        self.cold.clear();
        self.by_length.clear();
    }

    fn push(&mut self, item: u8, copies: usize) {
        let path = match copies {
            0 => &mut self.cold,
            1 => &mut self.small,
            _ => &mut self.hot,
        };
        path.push(item);
        self.by_length.push(item);
    }

    /// Orders the items so that few lanes idle, and counts them.
    fn arrange(&mut self, items: &[Item], lanes: usize, engine: &dyn Engine, stats: &mut Stats) {
        // A group uses large tables only if all its keys have them.
        self.hot.append(&mut self.small);
        stats.hits += self.hot.len() as u64;
        stats.misses += self.cold.len() as u64;
        if lanes > 1 {
            self.by_length
                .sort_unstable_by_key(|&i| block_count(&items[usize::from(i)]));
        }
        // If the hot items that do not fill a group fit into the unused lanes of
        // the last cold group, verifying them there costs nothing.
        let leftover = self.hot.len() % lanes;
        if self.cold.len() + leftover <= engine.lanes_run(self.cold.len()) {
            self.cold
                .extend(self.hot.drain(self.hot.len() - leftover..));
        }
        for path in [&self.hot, &self.cold] {
            stats.lanes_used += path.len() as u64;
            stats.lanes_run += engine.lanes_run(path.len()) as u64;
        }
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Verifier")
            .field("config", &self.tables.config)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
