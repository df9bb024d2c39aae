//! The highest fee that has lately been forwarded with each durable nonce.
//!
//! Workers write it without a lock. A race or a full bucket lets one more variant through.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::{Nanos, SECOND, tick, ticks_since};

/// A bucket is one cache line of four entries.
const BUCKETS: usize = 1 << 14;

/// A validator keeps a transaction for the 20 slots before it leads. After that, a
/// sender who tries again must not be held to a fee that never landed.
const LIFETIME: Nanos = 10 * SECOND;

#[derive(Default)]
struct Entry {
    tag: AtomicU32,
    recorded_at: AtomicU32,
    fee: AtomicU64,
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
        (self.bucket(nonce).iter()).find(|entry| entry.tag.load(Relaxed) == tag(nonce))
    }

    /// Whether `fee` is more than any that is recorded for the nonce.
    pub(crate) fn is_highest(&self, nonce: u64, fee: u64, now: Nanos) -> bool {
        (self.get(nonce))
            .is_none_or(|entry| fee > entry.fee.load(Relaxed) || entry.age(now) > tick(LIFETIME))
    }

    pub(crate) fn record(&self, nonce: u64, fee: u64, now: Nanos) {
        let worth = |entry: &&Entry| (entry.tag.load(Relaxed) != 0, !entry.age(now));
        let oldest = || self.bucket(nonce).iter().min_by_key(worth);
        if self.is_highest(nonce, fee, now)
            && let Some(entry) = self.get(nonce).or_else(oldest)
        {
            entry.fee.store(fee, Relaxed);
            entry.recorded_at.store(tick(now), Relaxed);
            entry.tag.store(tag(nonce), Relaxed);
        }
    }
}

fn tag(nonce: u64) -> u32 {
    ((nonce >> 32) as u32).max(1)
}
