//! The middle of the pipeline: from a batch to the destinations' owners.

use std::sync::Arc;
use std::task::Waker;

use crossbeam_queue::ArrayQueue;
use sigverify_base::{Backing, Clock, Nanos};
use sigverify_chain::Reason;
use sigverify_ed25519::{Item, Verifier};

use crate::activity::{Role, ThreadActivity, Verdict};
use crate::batch::{Batch, MAX_ITEMS};
use crate::buffer::recycle;
use crate::charger::Charger;
use crate::copy::Assessment;
use crate::counters::{ChainAction, Count, Counters, Outcome, Stage, Timer, WouldDrop};
use crate::handoff::Job;
use crate::ledger::Ledger;
use crate::packet::Meta;
use crate::pipeline::Pipeline;
use crate::router::Router;

/// Verifies signatures. Tests and benchmarks supply their own.
pub trait Verify {
    /// Sets one verdict for each item.
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]);
}

impl Verify for Verifier {
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]) {
        Verifier::verify(self, items, verdicts);
    }
}

/// Verifies batches from any intake, and passes on what is valid.
///
/// Its thread calls [`Worker::step`], and when that finds nothing to do, [`Worker::park`].
pub struct Worker<V> {
    verifier: V,
    number: usize,
    waker: Waker,
    jobs: Arc<ArrayQueue<Job>>,
    items: Vec<Item<'static>>,
    /// Whether the last step had a batch.
    was_busy: bool,
    router: Router,
    ledger: Ledger,
}

impl<V: Verify> Worker<V> {
    /// Makes the worker with this number, for the thread that has this waker. Among idle
    /// workers, the one with the lowest number is woken first.
    ///
    /// # Panics
    /// If the number is taken, or is beyond the configured workers.
    pub fn new(pipeline: &Pipeline, number: usize, verifier: V, waker: Waker) -> Self {
        let shared = &pipeline.shared;
        shared.parked.add_worker(number, &waker);
        let router = Router::new(shared.snapshot.load_full());
        shared.set_version(number, router.snapshot.version);
        Self {
            verifier,
            number,
            waker,
            jobs: Arc::clone(&pipeline.to_workers.channel),
            items: Vec::with_capacity(MAX_ITEMS),
            was_busy: false,
            router,
            ledger: pipeline.ledger(),
        }
    }

    /// The worker's part of [`Intake::record_activity`](crate::Intake::record_activity).
    pub fn record_activity(&mut self, history_memory: usize) -> Arc<ThreadActivity> {
        let (recorder, hasher) = (&mut self.ledger.recorder, &self.ledger.shared.hasher);
        recorder.start(Role::Worker, hasher, history_memory)
    }

