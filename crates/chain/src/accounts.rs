//! The payers and nonce accounts that have been looked up.
//!
//! One thread stores look-ups, workers add fees, and intakes read, all without a
//! lock. A race can misjudge one transaction as good or as doubtful, and no more.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use sigverify_host::{on_huge_pages, prefetch};

use crate::{Nanos, SECOND, tick, ticks_since};

/// A bucket is two cache lines of four entries.
const BUCKETS: usize = 1 << 15;

/// Fees that have not left the balance are forgiven once in each such period, which is
/// about as long as a blockhash lasts.
const FEE_PERIOD: Nanos = 64 * SECOND;

/// A payer is read again whenever it is used, so one that was not read for this long is idle.
const IN_USE: Nanos = 600 * SECOND;

/// What a look-up found. The default is an account that does not exist.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Account {
    /// Its balance, or zero if it is not of a kind that may pay fees.
    pub lamports: u64,
    /// What it holds, if it is an initialised nonce account.
    pub nonce: Option<NonceState>,
    /// Whether it exists, and is of a kind that may not pay fees. Such an account can hold
    /// megabytes, which the node loads whole for each look-up.
    pub is_unusable: bool,
}

/// The contents of a nonce account.
#[derive(Clone, Copy, Debug)]
pub struct NonceState {
    /// The key that must sign to advance it.
    pub authority: [u8; 32],
    /// What a transaction must have in place of a blockhash.
    pub value: [u8; 32],
}

#[derive(Default)]
pub(crate) struct Entry {
    /// The keyed hash of its address.
    key: AtomicU64,
    lamports: AtomicU64,
    /// The fees of verified transactions that the balance does not show yet.
    pending_fees: AtomicU64,
    /// A part of its nonce's keyed hash, or zero.
    nonce: AtomicU16,
    /// Whether it has paid for a verified transaction.
    has_paid: AtomicBool,
    read_at: AtomicU32,
}

impl Entry {
    #[inline]
    pub(crate) fn lamports(&self) -> u64 {
        self.lamports.load(Relaxed)
    }

    #[inline]
    pub(crate) fn pending_fees(&self) -> u64 {
        self.pending_fees.load(Relaxed)
    }

    #[inline]
    pub(crate) fn add_fee(&self, fee: u64) {
        let add = |fees: u64| Some(fees.saturating_add(fee));
        let _ = self.pending_fees.fetch_update(Relaxed, Relaxed, add);
        self.has_paid.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn holds(&self, nonce: u64) -> bool {
        self.nonce.load(Relaxed) == nonce_tag(nonce)
    }

    #[inline]
    pub(crate) fn is_older_than(&self, age: Nanos, now: Nanos) -> bool {
        ticks_since(self.read_at.load(Relaxed), now) > tick(age) as i32
    }

    /// The entry with the least is replaced first. Anyone can name a funded account, but
    /// only its owner can sign for it, so a flood displaces no payer that is in use.
    fn worth(&self, now: Nanos) -> (bool, bool, i32) {
        let age = ticks_since(self.read_at.load(Relaxed), now);
        let is_in_use = self.has_paid.load(Relaxed) && !self.is_older_than(IN_USE, now);
        (self.lamports() > 0, is_in_use, -age)
    }
}

fn nonce_tag(nonce: u64) -> u16 {
    (nonce as u16).max(1)
}

#[derive(Default)]
#[repr(align(128))]
struct Bucket([Entry; 4]);

pub(crate) struct AccountTable(Box<[Bucket]>);

impl AccountTable {
    pub(crate) const MEMORY: usize = BUCKETS * size_of::<Bucket>();

    pub(crate) fn new() -> Self {
        Self(on_huge_pages(BUCKETS, Bucket::default))
    }

    #[inline]
    fn bucket(&self, key: u64) -> &[Entry; 4] {
        &self.0[key as usize % BUCKETS].0
    }

    #[inline]
    pub(crate) fn prefetch(&self, key: u64) {
        prefetch(self.bucket(key));
    }

    #[inline]
    pub(crate) fn get(&self, key: u64) -> Option<&Entry> {
        (self.bucket(key).iter()).find(|entry| entry.key.load(Relaxed) == key)
    }

    pub(crate) fn set(&self, key: u64, lamports: u64, nonce: Option<u64>, now: Nanos) {
        let Some(entry) = self.get(key).or_else(|| self.evict(key, lamports, now)) else {
            return;
        };
        let period = |ticks| ticks / tick(FEE_PERIOD);
        let settled = match period(entry.read_at.swap(tick(now), Relaxed)) == period(tick(now)) {
            // What has left the balance must not count twice.
            true => entry.lamports().saturating_sub(lamports),
            false => u64::MAX,
        };
        let settle = |fees: u64| Some(fees.saturating_sub(settled));
        let _ = entry.pending_fees.fetch_update(Relaxed, Relaxed, settle);
        entry.lamports.store(lamports, Relaxed);
        entry.nonce.store(nonce.map_or(0, nonce_tag), Relaxed);
        entry.key.store(key, Relaxed);
    }

    /// Empties an entry, unless that would give a funded account's place to an unfunded one.
    fn evict(&self, key: u64, lamports: u64, now: Nanos) -> Option<&Entry> {
        let least = (self.bucket(key).iter()).min_by_key(|entry| entry.worth(now));
        let entry = least.filter(|entry| lamports > 0 || entry.lamports() == 0)?;
        entry.key.store(0, Relaxed);
        entry.pending_fees.store(0, Relaxed);
        entry.has_paid.store(false, Relaxed);
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flood_of_lookups_displaces_a_payer_that_is_in_use() {
        let (table, key) = (AccountTable::new(), |n: u64| n * BUCKETS as u64);
        table.set(key(1), 100, None, 0);
        table.get(key(1)).unwrap().add_fee(10);
        table.set(key(1), 90, None, 0);
        table.set(key(2), 100, None, 0);
        (3..100).for_each(|n| table.set(key(n), 0, None, SECOND));
        assert!(table.get(key(2)).is_some() && table.get(key(99)).is_some());
        (100..200).for_each(|n| table.set(key(n), 100, None, n * SECOND));
        assert!(table.get(key(1)).is_some() && table.get(key(199)).is_some());
    }

    #[test]
    fn fees_stop_counting_when_the_balance_shows_them_or_the_period_ends() {
        let table = AccountTable::new();
        table.set(7, 1000, None, 0);
        let entry = table.get(7).unwrap();
        entry.add_fee(500);
        for (lamports, now, pending) in [(1000, 1, 500), (800, 2, 300), (900, 3, 300), (900, 65, 0)]
        {
            table.set(7, lamports, None, now * SECOND);
            assert_eq!(entry.pending_fees(), pending);
        }
    }
}
