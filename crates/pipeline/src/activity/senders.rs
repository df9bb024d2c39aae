//! The busiest senders, in fixed memory.
//!
//! A sender's keyed hash chooses a bucket, and each bucket runs the algorithm of Misra and Gries,
//! "Finding repeated elements" (1982). A packet from a member adds one to its score. A packet from
//! any other sender replaces a member whose score is zero, or else subtracts one from every score.
//! So a sender with over an eighth of its bucket's packets keeps its place, however many others
//! there are. Scores also halve periodically, so that they follow recent traffic.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sigverify_base::{Counter, Nanos, SourceAddress};

use super::slot_key::SlotKey;
use super::trace::{PackedAddress, Trace, Verdict};
use crate::arrival::Identity;
use crate::histogram::add_each;
use crate::outcome::Outcome;

const BUCKETS: usize = 256;

/// With this many places, a bucket is one cache line.
const WAYS: usize = 7;

/// Scores halve every 8.6 seconds.
const EPOCH_BITS: u32 = 33;

/// One sender's packets. The counts start when the sender entered the table, so they are lower
/// bounds.
#[derive(Clone, Debug)]
pub struct SenderStats {
    /// Where its latest packet came from.
    pub address: SourceAddress,
    /// Its key and stake, if it is staked. It is then one sender wherever it sends from.
    pub identity: Option<Identity>,
    /// The number of the listener that its latest packet came by.
    pub listener: usize,
    /// When that packet arrived.
    pub last_seen: Nanos,
    /// The packets taken in.
    pub received: u64,
    /// The invalid packets that were [let through](crate::Policy::forward_invalid). They have outcomes too.
    pub would_drop: u64,
    outcomes: [u64; Outcome::ALL.len()],
    score: u64,
}

impl SenderStats {
    /// The packets that had this outcome.
    pub fn ended(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize]
    }

    fn merge(&mut self, other: &Self) {
        self.received += other.received;
        self.would_drop += other.would_drop;
        self.score += other.score;
        add_each(&mut self.outcomes, &other.outcomes);
        if other.last_seen > self.last_seen {
            (self.address, self.identity) = (other.address, other.identity);
            (self.listener, self.last_seen) = (other.listener, other.last_seen);
        }
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    /// The top bits of each member's key, or zero for a place that was never used.
    tags: [AtomicU32; WAYS],
    scores: [AtomicU32; WAYS],
    /// When the scores were last halved.
    epoch: AtomicU32,
}

impl Bucket {
    #[inline]
    fn find(&self, key: u64) -> Option<usize> {
        let mut tags = self.tags.iter();
        tags.position(|known| known.load(Relaxed) == tag(key))
    }

    #[inline]
    fn score(&self, way: usize, now: Nanos) -> u32 {
        let halvings = epoch(now).saturating_sub(self.epoch.load(Relaxed));
        self.scores[way].load(Relaxed).unbounded_shr(halvings)
    }
}

fn tag(key: u64) -> u32 {
    (key >> 32) as u32 | 1
}

fn epoch(now: Nanos) -> u32 {
    (now >> EPOCH_BITS) as u32
}

/// One sender's counts. Workers and owners see no arrivals, so they fill in only the first three
/// fields.
#[derive(Default)]
#[repr(C)]
struct Entry {
    key: SlotKey,
    outcomes: [Counter; Outcome::ALL.len()],
    would_drop: Counter,
    received: Counter,
    address: Counter,
    listener: Counter,
    last_seen: Counter,
    /// Zero if the sender has no identity.
    stake: Counter,
    identity: [Counter; 4],
}

impl Entry {
    fn stats(&self, score: u32) -> SenderStats {
        let words = self
            .identity
            .each_ref()
            .map(|word| word.get().to_le_bytes());
        let identity = Identity {
            key: std::array::from_fn(|index| words.as_flattened()[index]),
            weight: self.stake.get() as u32,
        };
        SenderStats {
            address: PackedAddress(self.address.get()).unpack(),
            identity: (identity.weight > 0).then_some(identity),
            listener: self.listener.get() as usize,
            last_seen: self.last_seen.get(),
            received: self.received.get(),
            would_drop: self.would_drop.get(),
            outcomes: self.outcomes.each_ref().map(Counter::get),
            score: score.into(),
        }
    }
}

/// The busiest senders that one thread has seen. That thread writes the table, and any may read it.
pub(super) struct SenderTable {
    buckets: Box<[Bucket]>,
    entries: Box<[[Entry; WAYS]]>,
}

impl SenderTable {
    pub(crate) const MEMORY: usize = BUCKETS * (size_of::<Bucket>() + WAYS * size_of::<Entry>());

    pub(crate) fn new() -> Self {
        Self {
            buckets: (0..BUCKETS).map(|_| Bucket::default()).collect(),
            entries: (0..BUCKETS).map(|_| Default::default()).collect(),
        }
    }

