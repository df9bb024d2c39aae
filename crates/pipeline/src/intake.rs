//! The start of the pipeline: from arrival to a batch for a worker.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use sigverify_base::{Account, Clock, Nanos, Source};
use sigverify_chain::Reason;
use sigverify_transaction::{MAX_SIZE, Malformed, Transaction};

use crate::activity::{Role, ThreadActivity, Trace, Verdict};
use crate::arrival::{Arrival, Identity};
use crate::batch::{Batch, BatchLimit};
use crate::chain_filter::ChainFilter;
use crate::config::Config;
use crate::counters::{Count, Counters, Outcome, RefusalReason, Stage};
use crate::credit::{Connection, Credit, StreamRate};
use crate::handoff::Handoff;
use crate::intake_queue::IntakeQueue;
use crate::listeners::Listeners;
use crate::observer::RejectObserver;
use crate::packet::{Grounds, Meta};
use crate::pipeline::Pipeline;
use crate::repeats::Fingerprint;
use crate::senders::Senders;
use crate::shared::Shared;

/// Filters arriving packets, queues the rest fairly, and feeds the workers.
pub struct Intake {
    shared: Arc<Shared>,
    senders: Senders,
    chain_filter: Option<Box<ChainFilter>>,
    queue: IntakeQueue,
    /// When the packets since the last `dispatch` began to arrive, and how many there are.
    untimed: Option<(Nanos, usize)>,
    /// The time of the last `dispatch`.
    now: Nanos,
    batch_limit: BatchLimit,
    handoff: Handoff,
    counters: Arc<Counters>,
}

impl Intake {
    /// A worker calls `waker` when [`Intake::dispatch`] has left a backlog and
    /// can now go on. If the thread also drives a worker, make that first, with the same waker.
    pub fn new(pipeline: &Pipeline, waker: Waker) -> Self {
        let Pipeline { config, shared, .. } = pipeline;
        let counters = Arc::<Counters>::default();
        Self {
            shared: Arc::clone(shared),
            senders: Senders::new(shared),
            chain_filter: ChainFilter::new(shared, &counters).map(Box::new),
            queue: IntakeQueue::new(config, shared, &counters),
            untimed: None,
            now: 0,
            batch_limit: BatchLimit::new(),
            handoff: Handoff::new(config, &pipeline.to_workers, waker),
            counters,
        }
    }

    pub(crate) fn memory(config: &Config) -> usize {
        IntakeQueue::memory(config) + Handoff::memory(config)
    }

    /// Reports to `observer` each packet that arrives from now on and is rejected.
    pub fn set_reject_observer(&mut self, observer: Option<Arc<dyn RejectObserver>>) {
        self.queue.set_observer(observer);
    }

    /// Starts to record senders, and signatures in `history_memory` bytes, which may be zero.
    /// Call it before the first packet, and on every intake, worker and ledger.
    pub fn record_activity(&mut self, history_memory: usize) -> Arc<ThreadActivity> {
        let (recorder, hasher) = (&mut self.queue.recorder, &self.shared.hasher);
        recorder.start(Role::Intake, hasher, history_memory)
    }

