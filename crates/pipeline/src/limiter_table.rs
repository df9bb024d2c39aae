//! The rate limiter of each source, which all intakes share without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sigverify_base::RateLimiter;

/// A bucket is one cache line of four limiters.
const BUCKETS: usize = 8192;

#[derive(Default)]
#[repr(align(64))]
struct Bucket([(AtomicU64, RateLimiter); 4]);

pub(crate) struct LimiterTable {
    buckets: Box<[Bucket]>,
}

impl LimiterTable {
    pub(crate) const MEMORY: usize = BUCKETS * size_of::<Bucket>();

    pub(crate) fn new() -> Self {
        Self {
            buckets: (0..BUCKETS).map(|_| Bucket::default()).collect(),
        }
    }

    /// A new key replaces the limiter that will be full soonest. So a flood of
    /// new sources displaces its own entries, and not those of sources that are
    /// at their limits, and nobody is limited for another's traffic.
    pub(crate) fn get(&self, key: u64) -> &RateLimiter {
        let slots = &self.buckets[key as usize % BUCKETS].0;
        if let Some((_, limiter)) = slots.iter().find(|(own, _)| own.load(Relaxed) == key) {
            return limiter;
        }
        let fullest = slots.iter().min_by_key(|(_, limiter)| limiter.full_at());
        let (own, limiter) = fullest.unwrap_or(&slots[0]);
        own.store(key, Relaxed);
        limiter.reset();
        limiter
    }
}
