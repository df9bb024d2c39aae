//! What each thread counts for itself, and the sums that readers make of it.

use std::array;
use std::ops::Index;

use sigverify_base::{Counter, Nanos, counter_keys, labelled};
use sigverify_chain::Reason;
use sigverify_transaction::Malformed;

use crate::histogram::{Histogram, Latencies};
use crate::listeners::Listeners;
use crate::outcome::{ChainAction, Outcome, RefusalReason, ShedReason};

labelled! {
    /// A part of a packet's path through the pipeline, whose latency is measured.
    Stage {
        /// From its arrival until it is queued or dropped.
        Ingest = "ingest",
        /// From there until a worker takes it.
        Queue = "queue",
        /// From there until its batch has verdicts.
        Verify = "verify",
        /// From there until the first destination has sent it.
        Forward = "forward",
        /// All of these, for a forwarded packet.
        Total = "total",
    }
}

labelled! {
    /// Whether a sender has an [`Identity`](crate::Identity).
    SenderClass {
        /// It has no stake.
        Unstaked = "unstaked",
        /// It has proven a key that has stake.
        Staked = "staked",
    }
}

labelled! {
    /// A counter without labels. These rows are its metric's name and help too.
    Count {
        /// Packets taken in.
        Received = "packets_received",
        /// Bytes taken in.
        ReceivedBytes = "received_bytes",
        /// Bytes of forwarded packets, each counted once.
        ForwardedBytes = "forwarded_bytes",
        /// Signatures checked, good or bad.
        Signatures = "signatures_verified",
        /// Batches verified.
        Batches = "batches",
        /// Vector lanes computed.
        LanesRun = "lanes_run",
        /// Vector lanes that held a signature.
        LanesUsed = "lanes_used",
        /// Signatures whose key had a table.
        Hits = "hot_key_hits",
        /// Signatures whose key had none.
        Misses = "hot_key_misses",
        /// Tables built.
        TablesBuilt = "hot_key_tables_built",
        /// Tables that gave way to another.
        Evictions = "hot_key_evictions",
    }
}

labelled! {
    /// Like [`Count`], but for a figure that goes down as well as up.
    Gauge {
        /// Packets waiting in the fair queues.
        Queued = "queue_depth",
        /// Sources with a packet waiting.
        Sources = "queue_sources",
        /// The size of the packet pools.
        PoolBytes = "pool_bytes",
        /// The part of the packet pools that is in use.
        PoolBytesUsed = "pool_used_bytes",
        /// Batches with or waiting for a worker.
        BatchesOut = "batches_in_flight",
    }
}

/// The counters that have labels of several kinds, or a unit other than packets.
#[derive(Clone, Copy)]
pub enum Of {
    /// Nanoseconds spent verifying and sending.
    BusyNanos,
    /// The lamports that verified transactions with this outcome have offered.
    Fees(Outcome),
    /// Packets that would have had this outcome, had invalid ones not been forwarded.
    WouldDrop(Outcome),
    /// Packets of one class of senders that had this outcome.
    Class(SenderClass, Outcome),
    /// Packets that failed a chain rule for this reason, by what became of them.
    Chain(ChainAction, Reason),
    /// Packets that the listener with this number has taken in.
    Listener(usize, SenderClass),
    /// Streams that the listener with this number granted to senders who wanted more than their
    /// rate allowed.
    Throttled(usize, SenderClass),
}

/// Each kind of [`Of`] has this many places in the array of counters, which is enough for the kind
/// with the most labels.
const PLACES: usize = Listeners::MAX * SenderClass::ALL.len();

counter_keys! {
    Key:
    Count, Count::ALL.len(), |count| count as usize;
    Gauge, Gauge::ALL.len(), |gauge| gauge as usize;
    Outcome, Outcome::ALL.len(), |outcome| outcome as usize;
    Malformed, Malformed::ALL.len(), |reason| reason as usize;
    RefusalReason, RefusalReason::ALL.len(), |reason| reason as usize;
    ShedReason, ShedReason::ALL.len(), |reason| reason as usize;
    Of, 7 * PLACES, |of| match of {
        Of::BusyNanos => 0,
        Of::Fees(outcome) => PLACES + outcome as usize,
        Of::WouldDrop(outcome) => 2 * PLACES + outcome as usize,
        Of::Class(class, outcome) => 3 * PLACES + 2 * outcome as usize + class as usize,
        Of::Chain(action, reason) => 4 * PLACES + 4 * reason as usize + action as usize,
        Of::Listener(number, class) => 5 * PLACES + 2 * number + class as usize,
        Of::Throttled(number, class) => 6 * PLACES + 2 * number + class as usize,
    };
}

