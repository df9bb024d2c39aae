//! The start of the pipeline: from arrival to a batch for a worker.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use sigverify_base::{Account, Clock, Limits, Nanos, Source};
use sigverify_transaction::{MAX_SIZE, Malformed, Transaction};

use crate::activity::{Ledger, Trace, Verdict};
use crate::arrival::{Arrival, Identity};
use crate::batch::{Batch, BatchLimit};
use crate::chain_filter::ChainFilter;
use crate::config::Config;
use crate::counters::{Gauge, Of, SenderClass, Stage};
use crate::credit::{Connection, Credit};
use crate::handoff::Handoff;
use crate::intake_queue::IntakeQueue;
use crate::outcome::{Cause, RefusalReason};
use crate::packet::{Grounds, Meta};
use crate::pipeline::Pipeline;
use crate::rejection::Rejection;
use crate::repeats::Fingerprint;
use crate::senders::{Limit, Senders};

/// Filters arriving packets, queues the rest fairly, and feeds the workers.
pub struct Intake {
    chain_filter: Option<Box<ChainFilter>>,
    queue: IntakeQueue,
    /// When the packets since the last `dispatch` began to arrive, and how many there are.
    untimed: Option<(Nanos, usize)>,
    /// The time of the last `dispatch`.
    now: Nanos,
    batch_limit: BatchLimit,
    handoff: Handoff,
}

impl Intake {
    /// A worker calls `waker` when [`Intake::dispatch`] has left a backlog and can now go on. If
    /// the thread also drives a worker, make that worker first, with the same waker.
    pub fn new(pipeline: &Pipeline, waker: Waker) -> Self {
        let Pipeline { config, shared, .. } = pipeline;
        Self {
            chain_filter: ChainFilter::new(shared).map(Box::new),
            queue: IntakeQueue::new(config, shared),
            untimed: None,
            now: 0,
            batch_limit: BatchLimit::new(),
            handoff: Handoff::new(config, &pipeline.to_workers, waker),
        }
    }

    pub(crate) fn memory(config: &Config) -> usize {
        IntakeQueue::memory(config) + Handoff::memory(config)
    }

    /// From now on, the intake leaves a small batch to its own thread, which must call
    /// [`Worker::help`](crate::Worker::help) after each dispatch.
    pub fn expect_help(&mut self) {
        self.handoff.has_helper = true;
    }

    pub(crate) fn take_request_for_help(&mut self) -> bool {
        std::mem::take(&mut self.handoff.needs_help)
    }

