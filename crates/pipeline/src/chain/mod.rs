//! Applying the [chain rules](sigverify_chain): an intake checks each transaction before it
//! is verified, and a worker charges it afterwards.

mod doubtful_queue;
mod filter;
mod lookups;
mod rate;

use std::sync::Arc;

use sigverify_chain::{Chain, Reason, View};
use sigverify_transaction::{MAX_SIZE, Transaction};

pub(crate) use self::filter::{Admission, ChainFilter};
use self::rate::DoubtfulRate;
use crate::batch::{Batch, Meta};
use crate::counters::Counters;
use crate::time::Nanos;

/// The size that the queues here give the scheduler for every item. It is as much as a
/// new source may queue uncounted, so that eviction compares the numbers of items.
const ITEM_SIZE: u32 = 2 * MAX_SIZE as u32;

/// What became of a transaction that failed a chain rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChainAction {
    /// Its outcome is [`Outcome::Refused`](crate::Outcome::Refused).
    Refused,
    /// It went on only because of [`Intake::set_forward_invalid`](crate::Intake::set_forward_invalid).
    WouldRefuse,
    /// It went on within the doubtful rate.
    Passed,
    /// It went on because the doubt ended while it waited.
    Cleared,
}

impl ChainAction {
    pub(crate) const COUNT: usize = Self::Cleared as usize + 1;
}

/// What the intake found, for a packet that goes on to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChainVerdict {
    Unchecked,
    Good,
    /// Good, and if it verifies, its sender gets most of its token back.
    Paying,
    Doubtful(Reason),
    WouldRefuse(Reason),
}

impl ChainVerdict {
    /// Signing is free, so only a transaction that can pay earns its source any standing.
    pub fn earns_standing(self) -> bool {
        match self {
            Self::Doubtful(reason) | Self::WouldRefuse(reason) => reason == Reason::NoLeaderSlot,
            Self::Unchecked | Self::Good | Self::Paying => true,
        }
    }
}

/// The part that all threads share.
pub(crate) struct ChainRules {
    chain: Arc<Chain>,
    pub doubtful_rate: DoubtfulRate,
}

impl ChainRules {
    pub fn new(chain: Arc<Chain>, intakes: usize) -> Self {
        let doubtful_rate = DoubtfulRate::new(intakes);
        Self {
            chain,
            doubtful_rate,
        }
    }

    /// A thread's first view allocates, so each thread takes one before any packet comes.
    pub fn prepare_thread(&self) {
        drop(self.chain.view(0));
    }

    /// Prepares to charge a batch. Each charge takes an atomic instruction, so without
    /// prefetching its cache misses would come one at a time.
    pub fn charger(&self, batch: &Batch, now: Nanos) -> Charger<'_> {
        for (bytes, meta) in batch.packets.iter() {
            if let Ok(layout) = meta.layout
                && let Some(payer) = layout.view(bytes).signers().first()
            {
                self.chain.prefetch(payer, meta.fingerprint.0);
            }
        }
        Charger {
            view: self.chain.view(now),
            doubtful_rate: &self.doubtful_rate,
        }
    }
}

/// The rules as they stand for one batch.
pub(crate) struct Charger<'a> {
    view: View<'a>,
    doubtful_rate: &'a DoubtfulRate,
}

impl Charger<'_> {
    /// Charges a verified transaction, unless it must be refused after all.
    ///
    /// The transactions of a burst are all checked before the first is charged. So a good
    /// one may have become doubtful, and it can then only use what is left of the rate.
    #[inline]
    pub fn charge(
        &self,
        transaction: Transaction,
        meta: &Meta,
        counters: &Counters,
        now: Nanos,
    ) -> Result<(), Reason> {
        if let ChainVerdict::WouldRefuse(reason) = meta.chain {
            return Err(reason);
        }
        let view = &self.view;
        let needs = view.needs(&transaction.body(), meta.fingerprint.0)?;
        if matches!(meta.chain, ChainVerdict::Good | ChainVerdict::Paying)
            && let Err(reason @ (Reason::OverdrawnPayer | Reason::NonceVariant)) =
                view.check(&needs)
        {
            if !self.doubtful_rate.try_acquire_spare(now) {
                return Err(reason);
            }
            counters.chain(ChainAction::Passed, reason);
        }
        view.charge(&needs);
        Ok(())
    }
}
