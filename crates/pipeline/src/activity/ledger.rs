//! All that one thread records in one of its roles.

use polymur_hash::PolymurHash;
use sigverify_base::Nanos;
use sigverify_transaction::{MAX_SIGNATURES, Transaction};

use super::history::History;
use super::senders::SenderTable;
use super::trace::{PackedAddress, Role, Trace, Verdict};
use crate::arrival::Arrival;
use crate::counters::{Count, Counters, Of, SenderClass, Snapshot};
use crate::outcome::{Cause, ChainAction, Outcome};

/// No fee counts as more than these 1,000 SOL. Anyone can sign for an empty account and claim
/// 2⁶⁴ lamports, which would wrap the sum with every transaction.
const MAX_FEE: u64 = 1_000_000_000_000;

/// The counters, senders and signatures of one intake, worker or owner of destinations, on cache
/// lines of their own. Collect them into an [`Activity`](crate::Activity).
#[repr(align(128))]
pub struct Ledger {
    pub(crate) counters: Counters,
    pub(super) role: Role,
    pub(super) senders: SenderTable,
    pub(super) history: History,
    has_history: bool,
    hasher: PolymurHash,
}

impl Ledger {
    /// The bytes that each ledger takes, besides its history of signatures.
    pub(crate) const MEMORY: usize = SenderTable::MEMORY + 2 * size_of::<Self>();

    pub(crate) fn new(role: Role, hasher: &PolymurHash, history_memory: usize) -> Self {
        Self {
            counters: Counters::new(),
            role,
            senders: SenderTable::new(),
            history: History::new(role, history_memory),
            has_history: history_memory > 0,
            hasher: hasher.clone(),
        }
    }

    /// The counters of this ledger alone.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::sum([&self.counters])
    }

    /// The hash is keyed, so that nobody can make one signature pass for another.
    #[inline]
    pub(super) fn hash(&self, signature: &[u8; 64]) -> u64 {
        self.hasher.hash(signature).max(1)
    }

    /// Counts a packet from the sender whose keyed hash is `sender`.
    #[inline]
    pub(crate) fn arrive(
        &self,
        arrival: &Arrival,
        sender: u64,
        parsed: Option<Transaction>,
        now: Nanos,
    ) -> Trace {
        let signature = match parsed {
            _ if !self.has_history => None,
            Some(transaction) => transaction.signatures().first(),
            None => apparent_signature(arrival.bytes),
        };
        let trace = Trace {
            sender,
            signature: signature.map_or(0, |signature| self.hash(signature)),
            address: PackedAddress::new(arrival.address),
            listener: arrival.listener as u8,
            class: SenderClass::ALL[usize::from(arrival.identity.is_some())],
            verdict: Verdict::Unverified,
        };
        let counters = &self.counters;
        counters.add(Count::Received, 1);
        counters.add(Count::ReceivedBytes, arrival.bytes.len() as u64);
        counters.add(Of::Listener(arrival.listener, trace.class), 1);
        self.senders
            .count_arrival(&trace, arrival.identity.as_ref(), now);
        trace
    }

    /// Counts a packet's one outcome. Its fee is zero unless it was verified.
    #[inline]
    pub(crate) fn end(&self, trace: &Trace, outcome: Outcome, fee: u64, now: Nanos) {
        self.counters.add(outcome, 1);
        self.counters.add(Of::Class(trace.class, outcome), 1);
        self.counters.add(Of::Fees(outcome), fee.min(MAX_FEE));
        match self.role {
            Role::Intake => self.senders.add_outcome(trace.sender, outcome),
            Role::Worker | Role::Owner => self.senders.count_outcome(trace, outcome, now),
        }
        self.history.push(trace, outcome, now);
    }

    /// Counts a packet's outcome as [`Self::end`] does, and also the reason for it.
    #[inline]
    pub(crate) fn reject(&self, trace: &Trace, cause: Cause, fee: u64, now: Nanos) {
        match cause {
            Cause::Malformed(reason) => self.counters.add(reason, 1),
            Cause::Source(reason) => self.counters.add(reason, 1),
            Cause::Chain(reason) => self
                .counters
                .add(Of::Chain(ChainAction::Refused, reason), 1),
            Cause::Shed(reason) => self.counters.add(reason, 1),
            Cause::Repeat | Cause::BadSignature => {}
        }
        self.end(trace, cause.outcome(), fee, now);
    }
}

/// The first signature of a malformed packet that begins like a legacy or v0 transaction.
fn apparent_signature(bytes: &[u8]) -> Option<&[u8; 64]> {
    let (&count, rest) = bytes.split_first()?;
    let is_plausible = (1..=MAX_SIGNATURES).contains(&count.into());
    rest.first_chunk().filter(|_| is_plausible)
}