    /// This intake's counters, which any thread may read.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// Whether, as of the last [`Intake::dispatch`], workers are done with all its packets.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.handoff.out() == 0
    }

    /// A sender as a [`Scheduler`](sigverify_base::Scheduler) should see it, with its
    /// weight, stake and standing; `None` if its address is refused.
    pub fn source(&self, address: IpAddr, identity: Option<Identity>) -> Option<Source> {
        let source = self.senders.source(address, identity.as_ref())?;
        Some(self.shared.established.classify(source, self.now))
    }

    /// Whether all of a listener's senders have a destination that is not down.
    pub fn is_available(&self, listener: usize) -> bool {
        self.senders.snapshot.policy.is_available(listener)
    }

    /// How many streams a connection may have between their grant and their departure.
    pub fn window(&self, connection: &Connection, rtt: Duration) -> u32 {
        let source = self
            .senders
            .source(connection.address, connection.identity.as_ref());
        source.map_or(0, |source| {
            let rate = self.stream_rate(source, connection);
            self.queue.credit.window(connection, rtt, rate)
        })
    }

    /// How many more streams a connection may open, out of its `window`. `unused` counts those
    /// that it was granted and has not finished.
    ///
    /// The answer is charged to the sender's rate, so grant all of it. Nothing signals when
    /// there is more, so ask again a little later.
    pub fn stream_credit(
        &self,
        connection: &Connection,
        window: u32,
        unused: u32,
        now: Nanos,
    ) -> u32 {
        let source = self
            .senders
            .source(connection.address, connection.identity.as_ref());
        let Some(source) = source.filter(|_| self.is_available(connection.listener)) else {
            return 0;
        };
        let rate = self.stream_rate(source, connection);
        let (granted, is_throttled) = Credit::grant(connection, window, unused, rate, now);
        if is_throttled {
            let recorder = &self.queue.recorder;
            recorder.throttle(connection.listener, source.is_staked(), granted);
        }
        granted
    }

    fn stream_rate(&self, source: Source, connection: &Connection) -> Option<StreamRate<'_>> {
        let discounts = !source.is_staked()
            && !self.senders.snapshot.policy.forward_invalid
            && (self.chain_filter.as_ref()).is_some_and(|filter| filter.knows_who_pays(self.now));
        self.senders.stream_rate(source, connection, discounts)
    }

    /// Whether a datagram from the connection may be acknowledged. `pending` is the most memory
    /// that its unfinished and undelivered streams would take.
    pub fn has_room(&self, connection: &Connection, pending: usize) -> bool {
        self.queue.credit.has_room(connection, pending)
    }

    /// Takes in a datagram, copying what it keeps. There is always room: if need
    /// be, the source with the most waiting for its share loses a datagram.
    pub fn accept(&mut self, arrival: &Arrival, now: Nanos) {
        self.take_in(arrival, None, now);
    }

    /// Takes in a stream of the connection that has this account. If the stream came within
    /// [`Intake::has_room`], it is never shed, and waits for as long as its destination is up.
    pub fn accept_stream(&mut self, arrival: &Arrival, account: &Account, now: Nanos) {
        self.take_in(arrival, Some(account), now);
    }

    #[inline(always)]
    fn take_in(&mut self, arrival: &Arrival, account: Option<&Account>, now: Nanos) {
        let &Arrival {
            bytes, listener, ..
        } = arrival;
        assert!(listener < Listeners::MAX);
        self.counters.add(Count::Received, 1);
        self.counters.add(Count::ReceivedBytes, bytes.len());
        if self.untimed.is_none() {
            self.senders.refresh();
        }
        self.untimed.get_or_insert((now, 0)).1 += 1;

        let (address, identity) = (arrival.address, arrival.identity.as_ref());
        let source = self.senders.source(address, identity);
        let key = source.map_or_else(|| self.senders.key(address, identity, 0), |own| own.key);
        let parsed = match arrival.oversized {
            true => Err(Malformed::Oversized),
            false => Transaction::parse(bytes),
        };
        let trace = self.queue.recorder.arrive(arrival, key, parsed.ok(), now);

        let Some(source) = source else {
            return self.refuse(RefusalReason::Source, arrival, trace, now);
        };
        let forward_invalid = self.senders.snapshot.policy.forward_invalid;
        let is_whole = !arrival.oversized && (1..=MAX_SIZE).contains(&bytes.len());
        let layout = match parsed {
            Ok(transaction) => Ok(transaction.layout()),
            Err(reason) if forward_invalid && is_whole => Err(reason),
            Err(reason) => return self.malformed(reason, arrival, trace, now),
        };
        // A stream was charged to its sender's rate when it was granted.
        if account.is_none() && !self.is_within_rate(source, arrival, now) {
            return self.refuse(RefusalReason::Rate, arrival, trace, now);
        }
        let mut meta = Meta {
            layout,
            forward_invalid,
            chain: Grounds::Good.into(),
            listener: listener as u8,
            source,
            fingerprint: Fingerprint(self.shared.hasher.hash(bytes)),
            scope: self.senders.snapshot.scope(listener, source.is_staked()),
            arrived: now,
            queued: now,
            trace,
        };
        if let (Some(filter), Ok(transaction)) = (&mut self.chain_filter, parsed) {
            // Lending a copy lets `meta` itself stay in registers.
            let copy = meta;
            meta.chain = match filter.admit(transaction, &copy) {
                Ok(verdict) => verdict,
                Err(reason) if forward_invalid => Grounds::WouldRefuse(reason).into(),
                Err(reason) => return self.refuse_by_chain(reason, arrival, trace, now),
            };
            meta.chain.is_paying = meta.chain.is_paying && self.senders.has_unstaked_rate(arrival);
        }
        self.queue.push(arrival, meta, account, now);
    }

    /// Gives the workers as many batches as they have room for. Call it after
    /// each run of [`Intake::accept`], and when woken. It never waits for a
    /// batch to fill: batches grow only because packets gather while workers are busy.
    pub fn dispatch(&mut self, clock: &impl Clock) {
        let now = clock.now();
        self.now = now;
        self.senders.refresh();
        if let Some((since, packets)) = self.untimed.take() {
            self.queue.enqueue_group(now);
            self.counters.time(Stage::Ingest, since, now, packets);
        }
        if let Some(filter) = &mut self.chain_filter {
            filter.settle_samples(now);
        }
        self.handoff.adapt_limit(now);
        loop {
            let ready = !self.queue.is_empty() && self.handoff.has_room();
            self.handoff.reclaim(|batch| {
                self.batch_limit.learn(batch);
                record_standing(batch, &self.shared, &mut self.queue);
                if let Some(filter) = &mut self.chain_filter {
                    filter.follow_samples(batch, now);
                    give_discounts(batch, &self.senders);
                }
            });
            let Some(mut batch) = ready.then(|| self.handoff.take()).flatten() else {
                break;
            };
            self.queue.fill(&mut batch, &self.batch_limit, now);
            self.handoff.send(batch);
        }
        self.handoff.note_backlog(!self.queue.is_empty());
        self.queue.update_gauges();
        self.counters.set(Count::BatchesOut, self.handoff.out());
    }

    #[inline]
    fn is_within_rate(&self, source: Source, arrival: &Arrival, now: Nanos) -> bool {
        let key = arrival.identity.as_ref().map(|identity| &identity.key);
        let limit = self
            .senders
            .limit(source, arrival.address, key, arrival.listener);
        limit.is_none_or(|(rate, limiter, _)| limiter.try_acquire(rate, now))
    }

    fn refuse(&self, reason: RefusalReason, arrival: &Arrival, trace: Trace, now: Nanos) {
        self.record_refusal(arrival, trace, now);
        self.counters.end_refused(reason);
    }

    fn refuse_by_chain(&self, reason: Reason, arrival: &Arrival, trace: Trace, now: Nanos) {
        self.record_refusal(arrival, trace, now);
        self.counters.end_refused_by_chain(reason);
    }

    fn record_refusal(&self, arrival: &Arrival, trace: Trace, now: Nanos) {
        self.queue.recorder.end(&trace, Outcome::Refused, now);
        self.queue.observe_arrival(Outcome::Refused, arrival, now);
    }

    fn malformed(&self, reason: Malformed, arrival: &Arrival, trace: Trace, now: Nanos) {
        let trace = trace.with_verdict(Verdict::Malformed);
        self.queue.recorder.end(&trace, Outcome::Malformed, now);
        self.queue.observe_arrival(Outcome::Malformed, arrival, now);
        self.counters.end_malformed(reason);
    }
}

