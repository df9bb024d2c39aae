//! One thread's tables, and the calls that write to them.

use std::array;
use std::sync::Arc;

use polymur_hash::PolymurHash;
use sigverify_base::{Counter, Nanos};
use sigverify_transaction::{MAX_SIGNATURES, Transaction};

use super::history::History;
use super::senders::SenderTable;
use super::trace::{PackedAddress, Role, SenderClass, Trace};
use crate::arrival::Arrival;
use crate::counters::Outcome;
use crate::listeners::Listeners;

const CLASSES: usize = SenderClass::ALL.len();

/// What one intake or worker has recorded. Collect them into an [`Activity`](crate::Activity).
#[repr(align(128))]
pub struct ThreadActivity {
    pub(super) role: Role,
    pub(super) senders: SenderTable,
    pub(super) history: History,
    pub(super) received: [[Counter; CLASSES]; Listeners::MAX],
    pub(super) throttled: [[Counter; CLASSES]; Listeners::MAX],
    pub(super) outcomes: [[Counter; Outcome::ALL.len()]; CLASSES],
    has_history: bool,
    hasher: PolymurHash,
}

impl ThreadActivity {
    /// The bytes that each takes, besides its history of signatures.
    pub const MEMORY: usize = SenderTable::MEMORY + 2 * size_of::<Self>();

    /// The hash is keyed, so that nobody can make one signature pass for another.
    #[inline]
    pub(super) fn hash(&self, signature: &[u8; 64]) -> u64 {
        self.hasher.hash(signature).max(1)
    }
}

/// The writing end, which does nothing until it is started.
#[derive(Default)]
pub(crate) struct Recorder(Option<Arc<ThreadActivity>>);

impl Recorder {
    pub(crate) fn start(
        &mut self,
        role: Role,
        hasher: &PolymurHash,
        history_memory: usize,
    ) -> Arc<ThreadActivity> {
        let activity = ThreadActivity {
            role,
            senders: SenderTable::new(),
            history: History::new(role, history_memory),
            received: array::from_fn(|_| Default::default()),
            throttled: array::from_fn(|_| Default::default()),
            outcomes: Default::default(),
            has_history: history_memory > 0,
            hasher: hasher.clone(),
        };
        Arc::clone(self.0.insert(Arc::new(activity)))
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
        let Some(activity) = &self.0 else {
            return Trace::default();
        };
        let signature = match parsed {
            _ if !activity.has_history => None,
            Some(transaction) => transaction.signatures().first(),
            None => apparent_signature(arrival.bytes),
        };
        let trace = Trace {
            sender,
            signature: signature.map_or(0, |signature| activity.hash(signature)),
            address: PackedAddress::new(arrival.address),
            listener: arrival.listener as u8,
            class: SenderClass::new(arrival.identity.is_some()),
            ..Trace::default()
        };
        activity.received[arrival.listener][trace.class as usize].add(1);
        (activity.senders).count_arrival(&trace, arrival.identity.as_ref(), now);
        trace
    }

    #[inline]
    pub(crate) fn end(&self, trace: &Trace, outcome: Outcome, now: Nanos) {
        let Some(activity) = &self.0 else { return };
        activity.outcomes[trace.class as usize][outcome as usize].add(1);
        match activity.role {
            Role::Intake => activity.senders.add_outcome(trace.sender, outcome),
            Role::Worker | Role::Owner => activity.senders.count_outcome(trace, outcome, now),
        }
        activity.history.push(trace, outcome, now);
    }

    pub(crate) fn throttle(&self, listener: usize, is_staked: bool, streams: u32) {
        if let Some(activity) = &self.0 {
            activity.throttled[listener][SenderClass::new(is_staked) as usize].add(streams.into());
        }
    }
}

/// The first signature of a malformed packet that begins like a legacy or v0 transaction.
fn apparent_signature(bytes: &[u8]) -> Option<&[u8; 64]> {
    let (&count, rest) = bytes.split_first()?;
    (rest.first_chunk()).filter(|_| (1..=MAX_SIGNATURES).contains(&count.into()))
}
