//! A worker's part of the chain rules, which needs verified signatures.

use sigverify_base::{Backing, Nanos, Rate};
use sigverify_chain::{Reason, View};
use sigverify_transaction::Transaction;

use crate::batch::Batch;
use crate::counters::{Counters, Of};
use crate::doubtful_rate::DoubtfulRate;
use crate::outcome::ChainAction;
use crate::packet::{Grounds, Meta};
use crate::shared::Shared;

/// The rules as they stand for one batch.
pub(crate) struct Charger<'a> {
    view: View<'a>,
    doubtful: &'a DoubtfulRate,
    rate: Option<Rate>,
    now: Nanos,
}

impl<'a> Charger<'a> {
    /// Prefetches the batch's payers, or returns `None` if there are no chain rules. Each charge
    /// takes an atomic instruction, so without prefetching, the batch's cache misses would come one
    /// at a time.
    pub(crate) fn new(
        shared: &'a Shared,
        rate: Option<Rate>,
        batch: &Batch,
        now: Nanos,
    ) -> Option<Self> {
        let chain = shared.chain.as_ref()?;
        for (_, meta) in batch.packets.iter() {
            if let Some(fee) = meta.chain.fee {
                chain.prefetch(fee, meta.fingerprint.0);
            }
        }
        Some(Self {
            view: chain.view(now),
            doubtful: &shared.doubtful_rate,
            rate,
            now,
        })
    }

    /// Charges a verified transaction and asks for its accounts, unless it must be refused.
    ///
    /// An intake checks all the transactions of a burst before a worker charges the first. So a
    /// transaction that passed that check may be overdrawn or outranked by now, and it then needs a
    /// token of the doubtful rate after all.
    #[inline]
    pub(crate) fn charge(
        &self,
        transaction: Transaction,
        meta: &Meta,
        counters: &Counters,
    ) -> Result<Backing, Reason> {
        if let Some(fee) = meta.chain.fee
            && let Some(backing) = self.view.try_charge(fee, meta.fingerprint.0)
        {
            return Ok(backing);
        }
        if let Grounds::WouldRefuse(reason) = meta.chain.grounds {
            return Err(reason);
        }
        let (view, body) = (&self.view, transaction.body());
        let needs = view.needs(&body, meta.fingerprint.0)?;
        let reason = view.check(&needs).err();
        // A sample asks for its own accounts, and no account can clear an unknown blockhash.
        if meta.chain.sample.is_none() && reason != Some(Reason::UnknownBlockhash) {
            view.request_lookups(&body, &needs, reason);
        }
        if let Some(reason @ (Reason::OverdrawnPayer | Reason::NonceVariant)) = reason
            && matches!(meta.chain.grounds, Grounds::Good | Grounds::Unknown)
            && view.doubt(&needs, reason).is_none()
        {
            let claim = self
                .doubtful
                .claim(self.rate, meta.source, false, || None, self.now);
            if !self.doubtful.try_acquire(self.rate, claim, self.now) {
                return Err(reason);
            }
            counters.add(Of::Chain(ChainAction::Passed, reason), 1);
        }
        Ok(view.charge(&needs))
    }
}
