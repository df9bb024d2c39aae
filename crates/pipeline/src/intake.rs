//! The first half of the pipeline: from arrival to a batch for a worker.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use sigverify_transaction::{MAX_SIZE, Malformed, Transaction};

use crate::activity::{Role, ThreadActivity, Trace, Verdict};
use crate::arrival::{Arrival, Identity};
use crate::batch::{Batch, BatchLimit, Meta};
use crate::chain::{Admission, ChainFilter, ChainVerdict};
use crate::counters::{Count, Counters, Outcome, RefusalReason, Stage};
use crate::credit::{CreditRequest, Windows};
use crate::destination::Listeners;
use crate::handoff::Handoff;
use crate::intake_queue::IntakeQueue;
use crate::observer::RejectObserver;
use crate::policy::{PAYING_FACTOR, Policy};
use crate::repeats::Fingerprint;
use crate::rules::SourceRules;
use crate::scheduler::Source;
use crate::shared::Shared;
use crate::time::{Clock, Nanos};
use crate::{Config, Pipeline};

/// How often an intake looks at the doubtful transactions that wait in it.
const DOUBTFUL_POLL: Duration = Duration::from_millis(5);

/// Filters arriving packets, queues the rest fairly, and feeds the workers.
pub struct Intake {
    shared: Arc<Shared>,
    policy: Policy,
    forward_invalid: bool,
    windows: Windows,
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
    /// can now go on.
    pub fn new(pipeline: &Pipeline, waker: Waker) -> Self {
        let Pipeline { config, shared, .. } = pipeline;
        let counters = Arc::<Counters>::default();
        Self {
            shared: Arc::clone(shared),
            policy: Policy::new(shared),
            forward_invalid: false,
            windows: Windows::new(config, shared),
            chain_filter: ChainFilter::new(config, shared, &counters).map(Box::new),
            queue: IntakeQueue::new(config, shared, &counters),
            untimed: None,
            now: 0,
            batch_limit: BatchLimit::new(),
            handoff: Handoff::new(pipeline, waker),
            counters,
        }
    }

    pub(crate) fn memory(config: &Config) -> usize {
        Windows::memory() + IntakeQueue::memory(config) + Handoff::memory(config)
    }

    /// Applies `rules` to the packets that arrive from now on.
    pub fn set_rules(&mut self, rules: Arc<SourceRules>) {
        if let Some(chain) = &self.shared.chain {
            chain.doubtful_rate.set(rules.doubtful_rate);
        }
        self.policy.rules = rules;
    }

    /// Whether malformed and forged packets that arrive from now on are treated like valid
    /// ones, and counted as [`WouldDrop`](crate::WouldDrop). They earn their sender no standing.
    /// What the chain rules would refuse goes on too. A packet that is empty, or too long to
    /// have been received whole, is still dropped.
    pub fn set_forward_invalid(&mut self, forward: bool) {
        self.forward_invalid = forward;
    }

    /// The former name of [`Intake::set_reject_observer`].
    #[deprecated = "renamed to `set_reject_observer`"]
    pub fn set_witness(&mut self, witness: Option<Arc<dyn RejectObserver>>) {
        self.set_reject_observer(witness);
    }

    /// Reports to `observer` each packet that arrives from now on and is rejected.
    pub fn set_reject_observer(&mut self, observer: Option<Arc<dyn RejectObserver>>) {
        self.queue.set_observer(observer);
    }

    /// Starts to record senders, and signatures in `history_memory` bytes, which may be zero.
    /// Call it before the first packet, and on every intake and worker.
    pub fn record_activity(&mut self, history_memory: usize) -> Arc<ThreadActivity> {
        (self.queue.recorder).start(Role::Intake, &self.shared, history_memory)
    }

