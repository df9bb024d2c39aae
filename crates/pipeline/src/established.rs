//! Which sources have lately sent valid transactions.
//!
//! All intakes share this table without a lock. A source earns a point for each
//! valid transaction and loses one for each forgery, and is established while
//! it has any. A forgery never makes an entry, and a new entry replaces only
//! one that has lapsed or has a single point. So no flood displaces a source
//! that has sent two valid transactions. A race can lose one update.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sigverify_base::{Nanos, SECOND, Source};
use sigverify_host::prefetch;

/// A bucket is one cache line of eight entries.
const BUCKETS: usize = 8192;

/// How long an entry lasts after its source's last valid transaction.
const LIFETIME: Nanos = 300 * SECOND;

const MAX_POINTS: u8 = 64;

/// Times are kept in units of about 17 ms.
const TICK_BITS: u32 = 24;

#[derive(Clone, Copy)]
struct Entry {
    /// The top 24 bits of the source's key.
    tag: u32,
    tick: u32,
    points: u8,
}

impl Entry {
    fn new(key: u64, now: Nanos) -> Self {
        Self {
            tag: (key >> 40) as u32,
            tick: (now >> TICK_BITS) as u32,
            points: 0,
        }
    }

    fn load(slot: &AtomicU64) -> Self {
        let bits = slot.load(Relaxed);
        Self {
            tag: (bits >> 40) as u32,
            tick: (bits >> 8) as u32,
            points: bits as u8,
        }
    }

    fn bits(self) -> u64 {
        u64::from(self.tag) << 40 | u64::from(self.tick) << 8 | u64::from(self.points)
    }

    /// The entry's age in ticks, which is negative if another thread read the clock later than this
    /// one.
    fn age(self, now: u32) -> i32 {
        now.wrapping_sub(self.tick) as i32
    }

    fn live_points(self, now: u32) -> u8 {
        let is_live = Nanos::from(self.age(now).unsigned_abs()) <= LIFETIME >> TICK_BITS;
        if is_live { self.points } else { 0 }
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Bucket([AtomicU64; 8]);

pub(crate) struct EstablishedTable {
    buckets: Box<[Bucket]>,
}

impl EstablishedTable {
    pub(crate) const MEMORY: usize = BUCKETS * size_of::<Bucket>();

    pub(crate) fn new() -> Self {
        Self {
            buckets: (0..BUCKETS).map(|_| Bucket::default()).collect(),
        }
    }

    #[inline]
    fn entries(&self, key: u64) -> impl Iterator<Item = (&AtomicU64, Entry)> {
        let slots = self.buckets[key as usize % BUCKETS].0.iter();
        slots.map(|slot| (slot, Entry::load(slot)))
    }

    /// Starts to fetch the source's bucket into the cache.
    #[inline]
    pub(crate) fn prefetch(&self, key: u64) {
        prefetch(&self.buckets[key as usize % BUCKETS]);
    }

    /// The source, marked as established if it is.
    #[inline]
    pub(crate) fn classify(&self, source: Source, now: Nanos) -> Source {
        if source.is_staked() || self.points(source.key, now) > 0 {
            source.established()
        } else {
            source
        }
    }

    #[inline]
    pub(crate) fn points(&self, key: u64, now: Nanos) -> u8 {
        let Entry { tag, tick, .. } = Entry::new(key, now);
        let known = self.entries(key).find(|(_, entry)| entry.tag == tag);
        known.map_or(0, |(_, entry)| entry.live_points(tick))
    }

    /// Adds `points`, which are a source's valid transactions less its forgeries, but raises its
    /// total to no more than `most`. Returns whether the source has just become established.
    pub(crate) fn record(&self, key: u64, points: i32, most: u8, now: Nanos) -> bool {
        let sum =
            |had: u8| (i32::from(had) + points).clamp(0, most.clamp(had, MAX_POINTS).into()) as u8;
        let mut new = Entry::new(key, now);
        let tick = new.tick;
        if let Some((slot, old)) = self.entries(key).find(|(_, entry)| entry.tag == new.tag) {
            let had = old.live_points(tick);
            new.points = sum(had);
            new.tick = if points > 0 { tick } else { old.tick };
            // A steady sender's entry rarely changes, so its cache line stays shared.
            if new.bits() != old.bits() {
                slot.store(new.bits(), Relaxed);
            }
            return had == 0 && new.points > 0;
        }
        new.points = sum(0);
        if new.points == 0 {
            return false;
        }
        let weakest = self
            .entries(key)
            .filter(|(_, entry)| entry.live_points(tick) <= 1)
            .max_by_key(|(_, entry)| (entry.live_points(tick) == 0, entry.age(tick)));
        weakest
            .inspect(|(slot, _)| slot.store(new.bits(), Relaxed))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standing_is_earned_by_valid_transactions_and_lost_by_forgeries_or_silence() {
        let (table, key) = (EstablishedTable::new(), 7 << 50);
        assert!(!table.record(key, -5, u8::MAX, 0) && table.points(key, 0) == 0);
        assert!(table.record(key, 2, u8::MAX, 0) && !table.record(key, -1, u8::MAX, 0));
        assert!(table.points(key, LIFETIME) > 0 && table.points(key, LIFETIME + SECOND) == 0);
        assert!(!table.record(key, -1, u8::MAX, 0) && table.points(key, 0) == 0);
    }

    #[test]
    fn no_flood_washes_out_a_regular_sender_or_keeps_out_a_new_one() {
        let (table, mut random) = (EstablishedTable::new(), fastrand::Rng::with_seed(1));
        let regulars: Vec<_> = (0..1000).map(|_| random.u64(..)).collect();
        assert!(regulars.iter().all(|&key| table.record(key, 2, u8::MAX, 0)));
        for points in [-1, 1, 2] {
            for _ in 0..200_000 {
                table.record(random.u64(..), points, u8::MAX, SECOND);
            }
            assert!(regulars.iter().all(|&key| table.points(key, SECOND) > 0));
            assert!(points == 2 || table.record(random.u64(..), 1, u8::MAX, SECOND));
        }
    }
}