/// It waits for the verdicts, since a forger can name any funded payer.
fn give_discounts(batch: &Batch, senders: &Senders) {
    for ((_, meta), &valid) in batch.packets.iter().zip(&batch.valid) {
        if valid && meta.chain.is_paying {
            senders.discount(meta.source, meta.listener.into());
        }
    }
}

/// Credits each unstaked source with its verdicts in a finished batch.
fn record_standing(batch: &Batch, shared: &Shared, queue: &mut IntakeQueue) {
    let metas = batch.packets.iter().map(|(_, meta)| meta);
    let mut verdicts = metas.zip(&batch.valid).peekable();
    let mut points = 0;
    while let Some((meta, &valid)) = verdicts.next() {
        let (key, most) = (meta.source.key, meta.chain.grounds.most_points());
        // A malformed packet may be an honest one in a new format, so it costs no point.
        if meta.layout.is_ok() {
            points += if valid { i32::from(most > 0) } else { -1 };
        }
        // A run of one source's packets makes one update.
        let is_alike =
            |next: &Meta| next.source.key == key && next.chain.grounds == meta.chain.grounds;
        if verdicts.peek().is_none_or(|(next, _)| !is_alike(next)) {
            if !meta.source.is_staked()
                && shared.established.record(key, points, most, meta.arrived)
            {
                queue.establish(key);
            }
            points = 0;
        }
    }
}