    /// This worker's counters, which any thread may read.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.ledger.counters
    }

    /// The verifier, between batches.
    pub fn verifier(&mut self) -> &mut V {
        &mut self.verifier
    }

    /// Verifies one batch if it can, and says so. Step this thread's outlets afterwards.
    pub fn step(&mut self, clock: &impl Clock) -> bool {
        let shared = &self.ledger.shared;
        shared.parked.unpark(self.number);
        if let Some(snapshot) = shared.snapshot_after(&self.router.snapshot) {
            shared.set_version(self.number, snapshot.version);
            self.router = Router::new(snapshot);
        }
        let job = self.router.is_ready().then(|| self.jobs.pop()).flatten();
        let was_busy = std::mem::replace(&mut self.was_busy, job.is_some());
        let Some(mut job) = job else {
            if was_busy && self.jobs.is_empty() {
                shared.parked.note_run_out(self.number);
            }
            return false;
        };
        job.begin();
        let start = clock.now();
        job.batch.verify_time = self.verify(&mut job.batch, clock, start) - start;
        job.finish();
        let busy = clock.now() - start;
        self.ledger.counters.add(Count::BusyNanos, busy as usize);
        self.router.flush(&self.waker);
        true
    }

    /// Marks the worker as idle until its next step, and says whether its thread may sleep.
    /// Call it last before sleeping. The waker is called when the worker can verify a batch,
    /// and when the last intake has gone.
    pub fn park(&mut self) -> bool {
        let parked = &self.ledger.shared.parked;
        parked.park(self.number);
        let may_sleep = if self.jobs.is_empty() {
            !parked.is_closed()
        } else {
            !self.router.is_ready()
        };
        if !may_sleep {
            parked.unpark(self.number);
        }
        may_sleep
    }

    /// Whether the intakes are gone and their batches are done. Once every worker has been
    /// dropped, the outlets close.
    pub fn is_finished(&self) -> bool {
        self.ledger.shared.parked.is_closed() && self.jobs.is_empty()
    }

    /// Verifies the batch, puts its valid packets in parcels, and
    /// returns the time at which verification ended.
    fn verify(&mut self, batch: &mut Batch, clock: &impl Clock, start: Nanos) -> Nanos {
        let mut items = recycle(std::mem::take(&mut self.items));
        let mut waits = Timer::new(&self.ledger.counters, Stage::Queue, start);
        for (bytes, meta) in batch.packets.iter() {
            waits.add(meta.queued);
            let Ok(layout) = meta.layout else { continue };
            let transaction = layout.view(bytes);
            let message = transaction.message();
            for (public_key, signature) in
                transaction.signers().iter().zip(transaction.signatures())
            {
                items.push(Item {
                    public_key,
                    signature,
                    message,
                });
            }
        }
        drop(waits);
        let verdicts = &mut [false; MAX_ITEMS][..items.len()];
        self.verifier.verify(&items, verdicts);
        let now = clock.now();
        self.ledger
            .counters
            .time(Stage::Verify, start, now, batch.packets.len());
        self.ledger.counters.add(Count::Signatures, items.len());
        self.ledger.counters.add(Count::Batches, 1);
        self.items = recycle(items);

        self.router.prefetch(batch, &self.ledger);
        let chain = self.ledger.shared.chain.as_ref();
        let charger = chain.map(|rules| Charger::new(rules, batch, now));
        let mut verdicts = &*verdicts;
        for (index, (bytes, meta)) in batch.packets.iter().enumerate() {
            let slot = batch.slots[index].take();
            let signatures;
            (signatures, verdicts) = verdicts.split_at(meta.signature_count());
            let valid = meta.layout.is_ok() && signatures.iter().all(|&valid| valid);
            batch.valid.push(valid);
            let (assessment, fault) = self.assess((bytes, meta), valid, charger.as_ref());
            if let Some(fault) = fault {
                batch.observed.invalid(fault.outcome(), index, bytes, meta);
                if !meta.forward_invalid {
                    self.discard(meta, assessment, fault, now);
                    continue;
                }
                fault.count_as_would_drop(&self.ledger.counters);
            }
            self.router
                .push((bytes, meta), slot, assessment, &self.ledger, now);
        }
        now
    }

    /// Reads a valid packet's fee, and charges it to its payer.
    #[inline]
    fn assess(
        &self,
        (bytes, meta): (&[u8], &Meta),
        is_valid: bool,
        charger: Option<&Charger>,
    ) -> (Assessment, Option<Fault>) {
        let invalid = |verdict, fault| (Assessment::invalid(verdict), Some(fault));
        let transaction = match meta.layout {
            Ok(layout) if is_valid => layout.view(bytes),
            Ok(_) => return invalid(Verdict::BadSignature, Fault::BadSignature),
            Err(_) => return invalid(Verdict::Malformed, Fault::Malformed),
        };
        let charge = |charger: &Charger| charger.charge(transaction, meta, &self.ledger.counters);
        let backing = charger.map_or(Ok(Backing::Unchecked), charge);
        let assessment = Assessment {
            verdict: Verdict::Valid,
            fee: match meta.chain.fee {
                Some(fee) => fee.lamports(),
                None => transaction.body().fee().unwrap_or(0),
            },
            backing: backing.unwrap_or(Backing::Unchecked),
        };
        (assessment, backing.err().map(Fault::Chain))
    }

    fn discard(&self, meta: &Meta, assessment: Assessment, fault: Fault, now: Nanos) {
        if let Fault::Chain(reason) = fault {
            // Unlike a forgery, it may pass when it is sent again.
            let repeats = &self.ledger.shared.repeats;
            repeats.erase(meta.repeat_key(), repeats.tick(now));
            self.ledger.counters.chain(ChainAction::Refused, reason);
        }
        let trace = meta.trace.with_verdict(assessment.verdict);
        self.ledger
            .end(&trace, assessment.fee, fault.outcome(), now);
    }
}

impl<V> Drop for Worker<V> {
    fn drop(&mut self) {
        self.ledger.shared.set_version(self.number, u64::MAX);
    }
}

/// Why a worker does not forward a packet.
#[derive(Clone, Copy)]
enum Fault {
    Malformed,
    BadSignature,
    Chain(Reason),
}

impl Fault {
    fn outcome(self) -> Outcome {
        match self {
            Self::Malformed => Outcome::Malformed,
            Self::BadSignature => Outcome::BadSignature,
            Self::Chain(_) => Outcome::Refused,
        }
    }

    fn count_as_would_drop(self, counters: &Counters) {
        match self {
            Self::Malformed => counters.would_drop(WouldDrop::Malformed),
            Self::BadSignature => counters.would_drop(WouldDrop::BadSignature),
            Self::Chain(reason) => counters.chain(ChainAction::WouldRefuse, reason),
        }
    }
}
