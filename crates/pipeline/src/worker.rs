//! The middle of the pipeline: from a batch to the destinations' owners.

use std::sync::Arc;
use std::task::Waker;

use crossbeam_queue::ArrayQueue;
use sigverify_base::{Backing, Clock, Nanos};
use sigverify_ed25519::{Item, Stats, Verifier};

use crate::activity::{Ledger, Role, Verdict};
use crate::batch::{Batch, MAX_ITEMS};
use crate::buffer::recycle;
use crate::charger::Charger;
use crate::counters::{Count, Of, Stage, Timer};
use crate::handoff::Job;
use crate::intake::Intake;
use crate::outcome::{Cause, ChainAction};
use crate::packet::Meta;
use crate::pipeline::Pipeline;
use crate::router::{Assessment, Router};
use crate::shared::Shared;

/// Verifies signatures. Tests and benchmarks supply their own.
pub trait Verify {
    /// Sets one verdict for each item.
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]);

    /// The verifier's counters so far.
    fn stats(&self) -> Stats {
        Stats::default()
    }
}

impl Verify for Verifier {
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]) {
        Verifier::verify(self, items, verdicts);
    }

    fn stats(&self) -> Stats {
        Verifier::stats(self)
    }
}

/// Verifies batches from any intake, and passes on what is valid.
///
/// Its thread calls [`Worker::step`], and before it sleeps, [`Worker::park`]. A helper is never
/// woken, and its thread calls only [`Worker::help`].
pub struct Worker<V> {
    verifier: V,
    number: usize,
    waker: Waker,
    jobs: Arc<ArrayQueue<Job>>,
    items: Vec<Item<'static>>,
    /// Whether the last step had a batch.
    was_busy: bool,
    router: Router,
    shared: Arc<Shared>,
    ledger: Arc<Ledger>,
}

impl<V: Verify> Worker<V> {
    /// Makes the worker with this number, for the thread that has this waker. Among idle
    /// workers, the one with the lowest number is woken first. Helpers' numbers come after theirs.
    ///
    /// # Panics
    /// If the number is taken, or is beyond the configured workers and helpers.
    pub fn new(pipeline: &Pipeline, number: usize, verifier: V, waker: Waker) -> Self {
        let Pipeline { config, shared, .. } = pipeline;
        if number < config.workers {
            shared.parked.add_worker(number, &waker);
        }
        let router = Router::new(shared.snapshot.load_full());
        shared.set_version(number, router.snapshot.version);
        let history_memory = config.signature_memory / 16 / config.verifiers();
        let worker = Self {
            verifier,
            number,
            waker,
            jobs: Arc::clone(&pipeline.to_workers.channel),
            items: Vec::with_capacity(MAX_ITEMS),
            was_busy: false,
            router,
            shared: Arc::clone(shared),
            ledger: shared.ledger(Role::Worker, history_memory),
        };
        worker.publish_stats();
        worker
    }

    /// The worker's counters and history, which any thread may read.
    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Verifies one batch if it can, and returns whether it did. Step this thread's outlets
    /// afterwards.
    pub fn step(&mut self, clock: &impl Clock) -> bool {
        self.shared.parked.unpark(self.number);
        self.follow_policy();
        if self.take_batch(clock) {
            self.was_busy = true;
        } else {
            self.note_idle();
        }
        self.was_busy
    }

    /// Verifies the small batch that this thread's intake has just dispatched, if there is one.
    /// At a leader's ordinary rates, that spares each transaction a switch between threads.
    pub fn help(&mut self, intake: &mut Intake, clock: &impl Clock) {
        self.follow_policy();
        if intake.take_request_for_help() && !self.take_batch(clock) {
            self.shared.parked.wake_one(&self.waker);
        }
    }

    fn follow_policy(&mut self) {
        if let Some(snapshot) = self.shared.snapshot_after(self.router.snapshot.version) {
            self.shared.set_version(self.number, snapshot.version);
            self.router = Router::new(snapshot);
        }
    }

    fn note_idle(&mut self) {
        if std::mem::take(&mut self.was_busy) && self.jobs.is_empty() {
            self.shared.parked.note_run_out(self.number);
        }
    }

    fn take_batch(&mut self, clock: &impl Clock) -> bool {
        let Some(mut job) = self.router.is_ready().then(|| self.jobs.pop()).flatten() else {
            return false;
        };
        job.begin();
        let start = clock.now();
        job.batch.verify_time = self.verify(&mut job.batch, clock, start) - start;
        job.finish();
        self.ledger.counters.add(Of::BusyNanos, clock.now() - start);
        self.router.flush(&self.waker);
        self.publish_stats();
        true
    }

