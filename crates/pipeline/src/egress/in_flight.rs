//! The outcome of each valid packet.
//!
//! One [`PacketState`] ties a packet's copies together. The first copy that is
//! sent makes it forwarded. If the last is given up with none sent, it failed.

use std::sync::Arc;

use slab::Slab;

use crate::activity::{Recorder, Trace, Verdict};
use crate::batch::Meta;
use crate::counters::{Count, Counters, Outcome};
use crate::credit::{Departure, SenderId};
use crate::repeats::{Fingerprint, Scope};
use crate::scheduler::Source;
use crate::shared::Shared;
use crate::time::Nanos;

pub(super) struct PacketState {
    pub source: Source,
    /// Whose window it counts against. That ends when it is forwarded.
    pub sender: Option<SenderId>,
    pub arrived: Nanos,
    pub verified: Nanos,
    pub copies: u32,
    /// Whether some destination was not given it, because it had an earlier copy.
    pub is_repeat: bool,
    fingerprint: Fingerprint,
    scope: Scope,
    len: u16,
    forwarded: bool,
    trace: Trace,
}

/// The states of the packets that some queue still holds.
pub(super) struct InFlight {
    pub states: Slab<PacketState>,
    /// The bytes of those that no destination has sent.
    pub unsent_bytes: usize,
    pub shared: Arc<Shared>,
    pub counters: Arc<Counters>,
    pub recorder: Recorder,
}

impl InFlight {
    /// The caller holds the first copy, and must release it.
    #[inline]
    pub fn insert(
        &mut self,
        meta: &Meta,
        verdict: Verdict,
        scope: Scope,
        len: usize,
        now: Nanos,
    ) -> usize {
        self.unsent_bytes += len;
        self.states.insert(PacketState {
            source: meta.source,
            sender: meta.sender,
            arrived: meta.arrived,
            verified: now,
            copies: 1,
            is_repeat: false,
            fingerprint: meta.fingerprint,
            scope,
            len: len as u16,
            forwarded: false,
            trace: meta.trace.with_verdict(verdict),
        })
    }

    /// Notes that a copy was sent. For the first, it returns when the packet
    /// arrived and when it was verified.
    #[inline]
    pub fn sent(&mut self, key: usize, now: Nanos) -> Option<(Nanos, Nanos)> {
        let state = &mut self.states[key];
        let times = (!state.forwarded).then_some((state.arrived, state.verified));
        if !state.forwarded {
            state.forwarded = true;
            self.unsent_bytes -= usize::from(state.len);
            (self.shared.departures).add(state.sender.take(), Departure::Done);
            self.counters.add(Count::ForwardedBytes, state.len.into());
            self.recorder.end(&state.trace, Outcome::Forwarded, now);
            self.counters.end(Outcome::Forwarded);
        }
        self.release(key, now);
        times
    }

    /// Notes that a copy was given up, so that a retry can reach that destination.
    pub fn give_up(&mut self, key: usize, destination: Scope, now: Nanos) {
        if destination != Scope::NONE {
            let (state, repeats) = (&self.states[key], &self.shared.repeats);
            for scope in [destination, state.scope] {
                repeats.erase(state.fingerprint.within(scope), repeats.tick(now));
            }
        }
        self.release(key, now);
    }

    #[inline]
    pub fn release(&mut self, key: usize, now: Nanos) {
        let state = &mut self.states[key];
        state.copies -= 1;
        if state.copies > 0 {
            return;
        }
        let state = self.states.remove(key);
        if state.forwarded {
            return;
        }
        self.unsent_bytes -= usize::from(state.len);
        let (outcome, departure) = match state.is_repeat {
            true => (Outcome::Duplicate, Departure::Repeat),
            false => {
                let repeats = &self.shared.repeats;
                repeats.erase(state.fingerprint.within(state.scope), repeats.tick(now));
                (Outcome::SendFailed, Departure::Lost)
            }
        };
        self.shared.departures.add(state.sender, departure);
        self.recorder.end(&state.trace, outcome, now);
        self.counters.end(outcome);
    }
}