    /// This intake's counters, which any thread may read.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// Whether, as of the last [`Intake::dispatch`], workers are done with all its packets.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.handoff.out() == 0 && self.doubtful() == 0
    }

    /// How long, up to `limit`, the next [`Intake::dispatch`] can wait if nothing arrives.
    pub fn max_sleep(&self, limit: Duration) -> Duration {
        match self.doubtful() {
            0 => limit,
            _ => limit.min(DOUBTFUL_POLL),
        }
    }

    fn doubtful(&self) -> usize {
        (self.chain_filter.as_ref()).map_or(0, |filter| filter.len())
    }

    /// How many packets a sender has in the fair queue; `None` if its address is refused.
    pub fn waiting(&self, address: IpAddr, identity: Option<Identity>) -> Option<usize> {
        let source = self.policy.source(address, identity.as_ref())?;
        Some(self.queue.waiting(source))
    }

    /// A sender as a [`Scheduler`](crate::Scheduler) should see it, with its
    /// weight, stake and standing; `None` if its address is refused.
    pub fn source(&self, address: IpAddr, identity: Option<Identity>) -> Option<Source> {
        let source = self.policy.source(address, identity.as_ref())?;
        Some(self.shared.established.classify(source, self.now))
    }

    /// Whether a listener has a destination that is not
    /// [down](crate::Destination::is_down), as of the workers' last steps.
    pub fn is_available(&self, listener: usize) -> bool {
        self.shared.routing.is_available(listener)
    }

    /// How many more streams a connection may open, on a listener that has
    /// [flow control](SourceRules::with_flow_control).
    ///
    /// The answer is charged to the sender's rate, so grant all of it. Nothing
    /// signals when there is more: ask again a few milliseconds later.
    pub fn stream_credit(&mut self, request: &CreditRequest, now: Nanos) -> u32 {
        let (address, listener) = (request.address, request.listener);
        let source = self.policy.source(address, request.identity.as_ref());
        let Some(source) = source.filter(|_| self.is_available(listener)) else {
            return 0;
        };
        let room = self.windows.room(source, request, now).min(request.wanted);
        let limit = (self.policy).limit(source, address, request.key.as_ref(), listener);
        let granted = match limit {
            // Without this cap, an idle connection could save up any burst.
            Some((rate, limiter)) => {
                let most_unused = match &self.chain_filter {
                    Some(filter) if !self.forward_invalid && filter.knows_who_pays(now) => {
                        PAYING_FACTOR
                    }
                    _ => 1,
                };
                let most_unused = rate.burst().saturating_mul(most_unused);
                let room = room.min(most_unused.saturating_sub(request.unused));
                let granted = limiter.acquire_up_to(rate, room, now);
                if granted < room {
                    (self.queue.recorder).throttle(listener, source.is_staked(), granted);
                }
                granted
            }
            None => room,
        };
        self.windows.grant(source, listener, granted, now);
        granted
    }

    /// Takes in a packet, copying what it keeps. There is always room: if need
    /// be, the source with the most waiting for its share loses a packet.
    pub fn accept(&mut self, arrival: &Arrival, now: Nanos) {
        let &Arrival {
            bytes, listener, ..
        } = arrival;
        assert!(listener < Listeners::MAX);
        self.counters.add(Count::Received, 1);
        self.counters.add(Count::ReceivedBytes, bytes.len());
        self.untimed.get_or_insert((now, 0)).1 += 1;

        let (address, identity) = (arrival.address, arrival.identity.as_ref());
        let source = self.policy.source(address, identity);
        let key = source.map_or_else(|| self.policy.key(address, identity, 0), |own| own.key);
        let parsed = match arrival.oversized {
            true => Err(Malformed::Oversized),
            false => Transaction::parse(bytes),
        };
        let trace = self.queue.recorder.arrive(arrival, key, parsed.ok(), now);

        let Some(source) = source else {
            return self.refuse(RefusalReason::Source, arrival, trace, now);
        };
        let has_flow_control = self.policy.rules.has_flow_control(listener);
        if has_flow_control {
            self.windows.spend(source);
        }
        let is_whole = !arrival.oversized && (1..=MAX_SIZE).contains(&bytes.len());
        let layout = match parsed {
            Ok(transaction) => Ok(transaction.layout()),
            Err(reason) if self.forward_invalid && is_whole => Err(reason),
            Err(reason) => return self.malformed(reason, arrival, trace, now),
        };
        if !has_flow_control && !self.is_within_rate(source, arrival, now) {
            return self.refuse(RefusalReason::Rate, arrival, trace, now);
        }
        let mut meta = Meta {
            layout,
            forward_invalid: self.forward_invalid,
            chain: ChainVerdict::Unchecked,
            listener: listener as u8,
            source,
            sender: None,
            fingerprint: Fingerprint(self.shared.hasher.hash(bytes)),
            scope: self.shared.routing.scope(listener, source.is_staked()),
            arrived: now,
            queued: now,
            trace,
        };
        if let (Some(filter), Ok(transaction)) = (&mut self.chain_filter, parsed) {
            // Lending a copy lets `meta` itself stay in registers.
            let copy = meta;
            meta.chain = match filter.admit(transaction, arrival, &copy, &mut self.queue) {
                Admission::Queue(verdict) => verdict,
                Admission::QueueAsPaying if self.policy.has_unstaked_rate(arrival) => {
                    ChainVerdict::Paying
                }
                Admission::QueueAsPaying => ChainVerdict::Good,
                // It is outside its sender's window, so it holds up none of their good ones.
                Admission::Taken => return,
            };
        }
        if has_flow_control {
            meta.sender = self.windows.arrive(source, listener, bytes.len(), now);
        }
        self.queue.push(arrival, meta, now);
    }

    /// Gives the workers as many batches as they have room for. Call it after
    /// each run of [`Intake::accept`], and when woken. It never waits for a
    /// batch to fill: batches grow only because packets gather while workers are busy.
    pub fn dispatch(&mut self, clock: &impl Clock) {
        let now = clock.now();
        self.now = now;
        if let Some((since, packets)) = self.untimed.take() {
            self.queue.enqueue_group(now);
            self.counters.time(Stage::Ingest, since, now, packets);
        }
        if let Some(filter) = &mut self.chain_filter {
            filter.poll(&mut self.queue, now);
        }
        self.handoff.adapt_limit(now);
        loop {
            let ready = !self.queue.is_empty() && self.handoff.has_room();
            self.handoff.reclaim(|batch| {
                self.batch_limit.learn(batch);
                record_standing(batch, &self.shared, &mut self.queue);
                if self.chain_filter.is_some() {
                    give_discounts(batch, &self.policy);
                }
            });
            let Some(mut batch) = ready.then(|| self.handoff.take()).flatten() else {
                break;
            };
            self.queue.fill(&mut batch, &self.batch_limit, now);
            self.handoff.send(batch);
        }
        self.handoff.note_backlog(!self.queue.is_empty());
        self.queue.update_gauges(self.doubtful());
        self.counters.set(Count::BatchesOut, self.handoff.out());
    }

    #[inline]
    fn is_within_rate(&self, source: Source, arrival: &Arrival, now: Nanos) -> bool {
        let key = arrival.identity.as_ref().map(|identity| &identity.key);
        let limit = (self.policy).limit(source, arrival.address, key, arrival.listener);
        limit.is_none_or(|(rate, limiter)| limiter.try_acquire(rate, now))
    }

    fn refuse(&self, reason: RefusalReason, arrival: &Arrival, trace: Trace, now: Nanos) {
        self.queue.recorder.end(&trace, Outcome::Refused, now);
        self.queue.observe_arrival(Outcome::Refused, arrival, now);
        self.counters.end_refused(reason);
    }

    fn malformed(&self, reason: Malformed, arrival: &Arrival, trace: Trace, now: Nanos) {
        let trace = trace.with_verdict(Verdict::Malformed);
        self.queue.recorder.end(&trace, Outcome::Malformed, now);
        self.queue.observe_arrival(Outcome::Malformed, arrival, now);
        self.counters.end_malformed(reason);
    }
}

/// It waits for the verdicts, since a forger can name any funded payer.
fn give_discounts(batch: &Batch, policy: &Policy) {
    for ((_, meta), &valid) in batch.packets.iter().zip(&batch.valid) {
        if valid && meta.chain == ChainVerdict::Paying {
            policy.discount(meta.source, meta.listener.into());
        }
    }
}

/// Credits each unstaked source with its verdicts in a finished batch.
fn record_standing(batch: &Batch, shared: &Shared, queue: &mut IntakeQueue) {
    let metas = batch.packets.iter().map(|(_, meta)| meta);
    let mut verdicts = metas.zip(&batch.valid).peekable();
    let mut points = 0;
    while let Some((meta, &valid)) = verdicts.next() {
        // A malformed packet may be an honest one in a new format, so it costs no point.
        if meta.layout.is_ok() {
            points += match valid {
                true => i32::from(meta.chain.earns_standing()),
                false => -1,
            };
        }
        let key = meta.source.key;
        // A run of one source's packets makes one update.
        if verdicts
            .peek()
            .is_none_or(|(next, _)| next.source.key != key)
        {
            if !meta.source.is_staked() && shared.established.record(key, points, meta.arrived) {
                queue.establish(key);
            }
            points = 0;
        }
    }
}
