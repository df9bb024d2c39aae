//! An intake's check of each transaction against the chain rules.

mod doubtful_queue;
mod lookups;

use std::sync::Arc;

use sigverify_base::{Account, Nanos, RateLimiter, SECOND, nanos};
use sigverify_chain::{Reason, Rule};
use sigverify_transaction::{MAX_SIZE, Transaction};

use self::doubtful_queue::{Doubtful, DoubtfulQueue, Store};
use self::lookups::FairLookups;
use crate::arrival::Arrival;
use crate::chain_rules::ChainRules;
use crate::config::Config;
use crate::counters::{ChainAction, Counters, Outcome};
use crate::intake_queue::IntakeQueue;
use crate::packet::{ChainVerdict, Meta};
use crate::shared::Shared;

/// The size that the queues here give the scheduler for every item. It is as much as a
/// new source may queue uncounted, so that eviction compares the numbers of items.
const ITEM_SIZE: u32 = 2 * MAX_SIZE as u32;

/// How often the waiting transactions are checked again.
const RECHECK_INTERVAL: Nanos = SECOND / 20;

/// What the intake does next with a transaction.
pub(crate) enum Admission {
    Queue(ChainVerdict),
    /// It is good by every rule that shows whether it will pay.
    QueueAsPaying,
    /// It was refused, or it waits in the filter.
    Taken,
}

pub(crate) struct ChainFilter {
    shared: Arc<Shared>,
    rules: Arc<ChainRules>,
    counters: Arc<Counters>,
    limiter: RateLimiter,
    waiting: DoubtfulQueue,
    max_wait: Nanos,
    next_recheck: Nanos,
    lookups: FairLookups,
}

impl ChainFilter {
    pub(crate) fn new(
        config: &Config,
        shared: &Arc<Shared>,
        counters: &Arc<Counters>,
    ) -> Option<Self> {
        let rules = shared.chain.clone()?;
        rules.prepare_thread();
        Some(Self {
            shared: Arc::clone(shared),
            counters: Arc::clone(counters),
            limiter: RateLimiter::default(),
            waiting: DoubtfulQueue::new(),
            max_wait: nanos(config.queue_wait),
            next_recheck: 0,
            lookups: FairLookups::new(&rules.chain, &shared.hasher),
            rules,
        })
    }

    pub(crate) fn memory() -> usize {
        size_of::<Self>() + DoubtfulQueue::memory() + FairLookups::memory()
    }

    /// How many doubtful transactions wait.
    pub(crate) fn len(&self) -> usize {
        self.waiting.scheduler.len()
    }

    fn is_empty(&self) -> bool {
        self.waiting.scheduler.is_empty()
    }

    /// Without blockhashes, a rich payer's expired transactions would pass for good.
    pub(crate) fn knows_who_pays(&self, now: Nanos) -> bool {
        self.rules.chain.view(now).is_on(Rule::Blockhash)
    }

    #[inline]
    pub(crate) fn admit(
        &mut self,
        transaction: Transaction,
        arrival: &Arrival,
        meta: &Meta,
        connection: Option<&Account>,
        queue: &mut IntakeQueue,
    ) -> Admission {
        let (body, now) = (transaction.body(), meta.arrived);
        let view = self.rules.chain.view(now);
        let checked =
            (view.needs(&body, meta.fingerprint.0)).map(|needs| (needs, view.check(&needs)));
        let (needs, doubt) = match checked {
            Err(reason) => return self.cannot_land(reason, arrival, meta, queue),
            Ok((_, Err(reason))) if reason.is_certain() => {
                return self.cannot_land(reason, arrival, meta, queue);
            }
            Ok((needs, result)) => (needs, result.err()),
        };
        let source = || self.shared.established.classify(meta.source, now);
        for account in view.lookups(&body, &needs, doubt).into_iter().flatten() {
            self.lookups.request(account, source(), now);
        }
        let Some(reason) = doubt else {
            return match view.is_on(Rule::Blockhash) && !meta.forward_invalid {
                true => Admission::QueueAsPaying,
                false => Admission::Queue(ChainVerdict::Good),
            };
        };
        // The queue drops a repeat, so it needs no token.
        if is_repeat(&self.shared, meta, now) {
            return Admission::Queue(ChainVerdict::Doubtful(reason));
        }
        if self.is_empty() && self.rules.doubtful_rate.try_acquire(&self.limiter, now) {
            self.counters.chain(ChainAction::Passed, reason);
            return Admission::Queue(ChainVerdict::Doubtful(reason));
        }
        if meta.forward_invalid {
            return Admission::Queue(ChainVerdict::WouldRefuse(reason));
        }
        let source = source();
        let meta = Meta { source, ..*meta };
        self.waiting.push(arrival, meta, connection, needs, reason);
        while let Some(packet) = self.waiting.evict_if_full() {
            refuse(packet, &mut self.waiting.store, queue, &self.counters, now);
        }
        Admission::Taken
    }

