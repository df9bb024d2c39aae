//! An intake's decision on each transaction, before it is verified.

mod records;

use std::sync::Arc;

use sigverify_base::{Nanos, Rate, Source};
use sigverify_chain::{Chain, Reason, Rule, Sample};
use sigverify_transaction::Transaction;

use self::records::{Judgement, Owner, Records};
use crate::batch::Batch;
use crate::counters::{Counters, Of};
use crate::doubtful_rate::Claim;
use crate::outcome::ChainAction;
use crate::packet::{ChainVerdict, Grounds, Meta};
use crate::shared::Shared;

/// An unstaked sender with this much standing has records of its own. If one good transaction were
/// enough, each address of a flood could buy a clean record with one.
const OWN_RECORD_POINTS: u8 = 16;

pub(crate) struct ChainFilter {
    shared: Arc<Shared>,
    chain: Arc<Chain>,
    records: Records,
}

impl ChainFilter {
    pub(crate) const MEMORY: usize = size_of::<Self>() + Records::MEMORY;

    pub(crate) fn new(shared: &Arc<Shared>) -> Option<Self> {
        Some(Self {
            chain: shared.chain.clone()?,
            shared: Arc::clone(shared),
            records: Records::new(shared.hasher.hash(b"sampling")),
        })
    }

    /// Whether the chain rules can tell which transactions will pay. On a node that serves no
    /// blockhashes they cannot, since a rich payer's expired transactions would pass for good.
    pub(crate) fn knows_who_pays(&self, now: Nanos) -> bool {
        !self.chain.view(now).is_minimal()
    }

    /// Applies the chain rules to an unverified transaction. Returns the grounds on which it goes
    /// on to a worker, or the reason to refuse it.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        transaction: Transaction,
        meta: &Meta,
        rate: Option<Rate>,
        counters: &Counters,
    ) -> Result<ChainVerdict, Reason> {
        let (source, now) = (meta.source, meta.arrived);
        let view = self.chain.view(now);
        let passes = |grounds, sample| ChainVerdict {
            grounds,
            is_paying: !view.is_minimal() && !meta.forward_invalid,
            sample,
            fee: None,
        };
        let needs = view.needs(&transaction.body(), meta.fingerprint.0)?;
        let reason = match view.check(&needs) {
            Ok(()) if view.is_on(Rule::Payer) => {
                let fee = view.fee(&needs);
                return Ok(ChainVerdict {
                    fee,
                    ..passes(Grounds::Good, None)
                });
            }
            Ok(()) => return Ok(passes(Grounds::Unknown, None)),
            Err(reason) if reason.is_certain() => return Err(reason),
            Err(reason) => reason,
        };
        // The queue will drop a repeat, so a repeat needs no token of the doubtful rate, and cannot
        // serve as a sample.
        let repeats = &self.shared.repeats;
        if repeats.contains(meta.repeat_key(), repeats.tick(now)) {
            return Ok(Grounds::Unknown.into());
        }

        let doubt = view.doubt(&needs, reason);
        let owner = self.owner(source, now);
        let judge = |doubt| self.records.judge(owner, doubt, now);
        let Judgement {
            is_suspect,
            is_sample,
        } = doubt.map(judge).unwrap_or_default();
        let sample = doubt.filter(|_| is_sample);
        // Every doubt counts against the sender, even one that is cleared below, so that a flooder
        // is already a heavy sender when its record turns bad.
        let (doubtful, funded_payer) = (&self.shared.doubtful_rate, || {
            doubt.and_then(|_| view.funded_payer(&needs))
        });
        let claim = doubtful.claim(rate, source, is_sample, funded_payer, now);
        if doubt.is_some() && !is_suspect && !view.lacks_leader_slot() {
            counters.add(Of::Chain(ChainAction::Cleared, reason), 1);
            return Ok(passes(Grounds::Unknown, sample));
        }

        if doubtful.try_acquire(rate, claim, now) {
            counters.add(Of::Chain(ChainAction::Passed, reason), 1);
            let sample = sample.filter(|_| claim == Claim::SAMPLE);
            return Ok(ChainVerdict {
                sample,
                ..Grounds::Rate(reason).into()
            });
        }
        // A refusal costs a point of standing, so that a flooder who mixes in good transactions
        // never earns a clean record of its own.
        if is_suspect && owner.is_none() {
            self.shared.established.record(source.key, -1, 0, now);
        }
        Err(reason)
    }

    #[inline]
    fn owner(&self, source: Source, now: Nanos) -> Owner {
        let has_own = source.is_staked()
            || self.shared.established.points(source.key, now) >= OWN_RECORD_POINTS;
        has_own.then_some(source.key)
    }

    /// Starts to follow the samples of a finished batch. A forgery is no evidence about anyone,
    /// since it can name any payer and, over UDP, any address.
    pub(crate) fn follow_samples(&mut self, batch: &Batch, now: Nanos) {
        for ((bytes, meta), &valid) in batch.packets.iter().zip(&batch.valid) {
            if let (Some(doubt), true, Ok(layout)) = (meta.chain.sample, valid, meta.layout) {
                let (view, body) = (self.chain.view(now), layout.view(bytes).body());
                let owner = self.owner(meta.source, now);
                self.records
                    .follow(owner, meta.source.key, doubt, now, |is_patient| {
                        let needs = view.needs(&body, meta.fingerprint.0).ok()?;
                        // Stake already bounds what a staked sender may send, so its samples can
                        // afford to wait for a slow node.
                        let is_patient = is_patient || meta.source.is_staked();
                        Sample::begin(&view, (&body, needs), doubt, meta.arrived, is_patient)
                    });
            }
        }
    }

    pub(crate) fn settle_samples(&mut self, now: Nanos) {
        if self.records.is_due(now) {
            // A good sample earns its sender standing. A relayer may send nothing but fresh
            // blockhashes and first-time payers, and could earn a record of its own in no other
            // way.
            let earn = |key| _ = self.shared.established.record(key, 1, u8::MAX, now);
            self.records.settle(&self.chain.view(now), now, earn);
        }
    }
}
