//! The packets that an intake holds for the workers, less their repeats.

use std::sync::Arc;

use sigverify_base::{Account, Backing, Nanos, Rank, Scheduler, Slot, nanos};
use sigverify_host::prefetch;
use sigverify_transaction::MAX_SIZE;
use slab::Slab;

use crate::activity::{Ledger, Role};
use crate::batch::{self, Batch, BatchLimit};
use crate::config::{Config, WAIT_FACTOR};
use crate::counters::Gauge;
use crate::credit::Credit;
use crate::outcome::{Cause, ShedReason};
use crate::packet::{Meta, priority};
use crate::pool::{self, Pool, PoolPacket};
use crate::senders::Senders;
use crate::shared::Shared;

/// How many packets are taken in before they are looked up in the repeat table, which
/// gives its buckets time to reach the cache.
const GROUP: usize = 32;

/// The queue orders packets by priority once this many are waiting. Fewer are only gathering behind
/// busy workers for a few milliseconds, so they keep their order of arrival.
const BACKLOG: usize = 4 * batch::MAX_PACKETS;

struct QueuedPacket {
    bytes: PoolPacket,
    /// The key of its metadata.
    meta: usize,
    /// A packet with a slot was acknowledged to its sender, so it is never shed.
    slot: Option<Slot>,
}

pub(crate) struct IntakeQueue {
    pub senders: Senders,
    pub ledger: Arc<Ledger>,
    pub credit: Credit,
    pool: Pool,
    /// The packets' metadata stays in place, so that the scheduler has little to move.
    metas: Slab<Meta>,
    /// Packets that are in the pool, but not yet checked for repeats or scheduled. Those that found a
    /// backlog have their priority.
    group: Vec<(QueuedPacket, Option<u64>)>,
    scheduler: Scheduler<QueuedPacket>,
    max_wait: Nanos,
}

impl IntakeQueue {
    pub(crate) fn new(config: &Config, shared: &Arc<Shared>) -> Self {
        let pool = Pool::new(Self::pool_size(config));
        let ledger = shared.ledger(Role::Intake, config.signature_memory / 2 / config.intakes);
        ledger.counters.set(Gauge::PoolBytes, pool.size() as u64);
        let mut scheduler = Scheduler::new(pool.size() / pool::CHUNK, batch::TYPICAL_COST);
        if config.stream_intakes > 0 {
            scheduler.keep(|packet: &QueuedPacket| packet.slot.is_some());
        }
        Self {
            senders: Senders::new(shared),
            ledger,
            credit: Credit::new(config),
            group: Vec::with_capacity(GROUP),
            scheduler,
            metas: Slab::with_capacity(pool.size() / pool::CHUNK),
            pool,
            max_wait: nanos(config.queue_wait),
        }
    }

    fn pool_size(config: &Config) -> usize {
        let for_streams = Credit::reserve(config) + GROUP * MAX_SIZE;
        config.queue_memory.max(for_streams)
    }

    pub(crate) fn memory(config: &Config) -> usize {
        let size = Self::pool_size(config);
        let packets = size / pool::CHUNK;
        Pool::memory(size)
            + Scheduler::<QueuedPacket>::memory(packets)
            + packets * size_of::<Result<Meta, usize>>()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.scheduler.is_empty() && self.group.is_empty()
    }

    pub(crate) fn establish(&mut self, key: u64) {
        self.scheduler.establish(key);
    }

    pub(crate) fn update_gauges(&self) {
        let counters = &self.ledger.counters;
        counters.set(Gauge::Queued, self.scheduler.len() as u64);
        counters.set(Gauge::Sources, self.scheduler.sources() as u64);
        counters.set(Gauge::PoolBytesUsed, self.pool.used() as u64);
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.scheduler.len() >= BACKLOG || self.pool.used() > self.pool.size() / 4
    }

    /// Copies a packet into the queue. `account` is that of the packet's connection, if it came as
    /// a stream.
    #[inline(always)]
    pub(crate) fn push(&mut self, bytes: &[u8], meta: Meta, account: Option<&Account>, now: Nanos) {
        let is_staked = meta.source.is_staked();
        let slot =
            account.and_then(|account| self.credit.take_slot(account, is_staked, bytes.len()));
        self.senders.shared.repeats.prefetch(meta.repeat_key());
        self.senders.shared.established.prefetch(meta.source.key);
        let priority = match meta.layout {
            _ if !self.has_backlog() => None,
            Ok(layout) => Some(priority(layout.view(bytes))),
            Err(_) => Some(0),
        };
        let (bytes, meta) = (self.pool.store(bytes), self.metas.insert(meta));
        self.group
            .push((QueuedPacket { bytes, meta, slot }, priority));
        if self.group.len() == GROUP {
            self.enqueue_group(now);
        }
    }

