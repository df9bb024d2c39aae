//! The table of recent packets, which all threads share without a lock.
//!
//! A packet's fingerprint is a keyed 64-bit hash of all its bytes. The low bits
//! choose a bucket of eight slots, one cache line. A slot holds the top 48 bits
//! *plus* the tick at which the packet was recorded. Subtracting those 48 bits
//! again gives a recent tick for the same packet and noise for any other, so
//! entries expire without being swept, and no value has to mean "empty".

use std::iter::Sum;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sigverify_base::{Nanos, nanos};
use sigverify_host::{on_huge_pages, prefetch};

const TICKS_PER_WINDOW: u64 = 64;

/// An age in ticks at which an entry has long expired. It is half the range of the 16 bits by which
/// ages are compared.
const LONG_AGO: u64 = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fingerprint(pub u64);

/// A set of destinations, as the sum of their random identifiers.
///
/// A packet is a repeat only for the destinations that were given it, so it is recorded within a
/// scope. An intake uses the scope of all the listener's destinations. If there are several, the
/// worker also records the packet for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scope(pub u64);

impl Scope {
    /// No destination.
    pub(crate) const NONE: Self = Self(0);
}

impl Sum for Scope {
    fn sum<I: Iterator<Item = Self>>(scopes: I) -> Self {
        Self(scopes.fold(0, |sum, scope| sum.wrapping_add(scope.0)))
    }
}

impl Fingerprint {
    #[inline]
    pub(crate) fn within(self, scope: Scope) -> Self {
        Self(self.0 ^ scope.0)
    }

    fn entry(self, tick: Tick) -> u64 {
        (self.0 & !0xffff).wrapping_add(tick.0)
    }
}

/// The time in the table's own unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tick(u64);

#[derive(Default)]
#[repr(align(64))]
struct Bucket([AtomicU64; 8]);

pub(crate) struct RepeatTable {
    /// The number of buckets is a power of two, or zero if repeats are let through.
    buckets: Box<[Bucket]>,
    tick_length: Nanos,
}

impl RepeatTable {
    pub(crate) fn new(memory: usize, window: Duration) -> Self {
        let count = Self::memory(memory, window) / size_of::<Bucket>();
        Self {
            buckets: on_huge_pages(count, Bucket::default),
            tick_length: nanos(window).div_ceil(TICKS_PER_WINDOW).max(1),
        }
    }

    /// The bytes that a table of at most `memory` takes.
    pub(crate) fn memory(memory: usize, window: Duration) -> usize {
        match window {
            Duration::ZERO => 0,
            _ => 1 << memory.max(size_of::<Bucket>()).ilog2(),
        }
    }

    pub(crate) fn tick(&self, now: Nanos) -> Tick {
        // The offset makes the zeros of a new table long expired.
        Tick(now / self.tick_length + LONG_AGO)
    }

    #[inline]
    fn slots(&self, packet: Fingerprint) -> &[AtomicU64] {
        let index = packet.0 as usize & self.buckets.len().wrapping_sub(1);
        self.buckets.get(index).map_or(&[], |bucket| &bucket.0)
    }

    /// Starts to fetch the packet's bucket into the cache.
    #[inline]
    pub(crate) fn prefetch(&self, packet: Fingerprint) {
        self.slots(packet).iter().take(1).for_each(prefetch);
    }

    #[inline]
    pub(crate) fn contains(&self, packet: Fingerprint, now: Tick) -> bool {
        let mut slots = self.slots(packet).iter();
        slots.any(|slot| is_live(slot.load(Relaxed), packet.entry(now)))
    }

