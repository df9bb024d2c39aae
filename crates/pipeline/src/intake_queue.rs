//! The packets that an intake holds for the workers, less their repeats.

use std::sync::Arc;

use sigverify_base::{Account, Backing, Nanos, Rank, Scheduler, nanos};
use sigverify_transaction::MAX_SIZE;

use crate::activity::Recorder;
use crate::arrival::Arrival;
use crate::batch::{self, Batch, BatchLimit};
use crate::config::{Config, WAIT_FACTOR};
use crate::counters::{Count, Counters, Outcome};
use crate::credit::{Credit, Slot};
use crate::observer::{PoolSources, RejectObserver};
use crate::packet::{Meta, priority};
use crate::pool::{self, Pool, PoolPacket};
use crate::shared::Shared;

/// How many packets are taken in before they are looked up in the repeat table, which
/// gives its buckets time to reach the cache.
const GROUP: usize = 32;

/// Fewer waiting packets than this are only gathering behind busy workers, for a few
/// milliseconds, and keep their order.
const BACKLOG: usize = 4 * batch::MAX_PACKETS;

struct QueuedPacket {
    bytes: PoolPacket,
    meta: Meta,
    /// A packet that has one was acknowledged, so it is never shed.
    slot: Option<Slot>,
}

/// Why a packet in the pool is not verified after all.
#[derive(Clone, Copy)]
enum Dropped {
    Repeat,
    Evicted,
    Expired,
}

pub(crate) struct IntakeQueue {
    shared: Arc<Shared>,
    pub credit: Credit,
    pool: Pool,
    /// Packets that are in the pool, but not yet checked for repeats or scheduled.
    group: Vec<(QueuedPacket, Rank)>,
    scheduler: Scheduler<QueuedPacket>,
    max_wait: Nanos,
    counters: Arc<Counters>,
    observed: Option<PoolSources>,
    pub recorder: Recorder,
}

impl IntakeQueue {
    pub(crate) fn new(config: &Config, shared: &Arc<Shared>, counters: &Arc<Counters>) -> Self {
        let pool = Pool::new(Self::pool_size(config));
        counters.set(Count::PoolBytes, pool.size());
        let mut scheduler = Scheduler::new(pool.size() / pool::CHUNK, batch::TYPICAL_COST);
        if config.stream_intakes > 0 {
            scheduler.keep(|packet: &QueuedPacket| packet.slot.is_some());
        }
        Self {
            shared: Arc::clone(shared),
            credit: Credit::new(config),
            group: Vec::with_capacity(GROUP),
            scheduler,
            pool,
            max_wait: nanos(config.queue_wait),
            counters: Arc::clone(counters),
            observed: None,
            recorder: Recorder::default(),
        }
    }

    fn pool_size(config: &Config) -> usize {
        let for_streams = Credit::reserve(config) + GROUP * MAX_SIZE;
        config.queue_memory.max(for_streams)
    }

    pub(crate) fn memory(config: &Config) -> usize {
        let size = Self::pool_size(config);
        Pool::memory(size) + Scheduler::<QueuedPacket>::memory(size / pool::CHUNK)
    }

    pub(crate) fn set_observer(&mut self, observer: Option<Arc<dyn RejectObserver>>) {
        self.observed = observer.map(|observer| PoolSources::new(observer, &self.pool));
    }

    /// Reports a packet that was rejected before it got here.
    pub(crate) fn observe_arrival(&self, outcome: Outcome, arrival: &Arrival, now: Nanos) {
        if let Some(observed) = &self.observed {
            observed.rejected_on_arrival(outcome, arrival, now);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.scheduler.is_empty() && self.group.is_empty()
    }

    pub(crate) fn establish(&mut self, key: u64) {
        self.scheduler.establish(key);
    }

    pub(crate) fn update_gauges(&self) {
        self.counters.set(Count::Queued, self.scheduler.len());
        self.counters.set(Count::Sources, self.scheduler.sources());
        self.counters.set(Count::PoolBytesUsed, self.pool.used());
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.scheduler.len() >= BACKLOG || self.pool.used() > self.pool.size() / 4
    }

    /// `account` is that of the packet's connection, if it came as a stream.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        arrival: &Arrival,
        meta: Meta,
        account: Option<&Account>,
        now: Nanos,
    ) {
        let (is_staked, len) = (meta.source.is_staked(), arrival.bytes.len());
        let slot = account.and_then(|account| self.credit.take_slot(account, is_staked, len));
        self.shared.repeats.prefetch(meta.repeat_key());
        self.shared.established.prefetch(meta.source.key);
        let bytes = self.pool.store(arrival.bytes);
        if let Some(observed) = &mut self.observed {
            observed.stored(&bytes, arrival);
        }
        let rank = if self.has_backlog() {
            let transaction = meta.layout.map(|layout| layout.view(arrival.bytes));
            Rank::new(priority(transaction), Backing::Unchecked)
        } else {
            Rank::IN_ORDER
        };
        self.group.push((QueuedPacket { bytes, meta, slot }, rank));
        if self.group.len() == GROUP {
            self.enqueue_group(now);
        }
    }