    fn publish_stats(&self) {
        let (stats, counters) = (self.verifier.stats(), &self.ledger.counters);
        counters.set(Count::LanesRun, stats.lanes_run);
        counters.set(Count::LanesUsed, stats.lanes_used);
        counters.set(Count::Hits, stats.hits);
        counters.set(Count::Misses, stats.misses);
        counters.set(Count::TablesBuilt, stats.tables_built);
        counters.set(Count::Evictions, stats.evictions);
    }

    /// Marks the worker as idle until its next step, and says whether its thread may sleep.
    /// Call it last before sleeping. The waker is called when the worker can verify a batch,
    /// and when the last intake has gone.
    pub fn park(&mut self) -> bool {
        let parked = &self.shared.parked;
        parked.park(self.number);
        let may_sleep = if self.jobs.is_empty() {
            !parked.is_closed()
        } else {
            !self.router.is_ready()
        };
        if may_sleep {
            self.note_idle();
        } else {
            parked.unpark(self.number);
        }
        may_sleep
    }

    /// Whether the intakes are gone and their batches are done. Once every worker has been
    /// dropped, the outlets close.
    pub fn is_finished(&self) -> bool {
        self.shared.parked.is_closed() && self.jobs.is_empty()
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
        let (shared, ledger) = (&*self.shared, &*self.ledger);
        ledger
            .counters
            .time(Stage::Verify, start, now, batch.packets.len());
        ledger.counters.add(Count::Signatures, items.len() as u64);
        ledger.counters.add(Count::Batches, 1);
        self.items = recycle(items);

        self.router.prefetch(batch, shared);
        let charger = Charger::new(shared, self.router.snapshot.doubtful_rate, batch, now);
        let mut verdicts = &*verdicts;
        for ((bytes, meta), slot) in batch.packets.iter().zip(batch.slots.drain(..)) {
            let signatures;
            (signatures, verdicts) = verdicts.split_at(meta.signature_count());
            let is_valid = meta.layout.is_ok() && signatures.iter().all(|&is_valid| is_valid);
            batch.valid.push(is_valid);
            let (assessment, fault) = assess((bytes, meta), is_valid, charger.as_ref(), ledger);
            if let Some(cause) = fault {
                let policy = &self.router.snapshot.policy;
                policy.observe(|| meta.rejection(cause), [bytes]);
                if !meta.forward_invalid {
                    if let Cause::Chain(_) = cause {
                        // Unlike a forgery, a transaction that a chain rule refused may pass when
                        // it is sent again, so its retry must not count as a repeat.
                        shared.repeats.erase(meta.repeat_key(), now);
                    }
                    ledger.reject(&assessment.trace, cause, assessment.fee, now);
                    continue;
                }
                let would_drop = match cause {
                    Cause::Chain(reason) => Of::Chain(ChainAction::WouldRefuse, reason),
                    _ => Of::WouldDrop(cause.outcome()),
                };
                ledger.counters.add(would_drop, 1);
            }
            self.router
                .push((bytes, meta), slot, assessment, (shared, ledger), now);
        }
        now
    }
}

impl<V> Drop for Worker<V> {
    fn drop(&mut self) {
        self.shared.set_version(self.number, u64::MAX);
    }
}

/// Reads a valid packet's fee and charges it to its payer. Also returns any reason to drop the packet.
#[inline]
fn assess(
    (bytes, meta): (&[u8], &Meta),
    is_valid: bool,
    charger: Option<&Charger>,
    ledger: &Ledger,
) -> (Assessment, Option<Cause>) {
    let (mut trace, mut fee) = (meta.trace, 0);
    let result;
    (trace.verdict, result) = match meta.layout.map(|layout| layout.view(bytes)) {
        Err(reason) => (Verdict::Malformed, Err(Cause::Malformed(reason))),
        Ok(_) if !is_valid => (Verdict::BadSignature, Err(Cause::BadSignature)),
        Ok(transaction) => {
            fee = match meta.chain.fee {
                Some(fee) => fee.lamports(),
                None => transaction.body().fee().unwrap_or(0),
            };
            let charge = |charger: &Charger| charger.charge(transaction, meta, &ledger.counters);
            let backing = charger.map_or(Ok(Backing::Unchecked), charge);
            (Verdict::Valid, backing.map_err(Cause::Chain))
        }
    };
    let backing = result.unwrap_or(Backing::Unchecked);
    (
        Assessment {
            trace,
            fee,
            backing,
        },
        result.err(),
    )
}
