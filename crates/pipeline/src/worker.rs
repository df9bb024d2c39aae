//! The second half of the pipeline: from a batch to the destinations.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use sigverify_chain::Reason;
use sigverify_ed25519::{Item, Verifier};

use crate::Pipeline;
use crate::activity::{Role, ThreadActivity, Verdict};
use crate::batch::{Batch, MAX_ITEMS, Meta};
use crate::buffer::recycle;
use crate::chain::ChainAction;
use crate::counters::{Count, Counters, Outcome, Stage, Timer, WouldDrop};
use crate::credit::Departure;
use crate::destination::Route;
use crate::egress::Egress;
use crate::handoff::Job;
use crate::parking::ParkedWorkers;
use crate::shared::Shared;
use crate::time::{Clock, Nanos};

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

/// Verifies batches from any intake, and forwards what is valid.
pub struct Worker<V> {
    verifier: V,
    jobs: Receiver<Job>,
    /// The job that [`Worker::wait`] received, which the next step takes.
    next_job: Option<Job>,
    parked: Arc<ParkedWorkers>,
    /// Its place in `parked`, if it has a waker.
    slot: Option<usize>,
    items: Vec<Item<'static>>,
    /// Whether the last step had a batch.
    was_busy: bool,
    shared: Arc<Shared>,
    egress: Egress,
    counters: Arc<Counters>,
}

impl<V: Verify> Worker<V> {
    /// A worker with no destinations yet, whose thread sleeps in [`Worker::wait`].
    pub fn new(pipeline: &Pipeline, verifier: V) -> Self {
        if let Some(rules) = &pipeline.shared.chain {
            rules.prepare_thread();
        }
        let counters = Arc::default();
        Self {
            verifier,
            jobs: pipeline.from_intakes.clone(),
            next_job: None,
            parked: Arc::clone(&pipeline.to_workers.parked),
            slot: None,
            items: Vec::with_capacity(MAX_ITEMS),
            was_busy: false,
            shared: Arc::clone(&pipeline.shared),
            egress: Egress::new(pipeline, Arc::clone(&counters)),
            counters,
        }
    }

    /// A worker with no destinations yet, whose thread sleeps on something of
    /// its own after [`Worker::park`]. If the thread also drives an
    /// [`Intake`](crate::Intake), give both clones of the same waker.
    ///
    /// # Panics
    /// If this makes more workers than were configured.
    pub fn with_waker(pipeline: &Pipeline, verifier: V, waker: Waker) -> Self {
        Self {
            slot: Some(pipeline.to_workers.parked.add_worker(&waker)),
            ..Self::new(pipeline, verifier)
        }
    }

    /// Replaces the routes. A destination whose [`Route::state`] is the same as
    /// before keeps its queue. The others get no more packets, and are dropped
    /// once every worker has replaced them and their queue is empty. If they pile
    /// up over several changes, the oldest give their packets up.
    pub fn set_routes(&mut self, routes: Vec<Route>) {
        self.egress.set_routes(routes);
    }

    /// The former [`Worker::set_routes`].
    #[deprecated = "use `set_routes`"]
    #[expect(deprecated)]
    pub fn set_outlets(&mut self, outlets: Vec<crate::Outlet>) {
        self.set_routes(outlets.into_iter().map(Route::from).collect());
    }

    /// The worker's part of [`Intake::record_activity`](crate::Intake::record_activity).
    pub fn record_activity(&mut self, history_memory: usize) -> Arc<ThreadActivity> {
        (self.egress.recorder()).start(Role::Worker, &self.shared, history_memory)
    }

    /// This worker's counters, which any thread may read.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// The verifier, between batches.
    pub fn verifier(&mut self) -> &mut V {
        &mut self.verifier
    }

    /// Verifies one batch if there is one, and says so. Either way, sends what
    /// the destinations will take.
    pub fn step(&mut self, clock: &impl Clock) -> bool {
        self.unpark();
        let job = self.next_job.take().or_else(|| self.jobs.try_recv().ok());
        let has_job = job.is_some();
        if std::mem::replace(&mut self.was_busy, has_job) && !has_job {
            self.parked.note_run_out(self.slot);
        }
        self.egress.poll_destinations();
        if !has_job && self.egress.is_idle() {
            return false;
        }
        let start = clock.now();
        let mut now = start;
        if let Some(mut job) = job {
            job.begin();
            now = self.verify(&mut job.batch, clock, start);
            job.batch.verify_time = now - start;
            job.finish();
        }
        let end = self.egress.flush(clock, now);
        self.counters.add(Count::BusyNanos, (end - start) as usize);
        has_job
    }

