//! A fixed table of one word for each key, which threads share without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A bucket is one cache line of four entries.
const BUCKETS: usize = 8192;

#[derive(Default)]
#[repr(align(64))]
struct Bucket<T>([(AtomicU64, T); 4]);

/// What a [`Table`] holds: a word that starts at zero, and matters more the higher it is.
pub trait Word: Default {
    /// The word itself.
    fn word(&self) -> &AtomicU64;
}

impl Word for AtomicU64 {
    fn word(&self) -> &AtomicU64 {
        self
    }
}

/// A table of four-way buckets. Its keys must be keyed hashes, or a peer could choose whose entry
/// it displaces.
pub struct Table<T>(Box<[Bucket<T>]>);

impl<T: Word> Default for Table<T> {
    fn default() -> Self {
        Self((0..BUCKETS).map(|_| Bucket::default()).collect())
    }
}

impl<T: Word> Table<T> {
    /// The bytes that it takes.
    pub const MEMORY: usize = BUCKETS * size_of::<Bucket<T>>();

    /// The key's entry, if it has one.
    #[inline]
    pub fn find(&self, key: u64) -> Option<&T> {
        let mut entries = self.0[key as usize % BUCKETS].0.iter();
        entries.find_map(|(known, value)| (known.load(Relaxed) == key).then_some(value))
    }

    /// The key's entry, which is made if need be. A new key replaces the entry whose word is
    /// lowest. Among rate limiters, that is the one that will regain its whole burst soonest. So a
    /// flood of new keys displaces its own entries, and not those of senders that are at their
    /// limits.
    #[inline]
    pub fn get(&self, key: u64) -> &T {
        self.find(key).unwrap_or_else(|| {
            let entries = &self.0[key as usize % BUCKETS].0;
            let lowest = entries
                .iter()
                .min_by_key(|(_, value)| value.word().load(Relaxed));
            let (known, value) = lowest.unwrap_or(&entries[0]);
            known.store(key, Relaxed);
            value.word().store(0, Relaxed);
            value
        })
    }
}
