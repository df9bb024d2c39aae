//! The first half of the pipeline: from arrival to a batch for a worker.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;

use polymur_hash::PolymurHash;
use sigverify_transaction::{MAX_SIZE, Malformed, Transaction};

use crate::Pipeline;
use crate::address::SourceAddress;
use crate::batch::{self, Batch, BatchLimit, Meta};
use crate::counters::{Count, Counters, Outcome, Stage};
use crate::destination::Listeners;
use crate::fair_queue::Source;
use crate::handoff::Handoff;
use crate::observer::{PoolSources, RejectObserver};
use crate::pool::{self, Pool, PoolPacket};
use crate::repeats::{Fingerprint, RepeatTable};
use crate::sources::{SourceRules, Treatment};
use crate::tiers::Tiers;
use crate::time::{Clock, Nanos, nanos};

/// How many packets are looked up in the repeat table together, so that their
/// cache misses overlap.
const GROUP: usize = 32;

/// A packet as it comes in, by whatever transport.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// The packet.
    pub bytes: &'a [u8],
    /// Whether it was too long to receive, so that `bytes` is only its start.
    pub oversized: bool,
    /// Where it came from.
    pub address: IpAddr,
    /// Its source port, which is only passed on to a [`RejectObserver`].
    pub port: u16,
    /// Who sent it, if the transport has proven that.
    pub identity: Option<Identity>,
    /// The number of the listener that it came by, below [`Listeners::MAX`].
    pub listener: usize,
}

/// A staked sender, which is one source wherever it sends from. Under overload
/// these share four fifths of the work, and all other sources the rest.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Its public key.
    pub key: [u8; 32],
    /// Its weight among the others that have an identity. A refused address stays refused.
    pub weight: u32,
}

struct QueuedPacket {
    bytes: PoolPacket,
    meta: Meta,
}

/// Why a packet that reached the head of the queue is not verified after all.
enum Dropped {
    Expired,
    Repeat,
}

/// Filters arriving packets, queues the rest fairly, and feeds the workers.
pub struct Intake {
    rules: Arc<SourceRules>,
    hasher: PolymurHash,
    repeats: Arc<RepeatTable>,
    pool: Pool,
    /// Packets that are in the pool, but not yet checked for repeats or queued.
    group: Vec<(Source, QueuedPacket)>,
    /// When the packets since the last `dispatch` began to arrive, and how many there are.
    untimed: Option<(Nanos, usize)>,
    queue: Tiers<QueuedPacket>,
    max_wait: Nanos,
    batch_limit: BatchLimit,
    handoff: Handoff,
    counters: Arc<Counters>,
    observed: Option<PoolSources>,
}

impl Intake {
    /// A worker calls `waker` when [`Intake::dispatch`] has left a backlog and
    /// can now go on.
    pub fn new(pipeline: &Pipeline, waker: Waker) -> Self {
        let pool = Pool::new(pipeline.config.queue_memory);
        let counters = Arc::<Counters>::default();
        counters.set(Count::PoolBytes, pool.size());
        Self {
            rules: Arc::default(),
            hasher: pipeline.hasher.clone(),
            repeats: Arc::clone(&pipeline.repeats),
            group: Vec::with_capacity(GROUP),
            untimed: None,
            queue: Tiers::new(pool.size() / pool::CHUNK),
            pool,
            max_wait: nanos(pipeline.config.queue_wait),
            batch_limit: BatchLimit::new(),
            handoff: Handoff::new(pipeline, waker),
            counters,
            observed: None,
        }
    }

    /// Applies `rules` to the packets that arrive from now on.
    pub fn set_rules(&mut self, rules: Arc<SourceRules>) {
        self.rules = rules;
    }

    /// The former name of [`Intake::set_reject_observer`].
    #[deprecated = "renamed to `set_reject_observer`"]
    pub fn set_witness(&mut self, witness: Option<Arc<dyn RejectObserver>>) {
        self.set_reject_observer(witness);
    }