    /// Drops the group's repeats, schedules the rest, and frees room in the pool for the next group.
    ///
    /// Nothing enters the repeat table yet. A queued packet may still be shed, and its entry would
    /// then have kept out a copy that would have got through.
    pub(crate) fn enqueue_group(&mut self, now: Nanos) {
        let tick = self.senders.shared.repeats.tick(now);
        let mut group = std::mem::take(&mut self.group);
        for (packet, priority) in group.drain(..) {
            let (meta, shared) = (&mut self.metas[packet.meta], &self.senders.shared);
            if shared.repeats.contains(meta.repeat_key(), tick) {
                self.discard(packet, Cause::Repeat, now);
            } else {
                meta.queued = now;
                meta.source = shared.established.classify(meta.source, now);
                let len = packet.bytes.len();
                // A malformed packet is charged for one signature, or junk would get a larger share.
                let cost = batch::cost(meta.signature_count().max(1), len);
                let size = pool::footprint(len) as u32;
                let rank = priority.map_or(Rank::IN_ORDER, |priority| {
                    Rank::new(priority, Backing::Unchecked)
                });
                self.scheduler.push(meta.source, cost, size, rank, packet);
            }
        }
        self.group = group;
        if self.pool.free() < GROUP * MAX_SIZE {
            for packet in self.scheduler.eviction_candidates(GROUP) {
                self.pool.prefetch_link(&packet.bytes);
                prefetch(&self.metas[packet.meta].trace);
            }
        }
        while self.pool.free() < GROUP * MAX_SIZE
            && let Some(packet) = self.scheduler.evict()
        {
            self.discard(packet, Cause::Shed(ShedReason::QueueFull), now);
        }
    }

    /// Fills a batch in fair order. A packet enters the repeat table only here,
    /// because from a batch it can no longer be shed.
    pub(crate) fn fill(&mut self, batch: &mut Batch, limit: &BatchLimit, now: Nanos) {
        let tick = self.senders.shared.repeats.tick(now);
        if self.has_backlog() {
            // A packet that has waited too long becomes urgent, so that its sender's better-paying
            // packets cannot keep it waiting for ever.
            let longest_wait = self.max_wait * Nanos::from(WAIT_FACTOR);
            self.scheduler.review(batch::MAX_PACKETS, |packet, rank| {
                let limit = packet.slot.as_ref().map_or(self.max_wait, |_| longest_wait);
                rank.is_urgent |= now.saturating_sub(self.metas[packet.meta].arrived) > limit;
            });
        }
        for turn in 0.. {
            if !limit.has_room(batch) {
                break;
            }
            let repeats = &self.senders.shared.repeats;
            // Behind a backlog, packets wait for so long that they and their buckets in the repeat
            // table leave the cache. So fetch the next few ahead of their turns.
            if turn % GROUP == 0 && self.scheduler.len() > batch::MAX_PACKETS {
                let upcoming = || self.scheduler.upcoming(GROUP);
                upcoming()
                    .for_each(|packet| repeats.prefetch(self.metas[packet.meta].repeat_key()));
                self.pool.prefetch(upcoming().map(|packet| &packet.bytes));
            }
            let check = |QueuedPacket { meta, slot, .. }: &QueuedPacket| {
                let meta = &self.metas[*meta];
                if slot.is_none() && now.saturating_sub(meta.arrived) > self.max_wait {
                    Err(Cause::Shed(ShedReason::Expired))
                } else if repeats.record(meta.repeat_key(), tick) {
                    Ok(())
                } else {
                    Err(Cause::Repeat)
                }
            };
            match self.scheduler.pop_checked(check) {
                Some((QueuedPacket { bytes, meta, slot }, Ok(()))) => {
                    let meta = self.metas.remove(meta);
                    batch.push(self.pool.parts(&bytes), bytes.len(), meta, slot);
                    self.pool.release(bytes);
                }
                Some((packet, Err(cause))) => self.discard(packet, cause, now),
                None => break,
            }
        }
    }

    #[inline]
    fn discard(&mut self, packet: QueuedPacket, cause: Cause, now: Nanos) {
        let (bytes, meta) = (packet.bytes, self.metas.remove(packet.meta));
        let policy = &self.senders.snapshot.policy;
        policy.observe(|| meta.rejection(cause), self.pool.parts(&bytes));
        self.pool.release(bytes);
        self.ledger.reject(&meta.trace, cause, 0, now);
    }
}
