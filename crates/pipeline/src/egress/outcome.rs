//! The outcome of each valid packet.
//!
//! One [`PacketState`] ties a packet's copies together, one for each destination. The first
//! copy that is sent makes it forwarded. If the last is given up with none sent, it failed.

use std::sync::Arc;

use crate::activity::{Recorder, Trace, Verdict};
use crate::batch::Meta;
use crate::counters::{Count, Counters, Outcome, Stage, Timer};
use crate::credit::{Departure, SenderId};
use crate::destination::Route;
use crate::repeats::{Fingerprint, Scope};
use crate::scheduler::Source;
use crate::shared::Shared;
use crate::time::Nanos;

#[derive(Clone)]
pub(super) struct PacketState {
    pub source: Source,
    /// Whose window it counts against. That ends when it is forwarded.
    pub sender: Option<SenderId>,
    pub verified: Nanos,
    /// How many destinations have yet to send it or give it up.
    pub copies: u32,
    /// Whether some destination was not given it, because it had an earlier copy.
    pub is_repeat: bool,
    arrived: Nanos,
    fingerprint: Fingerprint,
    scope: Scope,
    len: u16,
    forwarded: bool,
    trace: Trace,
}

impl PacketState {
    /// It has no copies yet.
    #[inline]
    pub fn new(meta: &Meta, verdict: Verdict, scope: Scope, len: usize, now: Nanos) -> Self {
        Self {
            source: meta.source,
            sender: meta.sender,
            verified: now,
            copies: 0,
            is_repeat: false,
            arrived: meta.arrived,
            fingerprint: meta.fingerprint,
            scope,
            len: len as u16,
            forwarded: false,
            trace: meta.trace.with_verdict(verdict),
        }
    }

    /// Its length while it waits for its first destination, and then zero.
    pub fn unsent_bytes(&self) -> usize {
        match self.forwarded || self.copies == 0 {
            true => 0,
            false => self.len.into(),
        }
    }
}

/// How one destination's copy of a packet ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CopyOutcome {
    Sent,
    Failed,
    Overflowed,
    Expired,
}

/// Where a worker records outcomes, whichever worker verified the packet.
pub(super) struct Accounts {
    pub shared: Arc<Shared>,
    pub counters: Arc<Counters>,
    pub recorder: Recorder,
}

impl Accounts {
    /// For the copies that end at `now` for one destination.
    pub fn settlement<'a>(&'a self, route: &'a Route, now: Nanos) -> Settlement<'a> {
        Settlement {
            accounts: self,
            route,
            now,
            forward: Timer::new(&self.counters, Stage::Forward, now),
            total: Timer::new(&self.counters, Stage::Total, now),
        }
    }

    /// Ends a packet that has no copies left, and that no destination has sent.
    pub fn end_unsent(&self, packet: &PacketState, now: Nanos) {
        let (outcome, departure) = match packet.is_repeat {
            true => (Outcome::Duplicate, Departure::Repeat),
            false => {
                self.allow_retry(packet, packet.scope, now);
                (Outcome::SendFailed, Departure::Lost)
            }
        };
        self.shared.departures.add(packet.sender, departure);
        self.recorder.end(&packet.trace, outcome, now);
        self.counters.end(outcome);
    }

    fn allow_retry(&self, packet: &PacketState, scope: Scope, now: Nanos) {
        let repeats = &self.shared.repeats;
        repeats.erase(packet.fingerprint.within(scope), repeats.tick(now));
    }
}

pub(super) struct Settlement<'a> {
    accounts: &'a Accounts,
    route: &'a Route,
    now: Nanos,
    forward: Timer<'a>,
    total: Timer<'a>,
}

impl Settlement<'_> {
    /// Counts the end of one copy, and the packet's outcome if that decides it.
    #[inline]
    pub fn end_copy(&mut self, packet: &mut PacketState, outcome: CopyOutcome) {
        packet.copies -= 1;
        let counters = &self.route.counters;
        match outcome {
            CopyOutcome::Sent => return self.sent(packet),
            CopyOutcome::Failed => counters.failed.add(1),
            CopyOutcome::Overflowed => counters.overflowed.add(1),
            CopyOutcome::Expired => counters.expired.add(1),
        }
        let destination = self.route.state.scope;
        if destination != Scope::NONE {
            for scope in [destination, packet.scope] {
                self.accounts.allow_retry(packet, scope, self.now);
            }
        }
        if packet.copies == 0 && !packet.forwarded {
            self.accounts.end_unsent(packet, self.now);
        }
    }

    #[inline]
    fn sent(&mut self, packet: &mut PacketState) {
        self.route.counters.sent.add(1);
        self.route.counters.sent_bytes.add(packet.len.into());
        if std::mem::replace(&mut packet.forwarded, true) {
            return;
        }
        let accounts = self.accounts;
        (accounts.shared.departures).add(packet.sender.take(), Departure::Done);
        (accounts.counters).add(Count::ForwardedBytes, packet.len.into());
        (accounts.recorder).end(&packet.trace, Outcome::Forwarded, self.now);
        accounts.counters.end(Outcome::Forwarded);
        self.forward.add(packet.verified);
        self.total.add(packet.arrived);
    }
}
