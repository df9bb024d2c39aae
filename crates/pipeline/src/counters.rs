//! What each thread counts for itself, and the sums that readers make of it.

use std::ops::Index;

use sigverify_base::{Counter, Nanos};
use sigverify_chain::Reason;
use sigverify_transaction::Malformed;

use crate::histogram::{Histogram, Latencies, add_each};

/// How a packet ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Sent to at least one destination.
    Forwarded,
    /// Not a transaction.
    Malformed,
    /// A copy of a recent packet.
    Duplicate,
    /// At least one signature failed.
    BadSignature,
    /// Dropped by a source rule or a chain rule.
    Refused,
    /// Dropped unverified, for lack of capacity.
    Shed,
    /// Valid, but no destination sent it.
    SendFailed,
}

impl Outcome {
    /// Every outcome.
    pub const ALL: [Self; 7] = [
        Self::Forwarded,
        Self::Malformed,
        Self::Duplicate,
        Self::BadSignature,
        Self::Refused,
        Self::Shed,
        Self::SendFailed,
    ];

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Malformed => "malformed",
            Self::Duplicate => "duplicate",
            Self::BadSignature => "bad_signature",
            Self::Refused => "refused",
            Self::Shed => "shed",
            Self::SendFailed => "send_failed",
        }
    }
}

/// Why a source rule [refused](Outcome::Refused) a packet. Chain rules have a [`Reason`] instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalReason {
    /// A rule refuses its address.
    Source,
    /// Its sender was above the rate that a rule gives it.
    Rate,
}

impl RefusalReason {
    /// Every reason.
    pub const ALL: &[Self] = &[Self::Source, Self::Rate];

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Rate => "rate",
        }
    }
}

/// Why a packet would have been dropped, had it not been for
/// [`Policy::forward_invalid`](crate::Policy::forward_invalid). It has an [`Outcome`] too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WouldDrop {
    /// It is not a transaction.
    Malformed,
    /// At least one signature failed.
    BadSignature,
}

impl WouldDrop {
    /// Every reason.
    pub const ALL: &[Self] = &[Self::Malformed, Self::BadSignature];

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed => Outcome::Malformed.label(),
            Self::BadSignature => Outcome::BadSignature.label(),
        }
    }
}

/// What became of a transaction that failed a chain rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChainAction {
    /// Its outcome is [`Outcome::Refused`].
    Refused,
    /// It went on only because of [`Policy::forward_invalid`](crate::Policy::forward_invalid).
    WouldRefuse,
    /// It went on within the doubtful rate.
    Passed,
    /// It went on because its doubt was only that something is unknown.
    Cleared,
}

impl ChainAction {
    pub(crate) const COUNT: usize = Self::Cleared as usize + 1;
}

/// A part of a packet's path through the pipeline, whose latency is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// From its arrival until it is queued or dropped.
    Ingest,
    /// From there until a worker takes it.
    Queue,
    /// From there until its batch has verdicts.
    Verify,
    /// From there until the first destination has sent it.
    Forward,
    /// All of these, for a forwarded packet.
    Total,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: [Self; 5] = [
        Self::Ingest,
        Self::Queue,
        Self::Verify,
        Self::Forward,
        Self::Total,
    ];

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Queue => "queue",
            Self::Verify => "verify",
            Self::Forward => "forward",
            Self::Total => "total",
        }
    }
}

/// Any other counter or gauge. Those that say "now" go down as well as up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Packets taken in.
    Received,
    /// Their bytes.
    ReceivedBytes,
    /// Bytes of the forwarded packets, each counted once.
    ForwardedBytes,
    /// Packets shed because the pool was full.
    ShedFull,
    /// Packets shed because they had waited too long.
    ShedExpired,
    /// Signatures checked.
    Signatures,
    /// Batches verified.
    Batches,
    /// Nanoseconds spent verifying and sending.
    BusyNanos,
    /// Packets in the fair queue now.
    Queued,
    /// Sources with a packet in the fair queue now.
    Sources,
    /// The pool's size in bytes.
    PoolBytes,
    /// Bytes of the pool in use now.
    PoolBytesUsed,
    /// Batches away from their intake now.
    BatchesOut,
}

/// No fee counts as more than these 1,000 SOL. Anyone can sign for an empty account and claim
/// 2⁶⁴ lamports, which would wrap the sum with every transaction.
const MAX_FEE: u64 = 1_000_000_000_000;

const COUNTS: usize = Count::BatchesOut as usize + 1;

/// The counters of one intake, worker or ledger, on cache lines of their own.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    counts: [Counter; COUNTS],
    outcomes: [Counter; Outcome::ALL.len()],
    fees: [Counter; Outcome::ALL.len()],
    malformed: [Counter; Malformed::ALL.len()],
    refused: [Counter; RefusalReason::ALL.len()],
    would_drop: [Counter; WouldDrop::ALL.len()],
    chain: [[Counter; Reason::ALL.len()]; ChainAction::COUNT],
    stages: [Histogram; Stage::ALL.len()],
}

impl Counters {
    pub(crate) fn add(&self, count: Count, amount: usize) {
        self.counts[count as usize].add(amount as u64);
    }

    pub(crate) fn set(&self, count: Count, value: usize) {
        self.counts[count as usize].set(value as u64);
    }