    /// Reports to `observer` each packet that arrives from now on and is rejected.
    pub fn set_reject_observer(&mut self, observer: Option<Arc<dyn RejectObserver>>) {
        self.observed = observer.map(|observer| PoolSources::new(observer, &self.pool));
    }

    /// This intake's counters, which any thread may read.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// Whether, as of the last [`Intake::dispatch`], workers are done with all its packets.
    pub fn is_idle(&self) -> bool {
        self.pool.free() == self.pool.size() && self.handoff.out() == 0
    }

    /// How many packets a sender has in the fair queue; `None` if its address is refused.
    pub fn waiting(&self, address: IpAddr, identity: Option<Identity>) -> Option<usize> {
        Some(self.queue.waiting(self.source(address, &identity)?))
    }

    /// Takes in a packet, copying what it keeps. There is always room: if need
    /// be, the source with the most waiting loses a packet.
    pub fn accept(&mut self, arrival: &Arrival, now: Nanos) {
        assert!(arrival.listener < Listeners::MAX);
        let bytes = arrival.bytes;
        self.counters.add(Count::Received, 1);
        self.counters.add(Count::ReceivedBytes, bytes.len());
        self.untimed.get_or_insert((now, 0)).1 += 1;

        let Some(source) = self.source(arrival.address, &arrival.identity) else {
            self.observe_arrival(Outcome::Refused, arrival, now);
            return self.counters.end(Outcome::Refused);
        };
        let layout = match Transaction::parse(bytes) {
            _ if arrival.oversized => return self.malformed(Malformed::Oversized, arrival, now),
            Err(reason) => return self.malformed(reason, arrival, now),
            Ok(transaction) => transaction.layout(),
        };
        let meta = Meta {
            layout,
            listener: arrival.listener as u8,
            fingerprint: Fingerprint(self.hasher.hash(bytes)),
            arrived: now,
            queued: now,
        };
        let bytes = self.pool.store(bytes);
        if let Some(observed) = &mut self.observed {
            observed.stored(&bytes, arrival);
        }
        self.group.push((source, QueuedPacket { bytes, meta }));
        if self.group.len() == GROUP {
            self.enqueue_group(now);
        }
    }

    /// Gives the workers as many batches as they have room for. Call it after
    /// each run of [`Intake::accept`], and when woken. It never waits for a
    /// batch to fill: batches grow only because packets gather while workers are busy.
    pub fn dispatch(&mut self, clock: &impl Clock) {
        let now = clock.now();
        if let Some((since, packets)) = self.untimed.take() {
            self.enqueue_group(now);
            self.counters.time(Stage::Ingest, since, now, packets);
        }
        loop {
            let ready = self.queue.len() > 0 && self.handoff.has_room();
            self.handoff.reclaim(|batch| self.batch_limit.learn(batch));
            let Some(mut batch) = ready.then(|| self.handoff.take()).flatten() else {
                break;
            };
            self.fill(&mut batch, now);
            self.handoff.send(batch);
        }
        self.counters.set(Count::Queued, self.queue.len());
        self.counters.set(Count::Sources, self.queue.sources());
        self.counters
            .set(Count::PoolBytesUsed, self.pool.size() - self.pool.free());
        self.counters.set(Count::BatchesOut, self.handoff.out());
    }

    fn malformed(&self, reason: Malformed, arrival: &Arrival, now: Nanos) {
        self.observe_arrival(Outcome::Malformed, arrival, now);
        self.counters.end_malformed(reason);
    }

    fn observe_arrival(&self, outcome: Outcome, arrival: &Arrival, now: Nanos) {
        if let Some(observed) = &self.observed {
            observed.rejected_on_arrival(outcome, arrival, now);
        }
    }