    /// Drops the group's repeats, schedules the rest, and frees room in the pool for the next group.
    ///
    /// Nothing enters the repeat table yet. A queued packet may still be shed,
    /// and must not have kept out a copy that would have got through.
    pub(crate) fn enqueue_group(&mut self, now: Nanos) {
        let tick = self.shared.repeats.tick(now);
        let mut group = std::mem::take(&mut self.group);
        for (mut packet, rank) in group.drain(..) {
            if self.shared.repeats.contains(packet.meta.repeat_key(), tick) {
                self.discard(packet, Dropped::Repeat, now);
            } else {
                packet.meta.queued = now;
                packet.meta.source = self.shared.established.classify(packet.meta.source, now);
                let len = packet.bytes.len();
                // A malformed packet is charged for one signature, or junk would get a larger share.
                let cost = batch::cost(packet.meta.signature_count().max(1), len);
                let (source, size) = (packet.meta.source, pool::footprint(len) as u32);
                self.scheduler.push(source, cost, size, rank, packet);
            }
        }
        self.group = group;
        if self.pool.free() < GROUP * MAX_SIZE {
            let candidates = self.scheduler.eviction_candidates(GROUP);
            self.pool
                .prefetch_links(candidates.map(|packet| &packet.bytes));
        }
        while self.pool.free() < GROUP * MAX_SIZE
            && let Some(packet) = self.scheduler.evict()
        {
            self.discard(packet, Dropped::Evicted, now);
        }
    }

    /// Fills a batch in fair order. A packet enters the repeat table only here,
    /// because from a batch it can no longer be shed.
    pub(crate) fn fill(&mut self, batch: &mut Batch, limit: &BatchLimit, now: Nanos) {
        let tick = self.shared.repeats.tick(now);
        if self.has_backlog() {
            // Better-paying packets must not keep one waiting for ever.
            let longest_wait = self.max_wait * Nanos::from(WAIT_FACTOR);
            self.scheduler.review(batch::MAX_PACKETS, |packet, rank| {
                let limit = packet.slot.as_ref().map_or(self.max_wait, |_| longest_wait);
                rank.is_urgent |= now.saturating_sub(packet.meta.arrived) > limit;
            });
        }
        for turn in 0.. {
            if !limit.has_room(batch) {
                break;
            }
            let repeats = &self.shared.repeats;
            // Packets and their buckets leave the cache while they wait, which
            // they do only behind a backlog.
            if turn % GROUP == 0 && self.scheduler.len() > batch::MAX_PACKETS {
                let upcoming = || self.scheduler.upcoming(GROUP);
                upcoming().for_each(|packet| repeats.prefetch(packet.meta.repeat_key()));
                self.pool.prefetch(upcoming().map(|packet| &packet.bytes));
            }
            let check = |QueuedPacket { meta, slot, .. }: &QueuedPacket| {
                if slot.is_none() && now.saturating_sub(meta.arrived) > self.max_wait {
                    Err(Dropped::Expired)
                } else if repeats.record(meta.repeat_key(), tick) {
                    Ok(())
                } else {
                    Err(Dropped::Repeat)
                }
            };
            match self.scheduler.pop_checked(check) {
                Some((QueuedPacket { bytes, meta, slot }, Ok(()))) => {
                    if let Some(observed) = &self.observed {
                        observed.batched(&bytes, &mut batch.observed);
                    }
                    batch.push(self.pool.parts(&bytes), bytes.len(), meta, slot);
                    self.pool.release(bytes);
                }
                Some((packet, Err(why))) => self.discard(packet, why, now),
                None => break,
            }
        }
    }

    #[inline]
    fn discard(&mut self, packet: QueuedPacket, why: Dropped, now: Nanos) {
        let QueuedPacket { bytes, meta, .. } = packet;
        let outcome = match why {
            Dropped::Repeat => Outcome::Duplicate,
            Dropped::Evicted | Dropped::Expired => Outcome::Shed,
        };
        if let Some(observed) = &self.observed {
            observed.dropped(outcome, &bytes, &meta, &self.pool);
        }
        self.pool.release(bytes);
        self.recorder.end(&meta.trace, outcome, now);
        match why {
            Dropped::Repeat => self.counters.end(outcome),
            Dropped::Evicted => self.counters.end_shed(Count::ShedFull),
            Dropped::Expired => self.counters.end_shed(Count::ShedExpired),
        }
    }
}
