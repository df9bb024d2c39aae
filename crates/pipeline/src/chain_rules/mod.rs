//! Applying the [chain rules](sigverify_chain): an intake checks each transaction before it
//! is verified, and a worker charges it afterwards.

mod rate;

use std::sync::Arc;

use sigverify_base::Nanos;
use sigverify_chain::{Chain, Reason, View};
use sigverify_transaction::Transaction;

use self::rate::DoubtfulRate;
use crate::batch::Batch;
use crate::counters::{ChainAction, Counters};
use crate::packet::{ChainVerdict, Meta};

/// The part that all threads share.
pub(crate) struct ChainRules {
    pub chain: Arc<Chain>,
    pub doubtful_rate: DoubtfulRate,
}

impl ChainRules {
    pub(crate) fn new(chain: Arc<Chain>, intakes: usize) -> Self {
        let doubtful_rate = DoubtfulRate::new(intakes);
        Self {
            chain,
            doubtful_rate,
        }
    }

    /// A thread's first view allocates, so each thread takes one before any packet comes.
    pub(crate) fn prepare_thread(&self) {
        drop(self.chain.view(0));
    }

    /// Prepares to charge a batch. Each charge takes an atomic instruction, so without
    /// prefetching its cache misses would come one at a time.
    pub(crate) fn charger(&self, batch: &Batch, now: Nanos) -> Charger<'_> {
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
    pub(crate) fn charge(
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
