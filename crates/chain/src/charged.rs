//! The transactions whose fees have been counted, so that one sent again is not counted twice.
//!
//! Senders retry, and anyone can replay what they have seen. Workers write the table without a
//! lock. A newer transaction may take an entry, which lets the older one be counted once more.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sigverify_host::prefetch;

use crate::tag;

/// This is about as many transactions as mainnet lands while a blockhash lasts.
const ENTRIES: usize = 1 << 17;

pub(crate) struct ChargedTable(Box<[AtomicU32]>);

impl ChargedTable {
    pub(crate) const MEMORY: usize = ENTRIES * size_of::<AtomicU32>();

    pub(crate) fn new() -> Self {
        Self((0..ENTRIES).map(|_| AtomicU32::default()).collect())
    }

    #[inline]
    pub(crate) fn prefetch(&self, fingerprint: u64) {
        prefetch(&self.0[fingerprint as usize % ENTRIES]);
    }

    pub(crate) fn contains(&self, fingerprint: u64) -> bool {
        self.0[fingerprint as usize % ENTRIES].load(Relaxed) == tag(fingerprint)
    }

    /// Records a transaction, and returns whether it was new to the table.
    #[inline]
    pub(crate) fn insert(&self, fingerprint: u64) -> bool {
        let entry = &self.0[fingerprint as usize % ENTRIES];
        let is_new = entry.load(Relaxed) != tag(fingerprint);
        entry.store(tag(fingerprint), Relaxed);
        is_new
    }
}