    pub(crate) fn end(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].add(1);
    }

    pub(crate) fn add_fee(&self, outcome: Outcome, lamports: u64) {
        self.fees[outcome as usize].add(lamports.min(MAX_FEE));
    }

    pub(crate) fn end_malformed(&self, reason: Malformed) {
        self.malformed[reason as usize].add(1);
        self.end(Outcome::Malformed);
    }

    pub(crate) fn end_refused(&self, reason: RefusalReason) {
        self.refused[reason as usize].add(1);
        self.end(Outcome::Refused);
    }

    pub(crate) fn chain(&self, action: ChainAction, reason: Reason) {
        self.chain[action as usize][reason as usize].add(1);
    }

    pub(crate) fn end_refused_by_chain(&self, reason: Reason) {
        self.chain(ChainAction::Refused, reason);
        self.end(Outcome::Refused);
    }

    pub(crate) fn would_drop(&self, reason: WouldDrop) {
        self.would_drop[reason as usize].add(1);
    }

    pub(crate) fn end_shed(&self, reason: Count) {
        self.add(reason, 1);
        self.end(Outcome::Shed);
    }

    pub(crate) fn time(&self, stage: Stage, from: Nanos, to: Nanos, packets: usize) {
        self.stages[stage as usize].record(to.saturating_sub(from), packets as u64);
    }

    /// Counts packets from [refused ranges](crate::SourceRules::refused_ranges) that a transport
    /// dropped by itself, as an intake would have counted them.
    pub fn add_refused_by_transport(&self, packets: u64, bytes: u64) {
        self.counts[Count::Received as usize].add(packets);
        self.counts[Count::ReceivedBytes as usize].add(bytes);
        self.refused[RefusalReason::Source as usize].add(packets);
        self.outcomes[Outcome::Refused as usize].add(packets);
        self.stages[Stage::Ingest as usize].record(0, packets);
    }

    /// The current values. They are consistent with each other only while the pipeline is idle.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            counts: self.counts.each_ref().map(Counter::get),
            outcomes: self.outcomes.each_ref().map(Counter::get),
            fees: self.fees.each_ref().map(Counter::get),
            malformed: self.malformed.each_ref().map(Counter::get),
            refused: self.refused.each_ref().map(Counter::get),
            would_drop: self.would_drop.each_ref().map(Counter::get),
            chain: (self.chain.each_ref()).map(|reasons| reasons.each_ref().map(Counter::get)),
            stages: self.stages.each_ref().map(Histogram::snapshot),
        }
    }
}

/// Times packets that leave a stage together. Neighbours mostly entered it
/// together too, so it records each such run at once, the last when dropped.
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
        if self.packets > 0 {
            self.counters
                .time(self.stage, self.from, self.to, self.packets);
            self.packets = 0;
        }
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.record();
    }
}

/// A copy of [`Counters`], or the sum of several. Index it with a [`Count`],
/// an [`Outcome`], a [`Malformed`] reason, a [`RefusalReason`], a [`WouldDrop`] or a [`Stage`].
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    counts: [u64; COUNTS],
    outcomes: [u64; Outcome::ALL.len()],
    fees: [u64; Outcome::ALL.len()],
    malformed: [u64; Malformed::ALL.len()],
    refused: [u64; RefusalReason::ALL.len()],
    would_drop: [u64; WouldDrop::ALL.len()],
    chain: [[u64; Reason::ALL.len()]; ChainAction::COUNT],
    stages: [Latencies; Stage::ALL.len()],
}

impl Snapshot {
    /// Packets that have an outcome. At rest, that is all that were received.
    pub fn ended(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    /// The lamports that verified transactions with this outcome have offered.
    pub fn fees(&self, outcome: Outcome) -> u64 {
        self.fees[outcome as usize]
    }

    /// Packets that failed a chain rule for `reason`, and then met with `action`.
    pub fn chain(&self, action: ChainAction, reason: Reason) -> u64 {
        self.chain[action as usize][reason as usize]
    }
}

impl<'a> FromIterator<&'a Counters> for Snapshot {
    fn from_iter<I: IntoIterator<Item = &'a Counters>>(threads: I) -> Self {
        let mut sum = Self::default();
        for thread in threads.into_iter().map(Counters::snapshot) {
            add_each(&mut sum.counts, &thread.counts);
            add_each(&mut sum.outcomes, &thread.outcomes);
            for (sum, fees) in sum.fees.iter_mut().zip(thread.fees) {
                *sum = sum.wrapping_add(fees);
            }
            add_each(&mut sum.malformed, &thread.malformed);
            add_each(&mut sum.refused, &thread.refused);
            add_each(&mut sum.would_drop, &thread.would_drop);
            add_each(sum.chain.as_flattened_mut(), thread.chain.as_flattened());
            add_each(&mut sum.stages, &thread.stages);
        }
        sum
    }
}

macro_rules! index_by {
    ($($key:ty => $field:ident: $value:ty),*) => {$(
        impl Index<$key> for Snapshot {
            type Output = $value;

            fn index(&self, key: $key) -> &$value {
                &self.$field[key as usize]
            }
        }
    )*};
}

index_by!(
    Count => counts: u64,
    Outcome => outcomes: u64,
    Malformed => malformed: u64,
    RefusalReason => refused: u64,
    WouldDrop => would_drop: u64,
    Stage => stages: Latencies
);