    fn cannot_land(
        &self,
        reason: Reason,
        arrival: &Arrival,
        meta: &Meta,
        queue: &IntakeQueue,
    ) -> Admission {
        if meta.forward_invalid {
            return Admission::Queue(ChainVerdict::WouldRefuse(reason));
        }
        (queue.recorder).end(&meta.trace, Outcome::Refused, meta.arrived);
        queue.observe_arrival(Outcome::Refused, arrival, meta.arrived);
        self.counters.end_refused_by_chain(reason);
        Admission::Taken
    }

    /// Asks for look-ups, and ends the wait of the transactions whose time has come.
    pub(crate) fn poll(&mut self, queue: &mut IntakeQueue, now: Nanos) {
        self.lookups.flush(now);
        if self.is_empty() {
            return;
        }
        self.pass_within_rate(queue, now);
        if now >= self.next_recheck {
            self.next_recheck = now + RECHECK_INTERVAL;
            self.recheck(queue, now);
        }
        queue.enqueue_group(now);
    }

    fn pass_within_rate(&mut self, queue: &mut IntakeQueue, now: Nanos) {
        while !self.is_empty() && self.rules.doubtful_rate.try_acquire(&self.limiter, now) {
            while let Some(packet) = self.waiting.scheduler.pop() {
                let (reason, is_repeat) =
                    (packet.reason, is_repeat(&self.shared, &packet.meta, now));
                let verdict = ChainVerdict::Doubtful(reason);
                pass(packet, verdict, &mut self.waiting.store, queue, now);
                if !is_repeat {
                    self.counters.chain(ChainAction::Passed, reason);
                    break;
                }
            }
        }
    }

    fn recheck(&mut self, queue: &mut IntakeQueue, now: Nanos) {
        let view = self.rules.chain.view(now);
        let DoubtfulQueue { scheduler, store } = &mut self.waiting;
        let has_ended = |packet: &Doubtful| {
            let result = view.check(&packet.needs);
            let is_late = now.saturating_sub(packet.meta.arrived) > self.max_wait;
            (is_late || result.err().is_none_or(Reason::is_certain)).then_some(result)
        };
        scheduler.remove_where(has_ended, |mut packet, result| match result {
            Ok(()) => {
                self.counters.chain(ChainAction::Cleared, packet.reason);
                pass(packet, ChainVerdict::Good, store, queue, now);
            }
            Err(reason) => {
                packet.reason = reason;
                refuse(packet, store, queue, &self.counters, now);
            }
        });
    }
}

fn is_repeat(shared: &Shared, meta: &Meta, now: Nanos) -> bool {
    (shared.repeats).contains(meta.repeat_key(), shared.repeats.tick(now))
}

fn pass(
    packet: Doubtful,
    chain: ChainVerdict,
    store: &mut Store,
    queue: &mut IntakeQueue,
    now: Nanos,
) {
    let meta = Meta {
        chain,
        ..packet.meta
    };
    queue.push(&store.read(&packet), meta, packet.account.as_ref(), now);
    store.release(packet);
}

#[inline]
fn refuse(
    packet: Doubtful,
    store: &mut Store,
    queue: &IntakeQueue,
    counters: &Counters,
    now: Nanos,
) {
    if queue.is_observed() {
        let arrived = packet.meta.arrived;
        queue.observe_arrival(Outcome::Refused, &store.read(&packet), arrived);
    }
    (queue.recorder).end(&packet.meta.trace, Outcome::Refused, now);
    counters.end_refused_by_chain(packet.reason);
    store.release(packet);
}
