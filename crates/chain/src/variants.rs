//! The highest priority that has lately been forwarded with each durable nonce.
//!
//! Workers write the table without a lock. A race or a full bucket lets one more variant through.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::{Nanos, tag, tick, ticks_since};

/// A bucket is one cache line of four entries.
const BUCKETS: usize = 1 << 14;

#[derive(Default)]
struct Entry {
    tag: AtomicU32,
    recorded_at: AtomicU32,
    priority: AtomicU64,
}

impl Entry {
    fn age(&self, now: Nanos) -> u32 {
        ticks_since(self.recorded_at.load(Relaxed), now).unsigned_abs()
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Bucket([Entry; 4]);

pub(crate) struct VariantTable(Box<[Bucket]>);

impl VariantTable {
    pub(crate) const MEMORY: usize = BUCKETS * size_of::<Bucket>();

    pub(crate) fn new() -> Self {
        Self((0..BUCKETS).map(|_| Bucket::default()).collect())
    }

    fn bucket(&self, nonce: u64) -> &[Entry; 4] {
        &self.0[nonce as usize % BUCKETS].0
    }

    fn get(&self, nonce: u64) -> Option<&Entry> {
        let mut entries = self.bucket(nonce).iter();
        entries.find(|entry| entry.tag.load(Relaxed) == tag(nonce))
    }

    /// The highest priority that was recorded for the nonce within `lifetime`.
    pub(crate) fn highest(&self, nonce: u64, lifetime: Nanos, now: Nanos) -> Option<u64> {
        let entry = self.get(nonce)?;
        (entry.age(now) <= tick(lifetime)).then(|| entry.priority.load(Relaxed))
    }

    /// Records a nonce's priority, which must be above the [highest](Self::highest) so far.
    pub(crate) fn record(&self, nonce: u64, priority: u64, now: Nanos) {
        let worth = |entry: &&Entry| (entry.tag.load(Relaxed) != 0, !entry.age(now));
        let oldest = || self.bucket(nonce).iter().min_by_key(worth);
        if let Some(entry) = self.get(nonce).or_else(oldest) {
            entry.priority.store(priority, Relaxed);
            entry.recorded_at.store(tick(now), Relaxed);
            entry.tag.store(tag(nonce), Relaxed);
        }
    }
}