    /// `None` if the address is refused.
    #[inline(always)]
    fn source(&self, address: IpAddr, identity: &Option<Identity>) -> Option<Source> {
        let address = address.to_canonical();
        let Treatment::Weight(weight) = self.rules.treatment(address) else {
            return None;
        };
        // The weight is part of the key, so that an address with a rule of its
        // own does not share a flow with the rest of its /64.
        let source = |name: &[u8], weight: u32| Source {
            key: self.hasher.hash_with_tweak(name, weight.into()),
            weight,
            staked: identity.is_some(),
        };
        Some(match (identity, SourceAddress::new(address).network()) {
            (Some(identity), _) => source(&identity.key, identity.weight),
            (None, IpAddr::V4(address)) => source(&address.octets(), weight),
            (None, IpAddr::V6(address)) => source(&address.octets(), weight),
        })
    }

    /// Drops the group's repeats, queues the rest, and frees room in the pool for the next group.
    ///
    /// Nothing enters the repeat table yet. A queued packet may still be shed, and must
    /// not have kept out a copy that would have got through.
    fn enqueue_group(&mut self, now: Nanos) {
        let tick = self.repeats.tick(now);
        self.repeats
            .prefetch(self.group.iter().map(|(_, packet)| packet.meta.fingerprint));
        for (source, packet) in self.group.drain(..) {
            if self.repeats.contains(packet.meta.fingerprint, tick) {
                if let Some(observed) = &self.observed {
                    observed.dropped(Outcome::Duplicate, &packet.bytes, &packet.meta, &self.pool);
                }
                self.pool.release(packet.bytes);
                self.counters.end(Outcome::Duplicate);
            } else {
                let meta = Meta {
                    queued: now,
                    ..packet.meta
                };
                let cost = batch::cost(meta.layout, packet.bytes.len());
                self.queue
                    .push(source, cost, QueuedPacket { meta, ..packet });
            }
        }
        while self.pool.free() < GROUP * MAX_SIZE
            && let Some(packet) = self.queue.evict()
        {
            if let Some(observed) = &self.observed {
                observed.dropped(Outcome::Shed, &packet.bytes, &packet.meta, &self.pool);
            }
            self.pool.release(packet.bytes);
            self.counters.end_shed(Count::ShedFull);
        }
    }

    /// Fills a batch in fair order. A packet enters the repeat table only here,
    /// because from a batch it can no longer be shed.
    fn fill(&mut self, batch: &mut Batch, now: Nanos) {
        let tick = self.repeats.tick(now);
        let judge = |packet: &QueuedPacket| {
            if now.saturating_sub(packet.meta.arrived) > self.max_wait {
                Err(Dropped::Expired)
            } else if self.repeats.record(packet.meta.fingerprint, tick) {
                Ok(())
            } else {
                Err(Dropped::Repeat)
            }
        };
        for turn in 0.. {
            if !self.batch_limit.has_room(batch) {
                break;
            }
            // Packets and their buckets leave the cache while they wait.
            if turn % GROUP == 0 {
                let upcoming = || self.queue.upcoming(GROUP);
                self.pool.prefetch(upcoming().map(|packet| &packet.bytes));
                self.repeats
                    .prefetch(upcoming().map(|packet| packet.meta.fingerprint));
            }
            let Some((QueuedPacket { bytes, meta }, verdict)) = self.queue.pop(judge) else {
                break;
            };
            if let Some(observed) = &self.observed {
                let show = |outcome| observed.dropped(outcome, &bytes, &meta, &self.pool);
                match verdict {
                    Ok(()) => observed.batched(&bytes, batch),
                    Err(Dropped::Expired) => show(Outcome::Shed),
                    Err(Dropped::Repeat) => show(Outcome::Duplicate),
                }
            }
            match verdict {
                Ok(()) => batch.push(self.pool.parts(&bytes), bytes.len(), meta),
                Err(Dropped::Expired) => self.counters.end_shed(Count::ShedExpired),
                Err(Dropped::Repeat) => self.counters.end(Outcome::Duplicate),
            }
            self.pool.release(bytes);
        }
    }
}