    /// Counts a packet that an intake has received.
    #[inline]
    pub(crate) fn count_arrival(&self, trace: &Trace, identity: Option<&Identity>, now: Nanos) {
        self.count(trace.sender, now, |entry| {
            entry.received.add(1);
            entry.address.set(trace.address.0);
            entry.listener.set(trace.listener.into());
            entry.last_seen.set(now);
            let stake = identity.map_or(0, |identity| identity.weight.max(1));
            entry.stake.set(stake.into());
            if let Some(identity) = identity {
                for (word, bytes) in entry.identity.iter().zip(identity.key.as_chunks().0) {
                    word.set(u64::from_le_bytes(*bytes));
                }
            }
        });
    }

    /// Counts the outcome of a packet that has ended at a worker or an owner, neither of which
    /// counts arrivals.
    #[inline]
    pub(crate) fn count_outcome(&self, trace: &Trace, outcome: Outcome, now: Nanos) {
        self.count(trace.sender, now, |entry| {
            entry.outcomes[outcome as usize].add(1);
            if trace.verdict != Verdict::Valid && outcome != Outcome::BadSignature {
                entry.would_drop.add(1);
            }
        });
    }

    /// Adds the outcome of a packet whose arrival was counted here.
    #[inline]
    pub(crate) fn add_outcome(&self, key: u64, outcome: Outcome) {
        if let Some(entry) = self.find(key) {
            entry.outcomes[outcome as usize].add(1);
        }
    }

    #[inline]
    fn find(&self, key: u64) -> Option<&Entry> {
        let index = key as usize % BUCKETS;
        Some(&self.entries[index][self.buckets[index].find(key)?])
    }

    /// Scores one packet, and calls `update` if its sender has or gets a place.
    #[inline]
    fn count(&self, key: u64, now: Nanos, update: impl FnOnce(&Entry)) {
        let index = key as usize % BUCKETS;
        let (bucket, entries) = (&self.buckets[index], &self.entries[index]);
        let Bucket { tags, scores, .. } = bucket;
        if epoch(now) > bucket.epoch.load(Relaxed) {
            (0..WAYS).for_each(|way| scores[way].store(bucket.score(way, now), Relaxed));
            bucket.epoch.store(epoch(now), Relaxed);
        }
        if let Some(way) = bucket.find(key) {
            scores[way].store(scores[way].load(Relaxed).saturating_add(1), Relaxed);
            return update(&entries[way]);
        }
        let zero =
            |words: &[AtomicU32; WAYS]| words.iter().position(|word| word.load(Relaxed) == 0);
        // A silent sender stays listed for as long as the bucket has unused places.
        let Some(way) = zero(tags).or_else(|| zero(scores)) else {
            let lower = |score: &AtomicU32| score.store(score.load(Relaxed) - 1, Relaxed);
            return scores.iter().for_each(lower);
        };
        tags[way].store(tag(key), Relaxed);
        scores[way].store(1, Relaxed);
        let entry = &entries[way];
        entry.key.replace(key, || {
            entry.received.set(0);
            entry.would_drop.set(0);
            entry.outcomes.iter().for_each(|count| count.set(0));
            update(entry);
        });
    }

    fn members(&self, now: Nanos) -> impl Iterator<Item = (u64, SenderStats)> {
        (0..BUCKETS * WAYS).filter_map(move |place| {
            let (index, way) = (place / WAYS, place % WAYS);
            let (entry, score) = (
                &self.entries[index][way],
                self.buckets[index].score(way, now),
            );
            let key = entry.key.get();
            entry.key.read(key, || (key, entry.stats(score)))
        })
    }

    fn get(&self, key: u64) -> Option<SenderStats> {
        let entry = self.find(key)?;
        entry.key.read(key, || entry.stats(0))
    }
}

/// Merges the intakes' senders, and adds the outcomes that the workers have counted for them.
pub(super) fn busiest<'a>(
    intakes: impl Iterator<Item = &'a SenderTable>,
    workers: impl Iterator<Item = &'a SenderTable> + Clone,
    limit: usize,
    now: Nanos,
) -> Vec<SenderStats> {
    // A reload that changes an address's weight changes its key, so one sender can have several
    // keys.
    let mut by_name = HashMap::<_, (SenderStats, BTreeSet<u64>)>::new();
    for (key, stats) in intakes.flat_map(|table| table.members(now)) {
        let name = stats
            .identity
            .map(|identity| identity.key)
            .ok_or(stats.address);
        let known = by_name.entry(name).and_modify(|(sum, _)| sum.merge(&stats));
        known.or_insert((stats, BTreeSet::new())).1.insert(key);
    }
    let mut senders: Vec<_> = by_name.into_values().collect();
    senders
        .sort_unstable_by_key(|(stats, _)| Reverse((stats.score, stats.received, stats.address)));
    let with_outcomes = |(mut stats, keys): (SenderStats, BTreeSet<u64>)| {
        for table in workers.clone() {
            for counts in keys.iter().filter_map(|&key| table.get(key)) {
                add_each(&mut stats.outcomes, &counts.outcomes);
                stats.would_drop += counts.would_drop;
            }
        }
        // A worker may have known the sender for longer than the intake has, and so have counted
        // more outcomes than the intake has arrivals.
        stats.received = stats.received.max(stats.outcomes.iter().sum());
        stats
    };
    senders.into_iter().take(limit).map(with_outcomes).collect()
}
