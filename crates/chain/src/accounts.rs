//! The payers and nonce accounts that have been looked up.
//!
//! One thread stores look-ups, workers add fees, and intakes read, all without a lock. At worst, a
//! race misjudges one transaction as good or as doubtful.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use sigverify_host::{on_huge_pages, prefetch};

use crate::{Nanos, SECOND, tag, tick, ticks_since};

/// A bucket is two cache lines of four entries.
const BUCKETS: usize = 1 << 15;

/// Fees that have not left the balance are forgiven once in each such period, which is
/// about as long as a blockhash lasts.
const FEE_PERIOD: Nanos = 64 * SECOND;

/// A payer that is in use is looked up again every few seconds, so one that has not been read for
/// this long is idle.
const IN_USE: Nanos = 600 * SECOND;

/// An account whose kind may not pay fees is assumed to stay so for this long, and is not looked up
/// again meanwhile.
const UNUSABLE_FOR: Nanos = 600 * SECOND;

/// A look-up counts against an account only if the state that it shows is at most this old. A
/// healthy node's answers are about half as old.
const FRESH: Nanos = 3 * SECOND;

const HAS_PAID: u8 = 1;
const IS_UNUSABLE: u8 = 2;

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
    /// A part of the keyed hash of the account's address.
    key: AtomicU32,
    /// A part of the keyed hash of the account's nonce, or zero if it is no nonce account.
    nonce: AtomicU16,
    flags: AtomicU8,
    /// How many ticks the node was behind when the account was read. `u8::MAX` means that many or
    /// more.
    lag: AtomicU8,
    lamports: AtomicU64,
    /// The fees of verified transactions that the balance does not show yet.
    pending_fees: AtomicU64,
    read_at: AtomicU32,
    /// When the account was first read, or last found with more lamports or another nonce.
    changed_at: AtomicU32,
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
        if !self.has(HAS_PAID) {
            self.flags.fetch_or(HAS_PAID, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn holds(&self, nonce: u64) -> bool {
        self.nonce.load(Relaxed) == nonce_tag(nonce)
    }

    #[inline]
    pub(crate) fn is_older_than(&self, age: Nanos, now: Nanos) -> bool {
        ticks_since(self.read_at.load(Relaxed), now) > tick(age) as i32
    }

    pub(crate) fn is_nonce_account(&self) -> bool {
        self.nonce.load(Relaxed) != 0
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    #[inline]
    pub(crate) fn is_unusable(&self, now: Nanos) -> bool {
        self.has(IS_UNUSABLE) && !self.is_older_than(UNUSABLE_FOR, now)
    }

    /// The tick at which the chain had the state in this entry, or `None` if the node was too far
    /// behind to tell.
    fn as_of(&self) -> Option<u32> {
        let lag = self.lag.load(Relaxed);
        (lag < u8::MAX).then(|| self.read_at.load(Relaxed).wrapping_sub(lag.into()))
    }

    /// Whether the entry shows the chain as it was at `time` or later.
    pub(crate) fn is_as_new_as(&self, time: Nanos) -> bool {
        self.as_of()
            .is_some_and(|as_of| ticks_since(as_of, time) <= 0)
    }

    pub(crate) fn has_changed_after(&self, time: Nanos) -> bool {
        ticks_since(self.changed_at.load(Relaxed), time) < 0
    }

    /// Whether the entry is recent enough to prove that the account lacks funds or a nonce. A payer
    /// is often funded just before its first use, so the node must have caught up with the time at
    /// which we first saw the account in this state.
    pub(crate) fn is_confirmed(&self, now: Nanos) -> bool {
        let is_after_change =
            |as_of: u32| as_of.wrapping_sub(self.changed_at.load(Relaxed)) as i32 >= 0;
        let is_fresh = self.is_as_new_as(now.saturating_sub(FRESH));
        is_fresh && self.as_of().is_some_and(is_after_change)
    }

    /// Whether the account exists on the chain. Unlike a new key, such an account costs lamports.
    fn exists(&self) -> bool {
        self.lamports() > 0 || self.has(IS_UNUSABLE)
    }

    /// A full bucket's entry with the least worth is replaced first. Anyone can name a funded
    /// account, but only its owner can sign for it, so a flood displaces no payer that is in use.
    fn worth(&self, now: Nanos) -> (bool, bool, i32) {
        let age = ticks_since(self.read_at.load(Relaxed), now);
        let is_in_use = self.has(HAS_PAID) && !self.is_older_than(IN_USE, now);
        (self.exists(), is_in_use, -age)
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
        let mut entries = self.bucket(key).iter();
        entries.find(|entry| entry.key.load(Relaxed) == tag(key))
    }

    /// `nonce` is the keyed hash of the account's nonce, and `lag` how far the node was behind.
    pub(crate) fn set(
        &self,
        key: u64,
        account: &Account,
        nonce: Option<u64>,
        now: Nanos,
        lag: Nanos,
    ) {
        let (lamports, nonce) = (account.lamports, nonce.map_or(0, nonce_tag));
        let known = self.get(key);
        let Some(entry) = known.or_else(|| self.evict(key, account, now)) else {
            return;
        };
        if known.is_none() || lamports > entry.lamports() || nonce != entry.nonce.load(Relaxed) {
            entry.changed_at.store(tick(now), Relaxed);
        }
        let period = |ticks| ticks / tick(FEE_PERIOD);
        let settled = if period(entry.read_at.load(Relaxed)) == period(tick(now)) {
            // Fees that have left the balance are no longer pending, or they would count twice.
            entry.lamports().saturating_sub(lamports)
        } else {
            u64::MAX
        };
        let settle = |fees: u64| Some(fees.saturating_sub(settled));
        let _ = entry.pending_fees.fetch_update(Relaxed, Relaxed, settle);
        let has_paid = entry.flags.load(Relaxed) & HAS_PAID;
        let is_unusable = if account.is_unusable { IS_UNUSABLE } else { 0 };
        entry.flags.store(has_paid | is_unusable, Relaxed);
        entry.lamports.store(lamports, Relaxed);
        entry.nonce.store(nonce, Relaxed);
        entry
            .lag
            .store(tick(lag).try_into().unwrap_or(u8::MAX), Relaxed);
        entry.read_at.store(tick(now), Relaxed);
        entry.key.store(tag(key), Relaxed);
    }

    /// Empties an entry, unless that would give an existing account's place to a missing one.
    fn evict(&self, key: u64, account: &Account, now: Nanos) -> Option<&Entry> {
        let exists = account.lamports > 0 || account.is_unusable;
        let entries = self.bucket(key).iter();
        let least = entries.min_by_key(|entry| entry.worth(now));
        let entry = least.filter(|entry| exists || !entry.exists())?;
        entry.key.store(0, Relaxed);
        entry.pending_fees.store(0, Relaxed);
        entry.flags.store(0, Relaxed);
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl AccountTable {
        fn fund(&self, key: u64, lamports: u64, now: Nanos) {
            let account = Account {
                lamports,
                ..Account::default()
            };
            self.set(key, &account, None, now, 0);
        }
    }

    #[test]
    fn no_flood_of_lookups_displaces_a_payer_that_is_in_use() {
        let (table, key) = (AccountTable::new(), |n: u64| n << 32);
        table.fund(key(1), 100, 0);
        table.get(key(1)).unwrap().add_fee(10);
        table.fund(key(1), 90, 0);
        table.fund(key(2), 100, 0);
        (3..100).for_each(|n| table.fund(key(n), 0, SECOND));
        assert!(table.get(key(2)).is_some() && table.get(key(99)).is_some());
        (100..200).for_each(|n| table.fund(key(n), 100, n * SECOND));
        assert!(table.get(key(1)).is_some() && table.get(key(199)).is_some());
    }

    #[test]
    fn fees_stop_counting_when_the_balance_shows_them_or_the_period_ends() {
        let table = AccountTable::new();
        table.fund(7, 1000, 0);
        let entry = table.get(7).unwrap();
        entry.add_fee(500);
        for (lamports, now, pending) in [(1000, 1, 500), (800, 2, 300), (900, 3, 300), (900, 65, 0)]
        {
            table.fund(7, lamports, now * SECOND);
            assert_eq!(entry.pending_fees(), pending);
        }
    }
}
