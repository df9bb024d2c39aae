//! Counting what is in flight, across threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, OnceLock};

/// The bytes take the low bits of one word and the count takes the rest, so that one atomic
/// instruction changes both.
const COUNT_SHIFT: u32 = 40;

/// A number of things and their bytes, which any thread may change. Clones share it.
///
/// A QUIC connection has an account of its transactions that are still in the pipeline. The
/// account outlives the connection for as long as any of them does.
#[derive(Clone, Debug, Default)]
pub struct Account(Arc<Balance>);

#[derive(Debug, Default)]
struct Balance {
    word: AtomicU64,
    /// The account of this one's class. It includes this account's bytes, and counts this account
    /// as one thing while it is not empty.
    class: OnceLock<Account>,
}

impl Account {
    /// The count and the bytes.
    #[inline]
    pub fn get(&self) -> (u32, usize) {
        let word = self.0.word.load(Acquire);
        let bytes = word % (1 << COUNT_SHIFT);
        ((word >> COUNT_SHIFT) as u32, bytes as usize)
    }

    /// Counts in one thing of this size. An account stays in the `class` that it is first given.
    #[inline]
    pub fn take_slot(&self, class: &Self, bytes: usize) -> Slot {
        let was_empty = self.0.word.fetch_add(join(true, bytes), AcqRel) == 0;
        let class = self.0.class.get_or_init(|| class.clone());
        class.0.word.fetch_add(join(was_empty, bytes), AcqRel);
        let account = self.clone();
        Slot { account, bytes }
    }
}

fn join(count: bool, bytes: usize) -> u64 {
    u64::from(count) << COUNT_SHIFT | bytes as u64
}

/// An acknowledged transaction's place in its connection's window and its class's budget.
/// Dropping it gives both back, so no way out of the pipeline can forget to.
pub struct Slot {
    account: Account,
    /// The transaction's size, or zero once the slot is [forgotten](Self::forget).
    bytes: usize,
}

impl Slot {
    /// The same place, for another copy of the transaction. All but one of the duplicates must be
    /// [forgotten](Self::forget), or the place would be given back twice.
    pub fn duplicate(&self) -> Self {
        let (account, bytes) = (self.account.clone(), self.bytes);
        Self { account, bytes }
    }

    /// Drops the slot without giving the place back.
    pub fn forget(mut self) {
        self.bytes = 0;
    }
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        let (balance, amount) = (&self.account.0, join(true, self.bytes));
        if let Some(class) = balance.class.get().filter(|_| self.bytes > 0) {
            let was_last = balance.word.fetch_sub(amount, AcqRel) == amount;
            class.0.word.fetch_sub(join(was_last, self.bytes), AcqRel);
        }
    }
}
