//! Counting the outcomes of verified packets.

use std::sync::Arc;

use sigverify_base::Nanos;

use crate::activity::{Recorder, Role, ThreadActivity, Trace};
use crate::copy::PacketCopy;
use crate::counters::{Count, Counters, Outcome, Stage, Timer};
use crate::destination::Destination;
use crate::repeats::Scope;
use crate::shared::Shared;

/// Where one thread counts what its [`Outlet`](crate::Outlet)s do with their packets.
pub struct Ledger {
    pub(crate) shared: Arc<Shared>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) recorder: Recorder,
}

/// How one destination's copy of a packet ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CopyOutcome {
    Sent,
    Failed,
    Overflowed,
    Expired,
}

impl Ledger {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        if let Some(rules) = &shared.chain {
            rules.prepare_thread();
        }
        Self {
            shared: Arc::clone(shared),
            counters: Arc::default(),
            recorder: Recorder::default(),
        }
    }

    /// Its counters, which any thread may read.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// The outlets' part of [`Intake::record_activity`](crate::Intake::record_activity).
    pub fn record_activity(&mut self, history_memory: usize) -> Arc<ThreadActivity> {
        let hasher = &self.shared.hasher;
        self.recorder.start(Role::Owner, hasher, history_memory)
    }

    /// For the copies that end at `now` for one destination.
    pub(crate) fn settlement<'a>(&'a self, to: &'a Destination, now: Nanos) -> Settlement<'a> {
        Settlement {
            ledger: self,
            to,
            now,
            forward: Timer::new(&self.counters, Stage::Forward, now),
            total: Timer::new(&self.counters, Stage::Total, now),
        }
    }

    /// Ends a packet that has no copies left, and that no destination has sent.
    pub(crate) fn end_unsent(&self, packet: &PacketCopy, now: Nanos) {
        let outcome = if packet.is_repeat {
            Outcome::Duplicate
        } else {
            self.allow_retry(packet, packet.scope, now);
            Outcome::SendFailed
        };
        self.end(&packet.trace, packet.fee, outcome, now);
    }

    #[inline]
    pub(crate) fn end(&self, trace: &Trace, fee: u64, outcome: Outcome, now: Nanos) {
        self.recorder.end(trace, outcome, now);
        self.counters.end(outcome);
        self.counters.add_fee(outcome, fee);
    }

    fn allow_retry(&self, packet: &PacketCopy, scope: Scope, now: Nanos) {
        let repeats = &self.shared.repeats;
        repeats.erase(packet.fingerprint.within(scope), repeats.tick(now));
    }
}

pub(crate) struct Settlement<'a> {
    ledger: &'a Ledger,
    to: &'a Destination,
    pub now: Nanos,
    forward: Timer<'a>,
    total: Timer<'a>,
}

impl Settlement<'_> {
    /// Counts the end of one copy, and the packet's outcome if that decides it.
    #[inline]
    pub(crate) fn end(&mut self, packet: &mut PacketCopy, outcome: CopyOutcome) {
        let (ledger, counters, now) = (self.ledger, self.to.counters(), self.now);
        let counter = match outcome {
            CopyOutcome::Sent => &counters.sent,
            CopyOutcome::Failed => &counters.failed,
            CopyOutcome::Overflowed => &counters.overflowed,
            CopyOutcome::Expired => &counters.expired,
        };
        counter.add(1);
        if outcome != CopyOutcome::Sent {
            ledger.allow_retry(packet, self.to.scope(), now);
            ledger.allow_retry(packet, packet.scope, now);
            if packet.end(false, &ledger.shared.siblings) {
                ledger.end_unsent(packet, now);
            }
            return;
        }
        counters.sent_bytes.add(packet.len.into());
        if packet.end(true, &ledger.shared.siblings) {
            ledger
                .counters
                .add(Count::ForwardedBytes, packet.len.into());
            ledger.end(&packet.trace, packet.fee, Outcome::Forwarded, now);
            self.forward.add(packet.verified);
            self.total.add(packet.arrived);
        }
    }
}
