//! The outcomes of recent signatures.
//!
//! Records are only appended, so a forgery that borrows a signature adds a record and replaces
//! none. Each outcome has a ring buffer of its own, and invalid packets go to the rings for invalid
//! ones even if they are forwarded. So a flood pushes out only packets of its own kind.

use std::collections::BTreeMap;

use sigverify_base::{Counter, Nanos, SourceAddress};

use super::slot_key::SlotKey;
use super::trace::{PackedAddress, Role, Trace, Verdict};
use crate::outcome::Outcome;

/// The packets that had one first signature, one verdict and one outcome.
#[derive(Clone, Copy, Debug)]
pub struct SignatureRecord {
    /// What became of them.
    pub outcome: Outcome,
    /// Whether they were valid.
    pub verdict: Verdict,
    /// How many of them are remembered.
    pub packets: u64,
    /// When the earliest of them had its outcome.
    pub time: Nanos,
    /// Who sent the earliest packet.
    pub address: SourceAddress,
    /// The number of the listener that the earliest packet came by.
    pub listener: usize,
}

#[derive(Default)]
struct Slot {
    signature: SlotKey,
    time: Counter,
    address: Counter,
    /// One byte each for the outcome, the verdict and the listener.
    details: Counter,
}

impl Slot {
    fn record(&self) -> SignatureRecord {
        let [outcome, verdict, listener, ..] = self.details.get().to_le_bytes().map(usize::from);
        SignatureRecord {
            outcome: Outcome::ALL[outcome],
            verdict: Verdict::ALL[verdict],
            packets: 1,
            time: self.time.get(),
            address: PackedAddress(self.address.get()).unpack(),
            listener,
        }
    }
}

struct Ring {
    slots: Box<[Slot]>,
    next: Counter,
    /// One more than the time of the latest record to be overwritten, or zero.
    forgotten: Counter,
}

/// One ring of records for each outcome. One thread writes the history, and any may read it.
pub(super) struct History([Ring; Outcome::ALL.len()]);

/// How many eighths of a thread's memory go to each of the outcomes that it can decide.
fn eighths(role: Role, outcome: Outcome) -> usize {
    match (role, outcome) {
        (Role::Intake, Outcome::Shed) => 4,
        (Role::Intake, Outcome::Duplicate) => 2,
        (Role::Intake, Outcome::Refused | Outcome::Malformed) => 1,
        (Role::Worker, Outcome::BadSignature) => 4,
        (Role::Worker, Outcome::SendFailed | Outcome::Duplicate) => 2,
        (Role::Owner, Outcome::Forwarded) => 5,
        (Role::Owner, Outcome::SendFailed | Outcome::Duplicate | Outcome::BadSignature) => 1,
        _ => 0,
    }
}

impl History {
    pub(crate) fn new(role: Role, memory: usize) -> Self {
        Self(Outcome::ALL.map(|outcome| {
            let count = memory / 8 / size_of::<Slot>() * eighths(role, outcome);
            Ring {
                slots: (0..count).map(|_| Slot::default()).collect(),
                next: Counter::default(),
                forgotten: Counter::default(),
            }
        }))
    }

    #[inline]
    pub(crate) fn push(&self, trace: &Trace, outcome: Outcome, now: Nanos) {
        let ring = match trace.verdict {
            Verdict::Valid | Verdict::Unverified => outcome,
            _ if outcome == Outcome::Malformed => outcome,
            _ => Outcome::BadSignature,
        };
        let ring = &self.0[ring as usize];
        let index = ring.next.get() as usize;
        let Some(slot) = ring.slots.get(index).filter(|_| trace.signature != 0) else {
            return;
        };
        let is_last = index + 1 == ring.slots.len();
        ring.next.set(if is_last { 0 } else { index as u64 + 1 });
        if slot.signature.get() != 0 {
            ring.forgotten.set(slot.time.get() + 1);
        }
        slot.signature.replace(trace.signature, || {
            slot.time.set(now);
            slot.address.set(trace.address.0);
            let details = [outcome as u8, trace.verdict as u8, trace.listener, 0];
            slot.details.set(u32::from_le_bytes(details).into());
        });
    }

    pub(crate) fn find(&self, signature: u64) -> impl Iterator<Item = SignatureRecord> {
        let slots = self.0.iter().flat_map(|ring| &ring.slots);
        slots.filter_map(move |slot| slot.signature.read(signature, || slot.record()))
    }

    pub(crate) fn forgotten_until(&self, outcome: Outcome) -> Option<Nanos> {
        self.0[outcome as usize].forgotten.get().checked_sub(1)
    }
}

/// Merges the records that have the same verdict and outcome, and puts the most telling first.
pub(super) fn summarize(records: impl Iterator<Item = SignatureRecord>) -> Vec<SignatureRecord> {
    let mut groups = BTreeMap::new();
    for record in records {
        // A duplicate's record says only that there was another copy, so it sorts after the other
        // outcomes.
        let is_copy = record.outcome == Outcome::Duplicate;
        let key = (record.verdict, is_copy, record.outcome);
        let (earliest, packets) = groups.entry(key).or_insert((record, 0));
        *packets += 1;
        if record.time < earliest.time {
            *earliest = record;
        }
    }
    let with_count = |(first, packets)| SignatureRecord { packets, ..first };
    groups.into_values().map(with_count).collect()
}