/// The counters that one thread writes in one role.
pub(crate) struct Counters {
    counts: [Counter; COUNTERS],
    stages: [Histogram; Stage::ALL.len()],
}

impl Counters {
    pub(crate) fn new() -> Self {
        Self {
            counts: array::from_fn(|_| Counter::default()),
            stages: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn add(&self, key: impl Key, amount: u64) {
        self.counts[key.index()].add(amount);
    }

    #[inline]
    pub(crate) fn set(&self, key: impl Key, value: u64) {
        self.counts[key.index()].set(value);
    }

    pub(crate) fn time(&self, stage: Stage, from: Nanos, to: Nanos, packets: usize) {
        self.stages[stage as usize].record(to.saturating_sub(from), packets as u64);
    }
}

/// Times packets that leave a stage together. Neighbouring packets mostly entered it together too,
/// so the timer records each such run in one step. It records the last run when it is dropped.
pub(crate) struct Timer<'a> {
    counters: &'a Counters,
    stage: Stage,
    from: Nanos,
    to: Nanos,
    packets: usize,
}

impl<'a> Timer<'a> {
    pub(crate) fn new(counters: &'a Counters, stage: Stage, to: Nanos) -> Self {
        Self {
            counters,
            stage,
            from: to,
            to,
            packets: 0,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, from: Nanos) {
        if from != self.from {
            self.record();
            self.from = from;
        }
        self.packets += 1;
    }

    fn record(&mut self) {
        if let packets @ 1.. = std::mem::take(&mut self.packets) {
            self.counters.time(self.stage, self.from, self.to, packets);
        }
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.record();
    }
}

/// The sum of some threads' counters, indexed by any [`Key`]. The figures are consistent with
/// each other only while the pipeline is idle.
#[derive(Clone, Debug)]
pub struct Snapshot {
    counts: Vec<u64>,
    stages: [Latencies; Stage::ALL.len()],
}

impl Snapshot {
    pub(crate) fn sum<'a>(threads: impl IntoIterator<Item = &'a Counters>) -> Self {
        let (mut counts, mut stages) = (vec![0_u64; COUNTERS], <[Latencies; _]>::default());
        for thread in threads {
            for (sum, count) in counts.iter_mut().zip(&thread.counts) {
                *sum = sum.wrapping_add(count.get());
            }
            for (sum, histogram) in stages.iter_mut().zip(&thread.stages) {
                sum.add(histogram);
            }
        }
        Self { counts, stages }
    }

    /// Packets that have an outcome. At rest, that is all that were received.
    pub fn ended(&self) -> u64 {
        Outcome::ALL.iter().map(|&outcome| self[outcome]).sum()
    }

    /// How long packets took in a stage.
    pub fn stage(&self, stage: Stage) -> &Latencies {
        &self.stages[stage as usize]
    }

    /// Counts packets from [refused ranges](crate::SourceRules::refused_ranges) that a transport
    /// dropped by itself, as an intake would have counted them.
    pub fn add_refused(&mut self, listener: usize, packets: u64, bytes: u64) {
        for index in [
            Count::Received.index(),
            Outcome::Refused.index(),
            RefusalReason::Source.index(),
            Of::Listener(listener, SenderClass::Unstaked).index(),
            Of::Class(SenderClass::Unstaked, Outcome::Refused).index(),
        ] {
            self.counts[index] += packets;
        }
        self.counts[Count::ReceivedBytes.index()] += bytes;
        self.stages[Stage::Ingest as usize].counts[0] += packets;
    }
}

impl<K: Key> Index<K> for Snapshot {
    type Output = u64;

    fn index(&self, key: K) -> &u64 {
        &self.counts[key.index()]
    }
}