    /// The intake's counters and history, which any thread may read.
    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.queue.ledger
    }

    /// Moves on to the latest policy. Call this before each run of packets or of questions about
    /// senders, since those go by the policy as of the last call.
    pub fn follow_policy(&mut self) {
        self.queue.senders.refresh();
    }

    #[inline]
    fn senders(&self) -> &Senders {
        &self.queue.senders
    }

    /// Whether, as of the last [`Intake::dispatch`], workers are done with all its packets.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.handoff.out() == 0
    }

    /// A sender as a [`Scheduler`](sigverify_base::Scheduler) should see it, with its
    /// weight, stake and standing; `None` if its address is refused.
    pub fn source(&self, address: IpAddr, identity: Option<Identity>) -> Option<Source> {
        let source = self.senders().source(address, identity.as_ref())?;
        Some(self.senders().shared.established.classify(source, self.now))
    }

    /// Whether all of a listener's senders have a destination that is not down.
    pub fn is_available(&self, listener: usize) -> bool {
        self.senders().snapshot.policy.is_available(listener)
    }

    /// What the policy in force allows on a listener.
    pub fn limits(&self, listener: usize) -> Option<Limits> {
        self.senders().snapshot.policy.limits.get(listener).copied()
    }

    /// The outer `Option` is `None` if the connection's address is refused, and the inner one if
    /// its sender has no rate limit.
    fn limit(&self, connection: &Connection) -> Option<Option<Limit<'_>>> {
        let (senders, address) = (self.senders(), connection.address);
        let source = senders.source(address, connection.identity.as_ref())?;
        Some(senders.limit(
            source,
            address,
            connection.key.as_ref(),
            connection.listener,
        ))
    }

    /// How many streams a connection may have between their grant and their departure.
    pub fn window(&self, connection: &Connection, rtt: Duration) -> u32 {
        let gives_discounts = || {
            let filter = self.chain_filter.as_ref();
            !self.senders().snapshot.policy.forward_invalid
                && filter.is_some_and(|filter| filter.knows_who_pays(self.now))
        };
        self.limit(connection).map_or(0, |limit| {
            let most = limit.map_or(u32::MAX, |limit| limit.burst(gives_discounts));
            self.queue.credit.window(connection, rtt).min(most)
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
        let listener = connection.listener;
        let Some(limit) = self
            .limit(connection)
            .filter(|_| self.is_available(listener))
        else {
            return 0;
        };
        let free = Credit::free_slots(connection, window, unused);
        let granted = limit.map_or(free, |limit| limit.acquire_up_to(free, now));
        if granted < free {
            let class = SenderClass::ALL[usize::from(connection.identity.is_some())];
            let throttled = Of::Throttled(listener, class);
            self.ledger().counters.add(throttled, granted.into());
        }
        granted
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
        let (bytes, address, listener) = (arrival.bytes, arrival.address, arrival.listener);
        self.untimed.get_or_insert((now, 0)).1 += 1;

        let (senders, identity) = (&self.queue.senders, arrival.identity.as_ref());
        let source = senders.source(address, identity);
        let key = source.map_or_else(|| senders.key(address, identity, 0), |source| source.key);
        let parsed = if arrival.oversized {
            Err(Malformed::Oversized)
        } else {
            Transaction::parse(bytes)
        };
        let trace = self.queue.ledger.arrive(arrival, key, parsed.ok(), now);

        let Some(source) = source else {
            return self.reject(Cause::Source(RefusalReason::Source), arrival, trace, now);
        };
        let forward_invalid = senders.snapshot.policy.forward_invalid;
        let is_whole = !arrival.oversized && (1..=MAX_SIZE).contains(&bytes.len());
        let layout = match parsed {
            Ok(transaction) => Ok(transaction.layout()),
            Err(reason) if forward_invalid && is_whole => Err(reason),
            Err(reason) => return self.reject(Cause::Malformed(reason), arrival, trace, now),
        };
        // A stream was charged to its sender's rate when it was granted.
        if account.is_none()
            && let Some(limit) = senders.limit(
                source,
                address,
                identity.map(|identity| &identity.key),
                listener,
            )
            && limit.acquire_up_to(1, now) == 0
        {
            return self.reject(Cause::Source(RefusalReason::Rate), arrival, trace, now);
        }
        let mut meta = Meta {
            layout,
            forward_invalid,
            chain: Grounds::Good.into(),
            listener: listener as u8,
            address,
            port: arrival.port,
            source,
            fingerprint: Fingerprint(senders.shared.hasher.hash(bytes)),
            scope: senders.snapshot.scope(listener, source.is_staked()),
            arrived: now,
            queued: now,
            trace,
        };
        if let (Some(filter), Ok(transaction)) = (&mut self.chain_filter, parsed) {
            // The filter borrows a copy, so that `meta` itself has no address and can stay in
            // registers.
            let (copy, rate) = (meta, senders.snapshot.doubtful_rate);
            meta.chain = match filter.admit(transaction, &copy, rate, &self.queue.ledger.counters) {
                Ok(verdict) => verdict,
                Err(reason) if forward_invalid => Grounds::WouldRefuse(reason).into(),
                Err(reason) => return self.reject(Cause::Chain(reason), arrival, trace, now),
            };
        }
        self.queue.push(bytes, meta, account, now);
    }

    fn reject(&self, cause: Cause, arrival: &Arrival, mut trace: Trace, now: Nanos) {
        if let Cause::Malformed(_) = cause {
            trace.verdict = Verdict::Malformed;
        }
        self.ledger().reject(&trace, cause, 0, now);
        let rejection = || Rejection {
            outcome: cause.outcome(),
            source: (arrival.address, arrival.port).into(),
            listener: arrival.listener,
            arrived: now,
            oversized: arrival.oversized,
        };
        let policy = &self.senders().snapshot.policy;
        policy.observe(rejection, [arrival.bytes]);
    }

    /// Gives the workers as many batches as they have room for. Call it after
    /// each run of [`Intake::accept`], and when woken. It never waits for a
    /// batch to fill: batches grow only because packets gather while workers are busy.
    pub fn dispatch(&mut self, clock: &impl Clock) {
        let now = clock.now();
        self.now = now;
        if let Some((since, packets)) = self.untimed.take() {
            self.queue.enqueue_group(now);
            self.ledger()
                .counters
                .time(Stage::Ingest, since, now, packets);
        }
        if let Some(filter) = &mut self.chain_filter {
            filter.settle_samples(now);
        }
        self.handoff.adapt_limit(now);
        loop {
            let ready = !self.queue.is_empty() && self.handoff.has_room();
            self.handoff.reclaim(|batch| {
                self.batch_limit.learn(batch);
                record_standing(batch, &mut self.queue);
                if let Some(filter) = &mut self.chain_filter {
                    filter.follow_samples(batch, now);
                    give_discounts(batch, &self.queue.senders);
                }
            });
            let Some(mut batch) = ready.then(|| self.handoff.take()).flatten() else {
                break;
            };
            self.queue.fill(&mut batch, &self.batch_limit, now);
            self.handoff.send(batch, self.queue.is_empty());
        }
        self.handoff.note_backlog(!self.queue.is_empty());
        self.queue.update_gauges();
        let counters = &self.ledger().counters;
        counters.set(Gauge::BatchesOut, self.handoff.out() as u64);
    }
}

/// Refunds most of a token to the sender of each transaction that will pay. This must wait for the
/// verdicts, since a forger can name any funded payer.
fn give_discounts(batch: &Batch, senders: &Senders) {
    for ((_, meta), &valid) in batch.packets.iter().zip(&batch.valid) {
        if valid
            && meta.chain.is_paying
            && let Some(limit) =
                senders.limit(meta.source, meta.address, None, meta.listener.into())
        {
            limit.discount();
        }
    }
}

/// Credits each unstaked source with its verdicts in a finished batch.
fn record_standing(batch: &Batch, queue: &mut IntakeQueue) {
    let metas = batch.packets.iter().map(|(_, meta)| meta);
    let mut verdicts = metas.zip(&batch.valid).peekable();
    let mut points = 0;
    while let Some((meta, &valid)) = verdicts.next() {
        let (key, most) = (meta.source.key, meta.chain.grounds.most_points());
        // A malformed packet may be an honest one in a new format, so it costs no point.
        if meta.layout.is_ok() {
            points += if valid { i32::from(most > 0) } else { -1 };
        }
        // Consecutive packets with the same source and grounds share one update of the table.
        let is_alike =
            |next: &Meta| next.source.key == key && next.chain.grounds == meta.chain.grounds;
        if verdicts.peek().is_none_or(|(next, _)| !is_alike(next)) {
            if !meta.source.is_staked()
                && queue
                    .senders
                    .shared
                    .established
                    .record(key, points, most, meta.arrived)
            {
                queue.establish(key);
            }
            points = 0;
        }
    }
}
