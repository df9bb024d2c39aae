//! Counting what becomes of the copies of verified packets.

use sigverify_base::Nanos;

use crate::activity::Ledger;
use crate::copy::PacketCopy;
use crate::counters::{Count, Stage, Timer};
use crate::destination::Destination;
use crate::outcome::Outcome;
use crate::shared::Shared;

/// How one destination's copy of a packet ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CopyOutcome {
    Sent,
    Failed,
    Overflowed,
    Expired,
}

/// Ends a packet that has no copies left, and that no destination has sent.
pub(crate) fn end_unsent(packet: &PacketCopy, shared: &Shared, ledger: &Ledger, now: Nanos) {
    let outcome = if packet.is_repeat {
        Outcome::Duplicate
    } else {
        shared
            .repeats
            .erase(packet.fingerprint.within(packet.scope), now);
        Outcome::SendFailed
    };
    ledger.end(&packet.trace, outcome, packet.fee, now);
}

/// Counts the outcomes of the copies that end at one time for one destination.
pub(crate) struct Settlement<'a> {
    shared: &'a Shared,
    ledger: &'a Ledger,
    to: &'a Destination,
    pub now: Nanos,
    forward: Timer<'a>,
    total: Timer<'a>,
}

impl<'a> Settlement<'a> {
    pub(crate) fn new(
        shared: &'a Shared,
        ledger: &'a Ledger,
        to: &'a Destination,
        now: Nanos,
    ) -> Self {
        Self {
            shared,
            ledger,
            to,
            now,
            forward: Timer::new(&ledger.counters, Stage::Forward, now),
            total: Timer::new(&ledger.counters, Stage::Total, now),
        }
    }

    /// Counts the end of one copy, and the packet's outcome if that decides it.
    #[inline]
    pub(crate) fn end(&mut self, packet: &mut PacketCopy, outcome: CopyOutcome) {
        let (shared, ledger, now) = (self.shared, self.ledger, self.now);
        let counters = self.to.counters();
        let counter = match outcome {
            CopyOutcome::Sent => &counters.sent,
            CopyOutcome::Failed => &counters.failed,
            CopyOutcome::Overflowed => &counters.overflowed,
            CopyOutcome::Expired => &counters.expired,
        };
        counter.add(1);
        if outcome != CopyOutcome::Sent {
            // The destination did not get the packet, so the sender's retry must not count as a
            // repeat.
            for scope in [self.to.scope(), packet.scope] {
                shared.repeats.erase(packet.fingerprint.within(scope), now);
            }
            if packet.end(false, &shared.siblings) {
                end_unsent(packet, shared, ledger, now);
            }
            return;
        }
        counters.sent_bytes.add(packet.len.into());
        if packet.end(true, &shared.siblings) {
            ledger
                .counters
                .add(Count::ForwardedBytes, packet.len.into());
            ledger.end(&packet.trace, Outcome::Forwarded, packet.fee, now);
            self.forward.add(packet.verified);
            self.total.add(packet.arrived);
        }
    }
}