    /// The former name of [`Worker::max_sleep`].
    #[deprecated = "renamed to `max_sleep`"]
    pub fn patience(&self, limit: Duration) -> Duration {
        self.max_sleep(limit)
    }

    /// How long, up to `limit`, the thread may sleep if no batch comes.
    pub fn max_sleep(&self, limit: Duration) -> Duration {
        let due = self.egress.max_sleep();
        due.map_or(limit, |due| limit.min(Duration::from_nanos(due)))
    }

    /// Marks the worker as idle until its next step, and says whether its
    /// thread may sleep, for at most [`Worker::max_sleep`]. Call it last before
    /// sleeping. The waker is called when there is a batch for this worker,
    /// and when the last intake has gone.
    pub fn park(&mut self) -> bool {
        if let Some(slot) = self.slot {
            self.parked.park(slot);
        }
        let may_sleep = !self.has_job() && !self.is_finished();
        if !may_sleep {
            self.unpark();
        }
        may_sleep
    }

    /// Whether the intakes are gone and every packet here has its outcome.
    pub fn is_finished(&self) -> bool {
        self.parked.is_closed() && !self.has_job() && self.egress.is_empty()
    }

    fn has_job(&self) -> bool {
        self.next_job.is_some() || !self.jobs.is_empty()
    }

    fn unpark(&self) {
        if let Some(slot) = self.slot {
            self.parked.unpark(slot);
        }
    }

    /// Blocks until another step is due, or for `limit`. Returns false when the
    /// intakes are gone and every packet has its outcome.
    pub fn wait(&mut self, limit: Duration) -> bool {
        if self.next_job.is_none() {
            match self.jobs.recv_timeout(self.max_sleep(limit)) {
                Ok(job) => self.next_job = Some(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) if self.egress.is_empty() => return false,
                Err(RecvTimeoutError::Disconnected) => std::thread::sleep(self.max_sleep(limit)),
            }
        }
        true
    }

    /// Verifies the batch, queues its valid packets for their destinations, and
    /// returns the time at which verification ended.
    fn verify(&mut self, batch: &mut Batch, clock: &impl Clock, start: Nanos) -> Nanos {
        let mut items = recycle(std::mem::take(&mut self.items));
        let mut waits = Timer::new(&self.counters, Stage::Queue, start);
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
        self.counters
            .time(Stage::Verify, start, now, batch.packets.len());
        self.counters.add(Count::Signatures, items.len());
        self.counters.add(Count::Batches, 1);
        self.items = recycle(items);

        self.egress.prefetch(batch);
        let shared = Arc::clone(&self.shared);
        let charger = (shared.chain.as_ref()).map(|rules| rules.charger(batch, now));
        let mut verdicts = &*verdicts;
        for (index, (bytes, meta)) in batch.packets.iter().enumerate() {
            let own;
            (own, verdicts) = verdicts.split_at(meta.signature_count());
            let valid = meta.layout.is_ok() && own.iter().all(|&valid| valid);
            batch.valid.push(valid);
            let (verdict, invalid) = match meta.layout {
                _ if valid => (Verdict::Valid, None),
                Ok(_) => (Verdict::BadSignature, Some(Fault::BadSignature)),
                Err(_) => (Verdict::Malformed, Some(Fault::Malformed)),
            };
            let charge = || {
                let (charger, layout) = (charger.as_ref()?, meta.layout.ok()?);
                let charged = charger.charge(layout.view(bytes), meta, &self.counters, now);
                charged.err().map(Fault::Chain)
            };
            let Some(fault) = invalid.or_else(charge) else {
                self.egress.push(bytes, meta, verdict, now);
                continue;
            };
            batch.observed.invalid(fault.outcome(), index, bytes, meta);
            if meta.forward_invalid {
                fault.count_as_would_drop(&self.counters);
                self.egress.push(bytes, meta, verdict, now);
            } else {
                self.discard(meta, verdict, fault, now);
            }
        }
        now
    }

    fn discard(&mut self, meta: &Meta, verdict: Verdict, fault: Fault, now: Nanos) {
        if let Fault::Chain(reason) = fault {
            // Unlike a forgery, it may pass when it is sent again.
            let repeats = &self.shared.repeats;
            repeats.erase(meta.repeat_key(), repeats.tick(now));
            self.counters.chain(ChainAction::Refused, reason);
        }
        (self.egress.recorder()).end(&meta.trace.with_verdict(verdict), fault.outcome(), now);
        self.shared.departures.add(meta.sender, Departure::Done);
        self.counters.end(fault.outcome());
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