    /// Records the packet and returns true, or returns false if it is there already. A full bucket
    /// forgets its oldest entry.
    pub(crate) fn record(&self, packet: Fingerprint, now: Tick) -> bool {
        let slots = self.slots(packet);
        if slots.is_empty() {
            return true;
        }
        let entry = packet.entry(now);
        loop {
            let (mut oldest, mut oldest_value, mut oldest_age) = (0, 0, 0);
            for (index, slot) in slots.iter().enumerate() {
                let value = slot.load(Relaxed);
                if is_live(value, entry) {
                    return false;
                }
                let age = shifted_age(value, entry) as u16;
                if age >= oldest_age {
                    (oldest, oldest_value, oldest_age) = (index, value, age);
                }
            }
            // Threads that race with one packet choose the same slot, and the
            // loser finds the winner's entry on its next pass.
            let swap = slots[oldest].compare_exchange(oldest_value, entry, Relaxed, Relaxed);
            if swap.is_ok() {
                return true;
            }
        }
    }

    /// Lets the packet's next copy through.
    pub(crate) fn erase(&self, packet: Fingerprint, now: Nanos) {
        let now = self.tick(now);
        for slot in self.slots(packet) {
            let value = slot.load(Relaxed);
            if is_live(value, packet.entry(now)) {
                // If this fails, another packet has taken the slot, so the entry is gone anyway.
                let _ =
                    slot.compare_exchange(value, value.wrapping_sub(LONG_AGO), Relaxed, Relaxed);
            }
        }
    }
}

/// An entry's age plus one window. The shift keeps the age positive if another thread read the
/// clock later than this one.
fn shifted_age(value: u64, entry: u64) -> u64 {
    entry.wrapping_sub(value).wrapping_add(TICKS_PER_WINDOW)
}

fn is_live(value: u64, entry: u64) -> bool {
    shifted_age(value, entry) <= 2 * TICKS_PER_WINDOW
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use sigverify_base::SECOND;

    fn table(memory: usize) -> RepeatTable {
        RepeatTable::new(memory, Duration::from_secs(2))
    }

    fn random_packets(count: usize) -> Vec<Fingerprint> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..count).map(|_| Fingerprint(random.u64(..))).collect()
    }

    #[test]
    fn no_fingerprint_is_special() {
        for value in [0, 1, LONG_AGO, 1 << 16, u64::MAX] {
            let (table, packet) = (table(4096), Fingerprint(value));
            let now = table.tick(0);
            assert!(table.record(packet, now));
            assert!(!table.record(packet, now));
            table.erase(packet, 0);
            assert!(!table.contains(packet, now));
            assert!(table.record(packet, now));
        }
    }

    #[test]
    fn an_entry_lasts_one_window_and_never_comes_back() {
        let (table, packet) = (table(4096), Fingerprint(7 << 40));
        table.record(packet, table.tick(SECOND));
        assert!(table.contains(packet, table.tick(SECOND / 2)));
        assert!(table.contains(packet, table.tick(3 * SECOND)));
        let expiry = 3 * SECOND + table.tick_length;
        for ticks in 0..200_000 {
            let now = table.tick(expiry + ticks * table.tick_length);
            assert!(!table.contains(packet, now));
        }
    }

    #[test]
    fn a_full_table_forgets_the_oldest_and_drops_nothing_new() {
        let table = table(size_of::<Bucket>());
        let packets = random_packets(50_000);
        for (index, &packet) in packets.iter().enumerate() {
            let now = table.tick(index as u64 * table.tick_length);
            assert!(table.record(packet, now));
            let recent = &packets[index.saturating_sub(7)..index];
            assert!(recent.iter().all(|&packet| table.contains(packet, now)));
        }
    }

    #[test]
    fn a_window_of_zero_remembers_nothing() {
        let table = RepeatTable::new(4096, Duration::ZERO);
        assert!(table.record(Fingerprint(1), table.tick(0)));
        assert!(table.record(Fingerprint(1), table.tick(0)));
    }

    #[test]
    fn racing_threads_record_each_packet_once() {
        let (table, packets) = (table(16 << 20), random_packets(100_000));
        let now = table.tick(0);
        let race = || packets.iter().filter(|&&p| table.record(p, now)).count();
        let recorded: usize = thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(race));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert_eq!(recorded, packets.len());
    }
}
