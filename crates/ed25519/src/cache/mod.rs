//! The hot-key cache: the tables that verifiers share, and the policy that
//! fills them.

mod hasher;
mod policy;
mod sketch;

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use crate::backend::float_mode::with_default_float_mode;
use crate::tables::store::{MAX_KEYS, Store};
use crate::tables::{Arc, COPIES, Comb, KeyTables, TableEntry, TableMemory, build_base};
use crate::{Config, HotKey};
pub(crate) use hasher::KeyHasher;
pub(crate) use policy::Policy;
use policy::Usage;
#[cfg(test)]
pub(crate) use policy::{ADMISSION_COUNT, BUILD_COST, LARGE_COUNT};

pub(crate) type KeyStore = Store<KeyTables, Policy>;

/// A cache for fewer keys gives none of them large tables, and so does without the
/// base point's further copies.
pub(crate) const MIN_KEYS_FOR_LARGE: usize = 256;

/// A key's small tables and its share of the bookkeeping.
pub(crate) const BYTES_PER_KEY: usize =
    Comb::KEY.len() * size_of::<TableEntry>() + KeyStore::BYTES_PER_SLOT + Policy::BYTES_PER_SLOT;

/// One hot-key cache for any number of verifiers, so that each key is learnt
/// and stored once. Clones are handles to the same cache.
///
/// Verifying never waits for another thread. The verifiers take turns at
/// counting keys and building tables, and one that finds it is not its turn
/// leaves its batch uncounted. On a machine with several NUMA nodes, make one
/// for each node, on a thread that runs there.
///
/// ```
/// use sigverify_ed25519::{Config, SharedTables};
///
/// let tables = SharedTables::new(Config::default());
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         let mut verifier = tables.verifier();
///         scope.spawn(move || verifier.verify(&[], &mut []));
///     }
/// });
/// ```
#[derive(Clone)]
pub struct SharedTables {
    pub(crate) config: Config,
    pub(crate) hasher: KeyHasher,
    pub(crate) base: Arc<TableMemory>,
    pub(crate) store: Arc<KeyStore>,
    usage: Arc<Usage>,
}

impl SharedTables {
    /// Makes an empty cache. The memory limit in `config` is for all verifiers
    /// together.
    pub fn new(config: Config) -> Self {
        let capacity = (config.hot_key_memory / BYTES_PER_KEY).min(MAX_KEYS);
        let copies = if capacity < MIN_KEYS_FOR_LARGE {
            1
        } else {
            COPIES
        };
        let mut base = TableMemory::new(copies * Comb::BASE.len() + capacity * Comb::KEY.len());
        // The last of these lies next to the base point's tables, and is used first.
        let spare = (0..capacity).map(|_| base.split_off_last(Comb::KEY.len()));
        let (hasher, usage) = (KeyHasher::new(config.seed()), Arc::default());
        let lanes = config.backend.lanes();
        let policy = Policy::new(spare.collect(), lanes, hasher, Arc::clone(&usage));
        with_default_float_mode(|| {
            build_base(&mut base, Comb::BASE);
            config.backend.engine(Comb::BASE).import(&mut base);
        });
        Self {
            config,
            hasher,
            base: Arc::new(base),
            store: Arc::new(Store::new(capacity, policy)),
            usage,
        }
    }

    /// Makes a verifier that uses these tables, with their rule and backend.
    #[cfg(target_has_atomic = "ptr")]
    pub fn verifier(&self) -> crate::Verifier {
        crate::Verifier::with_tables(self.clone())
    }

    /// The keys that have tables, in no particular order. Each step may wait for
    /// a verifier that is building tables, and a key that changes its place
    /// meanwhile may be left out or come twice.
    pub fn hot_keys(&self) -> impl Iterator<Item = HotKey> {
        (0..self.store.capacity() as u32).filter_map(|slot| {
            let (public_key, uses) = self.store.inspect(slot, |policy| policy.uses(slot))?;
            Some(HotKey { public_key, uses })
        })
    }

    /// How many keys have tables now.
    pub fn hot_key_count(&self) -> u64 {
        self.usage.keys.load(Relaxed) as u64
    }

    /// The memory that those keys take.
    pub fn memory_bytes(&self) -> u64 {
        (self.usage.copies.load(Relaxed) * BYTES_PER_KEY) as u64
    }
}

impl fmt::Debug for SharedTables {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("SharedTables")
            .field("config", &self.config)
            .field("hot_keys", &self.hot_key_count())
            .finish_non_exhaustive()
    }
}
