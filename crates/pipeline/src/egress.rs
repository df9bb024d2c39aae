//! A worker's queues to its destinations, and the outcome of each valid packet.
//!
//! Every destination queues its own copy, so a slow one holds nothing that
//! another needs. One [`PacketState`] ties the copies together: the first one sent makes
//! the packet forwarded, and if the last is given up with none sent, it failed.

use std::mem;
use std::sync::Arc;

use slab::Slab;

use crate::Pipeline;
use crate::batch::{self, Meta};
use crate::buffer::{PacketBuffer, recycle};
use crate::counters::{Count, Counters, Outcome, Stage, Timer};
use crate::destination::{Listeners, Outlet, SendStatus};
use crate::repeats::{Fingerprint, RepeatTable};
use crate::time::{Clock, Nanos, nanos};

/// More than a batch, so that a destination can catch up on its backlog.
const MAX_OFFER: usize = 2 * batch::MAX_PACKETS;

/// How long a destination that left a backlog is left alone before the next try.
pub(crate) const RETRY_INTERVAL: Nanos = 1_000_000;

/// A queue holds at most one packet for this many of its bytes.
const BYTES_PER_ENTRY: usize = 256;

struct PacketState {
    fingerprint: Fingerprint,
    arrived: Nanos,
    verified: Nanos,
    copies: u32,
    forwarded: bool,
}

/// The states of the packets that some queue still holds.
struct InFlight {
    states: Slab<PacketState>,
    repeats: Arc<RepeatTable>,
    counters: Arc<Counters>,
}

impl InFlight {
    #[inline]
    fn release(&mut self, key: usize, now: Nanos) {
        let state = &mut self.states[key];
        state.copies -= 1;
        if state.copies > 0 {
            return;
        }
        if !state.forwarded {
            self.repeats
                .erase(state.fingerprint, self.repeats.tick(now));
            self.counters.end(Outcome::SendFailed);
        }
        self.states.remove(key);
    }
}

struct Entry {
    state: usize,
    /// [`SendStatus::Blocked`] until it is first offered.
    status: SendStatus,
}

struct Queue {
    outlet: Outlet,
    entries: PacketBuffer<Entry>,
    packets: Vec<&'static [u8]>,
    next_flush: Nanos,
}

impl Queue {
    /// Returns whether the destination took all that it was offered.
    fn offer(&mut self) -> bool {
        let mut packets = recycle(mem::take(&mut self.packets));
        packets.extend(self.entries.iter().take(MAX_OFFER).map(|(bytes, _)| bytes));
        let statuses = &mut [SendStatus::Blocked; MAX_OFFER][..packets.len()];
        self.outlet.destination.send(&packets, statuses);
        self.packets = recycle(packets);
        for (entry, &status) in self.entries.metas_mut().zip(&*statuses) {
            entry.status = status;
        }
        !statuses.contains(&SendStatus::Blocked)
    }

    /// Removes the entries that are done with, or have waited too long.
    fn settle(&mut self, in_flight: &mut InFlight, max_wait: Nanos, now: Nanos) {
        let (counters, totals) = (&self.outlet.counters, Arc::clone(&in_flight.counters));
        let (mut forward, mut total) = (
            Timer::new(&totals, Stage::Forward, now),
            Timer::new(&totals, Stage::Total, now),
        );
        self.entries.retain(|len, entry| {
            let state = &mut in_flight.states[entry.state];
            match entry.status {
                SendStatus::Sent => {
                    counters.sent.add(1);
                    counters.sent_bytes.add(len as u64);
                    if !mem::replace(&mut state.forwarded, true) {
                        forward.add(state.verified);
                        total.add(state.arrived);
                        totals.add(Count::ForwardedBytes, len);
                        totals.end(Outcome::Forwarded);
                    }
                }
                SendStatus::Failed => counters.failed.add(1),
                SendStatus::Blocked if now - state.verified <= max_wait => return true,
                SendStatus::Blocked => counters.expired.add(1),
            }
            in_flight.release(entry.state, now);
            false
        });
        counters.queued.set(self.entries.len() as u64);
    }
}

pub(crate) struct Egress {
    queues: Vec<Queue>,
    in_flight: InFlight,
    queue_memory: usize,
    max_wait: Nanos,
}

impl Egress {
    pub fn new(pipeline: &Pipeline, counters: Arc<Counters>) -> Self {
        Self {
            queues: Vec::new(),
            in_flight: InFlight {
                states: Slab::new(),
                repeats: Arc::clone(&pipeline.repeats),
                counters,
            },
            queue_memory: pipeline.config.destination_memory,
            max_wait: nanos(pipeline.config.destination_wait),
        }
    }

    pub fn set_outlets(&mut self, outlets: Vec<Outlet>) {
        self.queues.retain(|queue| !queue.entries.is_empty());
        for retired in &mut self.queues {
            retired.outlet.listeners = Listeners::NONE;
        }
        let capacity = self.queue_memory / BYTES_PER_ENTRY;
        self.in_flight.states.reserve(outlets.len() * capacity + 1);
        self.queues.extend(outlets.into_iter().map(|outlet| Queue {
            outlet,
            entries: PacketBuffer::new(self.queue_memory, capacity),
            packets: Vec::with_capacity(MAX_OFFER),
            next_flush: 0,
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.states.is_empty()
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8], meta: &Meta, now: Nanos) {
        // The caller's own copy counts until the end, so that a packet that no
        // queue takes fails like any other.
        let state = self.in_flight.states.insert(PacketState {
            fingerprint: meta.fingerprint,
            arrived: meta.arrived,
            verified: now,
            copies: 1,
            forwarded: false,
        });
        for queue in &mut self.queues {
            if !queue.outlet.listeners.contains(meta.listener) {
                continue;
            }
            if queue.entries.has_room(bytes.len()) {
                let status = SendStatus::Blocked;
                queue.entries.push([bytes], Entry { state, status });
                self.in_flight.states[state].copies += 1;
            } else {
                queue.outlet.counters.overflowed.add(1);
            }
        }
        self.in_flight.release(state, now);
    }

    /// Sends what the destinations will take, and returns the time after that.
    pub fn flush(&mut self, clock: &impl Clock, mut now: Nanos) -> Nanos {
        for queue in &mut self.queues {
            if queue.entries.is_empty() || now < queue.next_flush {
                continue;
            }
            let keeps_up = queue.offer();
            now = clock.now();
            queue.settle(&mut self.in_flight, self.max_wait, now);
            if !keeps_up {
                queue.next_flush = now + RETRY_INTERVAL;
            }
        }
        self.queues
            .retain(|queue| queue.outlet.listeners != Listeners::NONE || !queue.entries.is_empty());
        self.in_flight
            .counters
            .set(Count::Unsettled, self.in_flight.states.len());
        now
    }
}
