//! A worker's queues to its destinations.
//!
//! Every destination queues its own copy of a packet, so a slow one holds
//! nothing that another needs.

mod in_flight;
mod queue;
mod retry;

use std::sync::Arc;
use std::{array, mem};

use slab::Slab;

use self::in_flight::{InFlight, PacketState};
use self::queue::Queue;
pub(crate) use self::retry::Backlogs;
use crate::activity::{Recorder, Verdict};
use crate::batch::{Batch, Meta};
use crate::counters::{Count, Counters};
use crate::destination::{Listeners, Route};
use crate::memory::slab_bytes;
use crate::repeats::Scope;
use crate::time::{Clock, Nanos, SECOND};
use crate::{Config, Pipeline};

/// A replaced destination keeps its queue until that is empty. Besides those
/// that the latest change replaced, the oldest are given up beyond this number.
const MAX_RETIRED: usize = 2;

/// How often an idle worker asks a destination that is down whether it still is.
const DOWN_POLL_INTERVAL: Nanos = SECOND / 50;

pub(crate) struct Egress {
    /// The retired ones come first, oldest first.
    queues: Vec<Queue>,
    retired: usize,
    in_flight: InFlight,
    config: Config,
    /// This worker's index in [`Routing`](crate::shared::Routing).
    worker: usize,
    scopes: [Scope; Listeners::MAX],
    available: Listeners,
    any_down: bool,
    /// The time at the end of the last flush.
    now: Nanos,
}

impl Egress {
    pub fn new(pipeline: &Pipeline, counters: Arc<Counters>) -> Self {
        Self {
            queues: Vec::new(),
            retired: 0,
            in_flight: InFlight {
                states: Slab::new(),
                unsent_bytes: 0,
                shared: Arc::clone(&pipeline.shared),
                counters,
                recorder: Recorder::default(),
            },
            config: pipeline.config,
            worker: pipeline.shared.routing.add_worker(),
            scopes: [Scope::NONE; Listeners::MAX],
            available: Listeners::NONE,
            any_down: false,
            now: 0,
        }
    }

    pub fn memory(config: &Config, destinations: usize) -> usize {
        let queues = destinations + destinations.max(MAX_RETIRED);
        // While the slab of states grows, the old and the new one both exist.
        queues * (Queue::memory(config) + 2 * slab_bytes::<PacketState>(Queue::capacity(config)))
    }

    pub fn set_routes(&mut self, routes: Vec<Route>) {
        let mut old = mem::take(&mut self.queues);
        let mut older = self.retired;
        let kept = Vec::from_iter(routes.iter().map(|route| {
            let is_same = |queue: &Queue| Arc::ptr_eq(&queue.route.state, &route.state);
            let index = old.iter().position(is_same)?;
            older -= usize::from(index < older);
            Some(old.remove(index))
        }));
        let replaced = old.split_off(older);
        old.retain(|queue| !queue.is_empty());
        let older = old.len();
        old.extend(replaced.into_iter().filter(|queue| !queue.is_empty()));
        let excess = old.len().saturating_sub(MAX_RETIRED).min(older);
        for mut queue in old.drain(..excess) {
            queue.clear(&mut self.in_flight, self.now);
        }
        (self.retired, self.queues) = (old.len(), old);

        for (route, kept) in routes.into_iter().zip(kept) {
            self.queues.push(match kept {
                Some(mut queue) => {
                    queue.route.counters.queued.set(0);
                    queue.route = route;
                    queue
                }
                None => Queue::new(route, &self.config, self.worker as u64),
            });
        }
        let states = &mut self.in_flight.states;
        let capacity = self.queues.len() * Queue::capacity(&self.config) + 1;
        states.reserve_exact(capacity.saturating_sub(states.len()));

        self.scopes = array::from_fn(|listener| {
            let routes = self
                .routes()
                .filter(|to| to.listeners.contains(listener as u8));
            routes.map(|route| route.state.scope).sum()
        });
        self.in_flight.shared.routing.set_scopes(&self.scopes);
        self.poll_destinations();
        self.update_gauges();
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.queues[self.retired..].iter().map(|queue| &queue.route)
    }

    /// Tells the intakes which listeners have a destination that is not down.
    pub fn poll_destinations(&mut self) {
        let (mut available, mut any_down) = (Listeners::NONE, false);
        for route in self.routes() {
            match route.destination.is_down() {
                true => any_down = true,
                false => available.0 |= route.listeners.0,
            }
        }
        self.any_down = any_down;
        if mem::replace(&mut self.available, available) != available {
            (self.in_flight.shared.routing).set_available(self.worker, available);
        }
    }

    pub fn recorder(&mut self) -> &mut Recorder {
        &mut self.in_flight.recorder
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.states.is_empty()
    }

    /// How long after the last flush the next is due, if one is.
    pub fn max_sleep(&self) -> Option<Nanos> {
        let waiting = self.queues.iter().filter(|queue| !queue.is_empty());
        let retries = waiting.map(|queue| queue.retry.due.saturating_sub(self.now));
        retries
            .chain(self.any_down.then_some(DOWN_POLL_INTERVAL))
            .min()
    }

    /// Fetches into the cache the repeat table's buckets that `push` will need.
    pub fn prefetch(&self, batch: &Batch) {
        for route in self.routes().filter(|_| self.queues.len() > 1) {
            let packets = batch.packets.iter();
            let keys = packets.map(|(_, meta)| meta.fingerprint.within(route.state.scope));
            self.in_flight.shared.repeats.prefetch(keys);
        }
    }

    /// Queues a packet for each of its listener's destinations that has not had it.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], meta: &Meta, verdict: Verdict, now: Nanos) {
        let in_flight = &mut self.in_flight;
        let scope = self.scopes[usize::from(meta.listener)];
        let mut recorded = meta.scope;
        if recorded != scope {
            // The routes changed after the intake recorded the packet.
            let repeats = &in_flight.shared.repeats;
            repeats.erase(meta.fingerprint.within(recorded), repeats.tick(now));
            recorded = Scope::NONE;
        }
        // Holding a copy until the end makes a packet that no queue takes fail like any other.
        let state = in_flight.insert(meta, verdict, scope, bytes.len(), now);
        for queue in &mut self.queues[self.retired..] {
            if !queue.route.listeners.contains(meta.listener) {
                continue;
            }
            // For a listener with one destination, the intake's record is that destination's.
            let (own, repeats) = (queue.route.state.scope, &in_flight.shared.repeats);
            if own == recorded
                || own == Scope::NONE
                || repeats.record(meta.fingerprint.within(own), repeats.tick(now))
            {
                queue.push(bytes, state, in_flight, now);
            } else {
                in_flight.states[state].is_repeat = true;
            }
        }
        in_flight.release(state, now);
    }

    /// Sends what the destinations will take, and returns the time after that.
    pub fn flush(&mut self, clock: &impl Clock, mut now: Nanos) -> Nanos {
        for queue in &mut self.queues {
            if now >= queue.retry.due {
                now = queue.flush(&mut self.in_flight, clock, now);
            }
        }
        self.update_gauges();
        while let Some(index) = self.queues[..self.retired].iter().position(Queue::is_empty) {
            self.queues.remove(index);
            self.retired -= 1;
        }
        if self.in_flight.unsent_bytes > self.config.destination_memory / 8 {
            self.in_flight.shared.departures.report_backlog(now);
        }
        self.now = now;
        now
    }

    fn update_gauges(&self) {
        for queue in &self.queues {
            queue.route.counters.queued.set(queue.len() as u64);
        }
        (self.in_flight.counters).set(Count::Unsettled, self.in_flight.states.len());
    }
}
