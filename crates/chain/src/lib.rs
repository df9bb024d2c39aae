//! Whether a Solana transaction can land, from lock-free tables of the chain's state.
//!
//! A feed writes to a [`Chain`], and packet threads read it through a [`View`]. There are
//! no sockets and no clock here. Only a [certain](Reason::is_certain) reason may drop a
//! transaction outright, and none of those rests on a table that threads race for.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod accounts;
mod charged;
mod lookups;
mod reason;
mod rules;
mod sample;
mod snapshot;
mod variants;

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use polymur_hash::PolymurHash;
use sigverify_base::{Nanos, SECOND};

pub use accounts::{Account, NonceState};
pub use lookups::Lookups;
pub use reason::{Doubt, Reason};
pub use rules::{Fee, Needs, View};
pub use sample::{Finding, Sample};
pub use snapshot::{Blockhashes, Rule, Snapshot};

/// The tables keep times in units of about 17 ms, which take two years to wrap in 32 bits.
fn tick(time: Nanos) -> u32 {
    (time >> 24) as u32
}

/// The ticks from `then` to `now`, which are negative if another thread read the clock later than
/// this one.
fn ticks_since(then: u32, now: Nanos) -> i32 {
    tick(now).wrapping_sub(then) as i32
}

/// The part of a keyed hash that a table stores. Zero marks an empty entry.
fn tag(hash: u64) -> u32 {
    ((hash >> 32) as u32).max(1)
}

/// What is known of the chain. Its rules are off until a snapshot is published.
pub struct Chain {
    snapshot: ArcSwap<Snapshot>,
    /// Replaced snapshots that a packet thread still reads. They are kept here so that the feed's
    /// thread frees them, and not the packet thread.
    retired: Mutex<Vec<Arc<Snapshot>>>,
    accounts: accounts::AccountTable,
    charged: charged::ChargedTable,
    variants: variants::VariantTable,
    lookups: Lookups,
    hasher: PolymurHash,
}

impl Chain {
    /// The most bytes that a chain and its feed hold, under any traffic.
    pub const MEMORY: usize = accounts::AccountTable::MEMORY
        + charged::ChargedTable::MEMORY
        + variants::VariantTable::MEMORY
        // This allows for the current snapshot, the next, the feed's history and a few retired
        // snapshots.
        + 8 * Blockhashes::MEMORY;

    /// `secret` keys the tables' hashes, and must be random.
    pub fn new(secret: u128) -> Self {
        Self {
            snapshot: ArcSwap::default(),
            retired: Mutex::default(),
            accounts: accounts::AccountTable::new(),
            charged: charged::ChargedTable::new(),
            variants: variants::VariantTable::new(),
            lookups: Lookups::new(),
            hasher: PolymurHash::new(secret),
        }
    }

    /// The rules as they stand at `now`. This neither waits nor locks, and allocates only the first
    /// time that a thread calls it. Drop the view soon, since it keeps its snapshot in memory.
    #[inline]
    pub fn view(&self, now: Nanos) -> View<'_> {
        View::new(self, now)
    }

    /// Starts to fetch into the cache what [`View::try_charge`] will write for a transaction.
    #[inline]
    pub fn prefetch(&self, fee: Fee, fingerprint: u64) {
        self.accounts.prefetch(fee.payer);
        self.charged.prefetch(fingerprint);
    }

    /// Replaces the snapshot. The default one turns the rules off.
    pub fn publish(&self, snapshot: Snapshot) {
        let mut retired = self.retired.lock().unwrap_or_else(PoisonError::into_inner);
        retired.push(self.snapshot.swap(Arc::new(snapshot)));
        retired.retain(|old| Arc::strong_count(old) > 1);
    }

    /// The accounts that packet threads want looked up.
    pub fn lookups(&self) -> &Lookups {
        &self.lookups
    }

    /// Stores the result of a look-up that was sent at `sent`. Only one thread may call it.
    pub fn set_account(&self, key: &[u8; 32], account: &Account, sent: Nanos) {
        let key = self.hash(key);
        let nonce = account.nonce.as_ref();
        let nonce = nonce.map(|nonce| self.hash_nonce(key, &nonce.value, &nonce.authority));
        let lag = sent.saturating_sub(self.snapshot.load().caught_up.unwrap_or(sent));
        self.accounts.set(key, account, nonce, sent, lag);
    }

    /// A fingerprint for [`View::needs`], for a caller that has none of its own.
    pub fn fingerprint(&self, transaction: &[u8]) -> u64 {
        self.hasher.hash(transaction)
    }

    #[inline]
    fn hash(&self, key: &[u8; 32]) -> u64 {
        self.hasher.hash(key)
    }

    /// The hash includes the nonce's authority, so that a stranger who names the nonce cannot pass
    /// for its owner.
    #[inline]
    fn hash_nonce(&self, account: u64, value: &[u8; 32], authority: &[u8; 32]) -> u64 {
        let value = self.hasher.hash_with_tweak(value, account);
        self.hasher.hash_with_tweak(authority, value)
    }
}
