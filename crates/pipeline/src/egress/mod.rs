//! From a worker to its destinations.
//!
//! While a destination keeps up, each worker sends its batches straight to it. What it leaves
//! goes into a backlog that all workers share, and so does everything after that, until the
//! backlog is empty. Shares therefore don't depend on which worker verified a packet. Every
//! backlog has its own copy of a packet, so a slow destination holds nothing that another needs.
//!
//! A worker only tries the backlogs' lock. If another has it, the packets stay staged until
//! the next step.

mod backlog;
mod backlogs;
mod in_flight;
mod link;
mod outcome;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::{array, mem};

use self::backlog::RETRY_INTERVAL;
pub(crate) use self::backlogs::Backlogs;
use self::link::Link;
use self::outcome::{Accounts, CopyOutcome, PacketState};
use crate::activity::{Recorder, Verdict};
use crate::batch::{Batch, MAX_BYTES, MAX_PACKETS, Meta};
use crate::buffer::PacketBuffer;
use crate::counters::{Count, Counters};
use crate::destination::{Listeners, Route, SendStatus};
use crate::repeats::Scope;
use crate::time::{Clock, Nanos, SECOND};
use crate::{Config, Pipeline};

/// How many full batches a worker can stage. That outlasts a lock holder that is preempted.
const STAGED_BATCHES: usize = 8;
const STAGED_BYTES: usize = STAGED_BATCHES * MAX_BYTES;
const STAGED_PACKETS: usize = STAGED_BATCHES * MAX_PACKETS;

/// How often an idle worker looks at a destination that is down, or was replaced.
const POLL_INTERVAL: Nanos = SECOND / 50;

struct Staged {
    state: PacketState,
    /// Its key among the backlogs' states, once the first of them has a copy.
    key: Option<u32>,
}

pub(crate) struct Egress {
    links: Vec<Link>,
    /// The links to replaced destinations that still have a backlog, oldest first.
    retired: Vec<Link>,
    /// It is emptied as soon as no link has any of them pending.
    staged: PacketBuffer<Staged>,
    backlogs: Arc<Mutex<Backlogs>>,
    /// How many of this worker's packets the backlogs held when it last had the lock.
    backlogged: usize,
    /// When it next tries the lock, if it has staged nothing by then.
    due: Nanos,
    /// With more unsent bytes than this in the backlogs, senders' windows shrink.
    congested_bytes: usize,
    accounts: Accounts,
    /// This worker's index in [`Routing`](crate::shared::Routing).
    worker: usize,
    scopes: [[Scope; 2]; Listeners::MAX],
    available: Listeners,
    any_down: bool,
    /// The time at the end of the last flush.
    now: Nanos,
}

impl Egress {
    pub fn new(pipeline: &Pipeline, counters: Arc<Counters>) -> Self {
        let Pipeline { config, shared, .. } = pipeline;
        Self {
            links: Vec::new(),
            retired: Vec::new(),
            staged: PacketBuffer::new(STAGED_BYTES, STAGED_PACKETS),
            backlogs: Arc::clone(&pipeline.backlogs),
            backlogged: 0,
            due: 0,
            congested_bytes: config.workers * config.destination_memory / 8,
            accounts: Accounts {
                shared: Arc::clone(shared),
                counters,
                recorder: Recorder::default(),
            },
            worker: shared.routing.add_worker(),
            scopes: [[Scope::NONE; 2]; Listeners::MAX],
            available: Listeners::NONE,
            any_down: false,
            now: 0,
        }
    }

    /// The bytes of all workers' egresses, and of the backlogs that they share.
    pub fn memory(config: &Config, destinations: usize) -> usize {
        let each = PacketBuffer::<Staged>::memory(STAGED_BYTES, STAGED_PACKETS)
            + Backlogs::max_count(destinations) * Link::memory(STAGED_PACKETS);
        config.workers * each + Backlogs::memory(config, destinations)
    }

    /// This is the only call that waits for the lock.
    pub fn set_routes(&mut self, routes: Vec<Route>) {
        let backlogs = Arc::clone(&self.backlogs);
        let mut backlogs = backlogs.lock().unwrap_or_else(PoisonError::into_inner);
        self.move_to_backlogs(&mut backlogs, self.now);
        let old = mem::take(&mut self.links);
        backlogs.change_routes(&mut self.retired, old, &routes, &self.accounts, self.now);
        self.backlogged = backlogs.in_flight().verified_by(self.worker);
        drop(backlogs);
        let link = |route| Link::new(route, STAGED_PACKETS);
        self.links = routes.into_iter().map(link).collect();

        self.scopes = array::from_fn(|listener| {
            [false, true].map(|is_staked| {
                let routes = self.routes();
                let routes = routes.filter(|to| to.listeners.contains(listener, is_staked));
                routes.map(|route| route.state.scope).sum()
            })
        });
        self.accounts.shared.routing.set_scopes(&self.scopes);
        self.poll_destinations();
        self.update_gauge();
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.links.iter().map(|link| &link.route)
    }

    /// Tells the intakes which listeners have a destination that is not down, and which
    /// have only capped ones.
    pub fn poll_destinations(&mut self) {
        let (mut available, mut any_down) = (Listeners::NONE, false);
        let mut uncapped = Listeners::NONE;
        for route in self.routes() {
            if !route.state.is_capped() {
                uncapped = uncapped.union(route.listeners);
            }
            match route.destination.is_down() {
                true => any_down = true,
                false => available = available.union(route.listeners),
            }
        }
        self.any_down = any_down;
        self.accounts.shared.routing.set_uncapped(uncapped);
        if mem::replace(&mut self.available, available) != available {
            (self.accounts.shared.routing).set_available(self.worker, available);
        }
    }

    pub fn recorder(&mut self) -> &mut Recorder {
        &mut self.accounts.recorder
    }

    /// Whether every destination is done with this worker's packets.
    pub fn is_empty(&self) -> bool {
        self.staged.is_empty() && self.backlogged == 0
    }

    /// Whether a flush has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && self.retired.is_empty()
    }

    /// How long after the last flush the next is due, if one is.
    pub fn max_sleep(&self) -> Option<Nanos> {
        match self.is_empty() {
            true => (self.any_down || !self.is_idle()).then_some(POLL_INTERVAL),
            false => Some(self.due.saturating_sub(self.now)),
        }
    }

    /// Fetches into the cache the repeat table's buckets that `push` will need.
    pub fn prefetch(&self, batch: &Batch) {
        for route in self.routes().filter(|_| self.links.len() > 1) {
            for (_, meta) in batch.packets.iter() {
                let key = meta.fingerprint.within(route.state.scope);
                self.accounts.shared.repeats.prefetch(key);
            }
        }
    }

    /// Stages a packet for each of its listener's destinations that has not had it.
    /// At most one batch may be pushed between two flushes.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], meta: &Meta, verdict: Verdict, now: Nanos) {
        let repeats = &self.accounts.shared.repeats;
        let (listener, is_staked) = (usize::from(meta.listener), meta.source.is_staked());
        let scope = self.scopes[listener][usize::from(is_staked)];
        let mut recorded = meta.scope;
        if recorded != scope {
            // The routes changed after the intake recorded the packet.
            repeats.erase(meta.fingerprint.within(recorded), repeats.tick(now));
            recorded = Scope::NONE;
        }
        let (mut copies, mut is_repeat) = (0, false);
        for link in &mut self.links {
            if !link.route.listeners.contains(listener, is_staked) {
                continue;
            }
            // For a listener with one destination, the intake's record is that destination's.
            let own = link.route.state.scope;
            if own == recorded
                || own == Scope::NONE
                || repeats.record(meta.fingerprint.within(own), repeats.tick(now))
            {
                link.pending.push(self.staged.len() as u16);
                copies += 1;
            } else {
                is_repeat = true;
            }
        }
        // Each arm makes its own, so that the usual one is written straight to its place. A wide
        // load of fields that were just stored one by one stalls the CPU.
        let state = || {
            let mut state = PacketState::new(meta, verdict, scope, bytes.len(), now);
            (state.copies, state.is_repeat) = (copies, is_repeat);
            state
        };
        match copies {
            0 => self.accounts.end_unsent(&state(), now),
            _ => self.staged.push(
                [bytes],
                Staged {
                    state: state(),
                    key: None,
                },
            ),
        }
    }

    /// Sends what the destinations will take, and returns the time after that.
    pub fn flush(&mut self, clock: &impl Clock, mut now: Nanos) -> Nanos {
        for link in &mut self.links {
            if !link.route.state.is_backed_up.load(Relaxed) {
                now = send_pending(link, &mut self.staged, &self.accounts, clock, now);
            }
        }
        if self.links.iter().all(|link| link.pending.is_empty()) {
            self.staged.clear();
        }
        if !self.staged.is_empty() || (now >= self.due && !self.is_idle()) {
            self.due = now + RETRY_INTERVAL;
            if let Ok(mut backlogs) = Arc::clone(&self.backlogs).try_lock() {
                self.move_to_backlogs(&mut backlogs, now);
                now = self.flush_backlogs(&mut backlogs, clock, now);
            } else if !self.staged.has_room_for(MAX_BYTES, MAX_PACKETS) {
                now = self.bypass_backlogs(clock, now);
            }
        }
        self.update_gauge();
        self.now = now;
        now
    }

    fn move_to_backlogs(&mut self, backlogs: &mut Backlogs, now: Nanos) {
        for Link { route, pending, .. } in &mut self.links {
            let (backlog, in_flight) = backlogs.get(route).expect("it has a user");
            let mut settlement = self.accounts.settlement(route, now);
            for index in pending.drain(..) {
                let (bytes, Staged { state, key }) = self.staged.get_mut(index.into());
                let insert = || in_flight.insert(state.clone(), self.worker) as u32;
                let key = *key.get_or_insert_with(insert) as usize;
                backlog.push(bytes, key, in_flight, &mut settlement);
            }
            backlog.publish();
        }
        self.staged.clear();
    }

    fn flush_backlogs(
        &mut self,
        backlogs: &mut Backlogs,
        clock: &impl Clock,
        mut now: Nanos,
    ) -> Nanos {
        let mut due = None;
        for link in self.retired.iter_mut().chain(&mut self.links) {
            let Some((backlog, in_flight)) = backlogs.get(&link.route) else {
                continue;
            };
            if now >= backlog.due {
                now = backlog.flush(link, in_flight, &self.accounts, clock, now);
                backlog.publish();
            }
            if !backlog.is_empty() {
                due = Some(backlog.due.min(due.unwrap_or(Nanos::MAX)));
            }
        }
        backlogs.prune(&mut self.retired);
        self.due = due.unwrap_or(now);
        self.backlogged = backlogs.in_flight().verified_by(self.worker);
        if backlogs.in_flight().unsent_bytes() > self.congested_bytes {
            self.accounts.shared.departures.report_backlog(now);
        }
        now
    }

    /// Makes room for the next batch without the lock. Sending out of turn keeps the lock
    /// from limiting a fast destination, and what a slow one leaves is lost.
    #[cold]
    fn bypass_backlogs(&mut self, clock: &impl Clock, mut now: Nanos) -> Nanos {
        for link in &mut self.links {
            now = send_pending(link, &mut self.staged, &self.accounts, clock, now);
            let mut settlement = self.accounts.settlement(&link.route, now);
            for index in link.pending.drain(..) {
                let (_, packet) = self.staged.get_mut(index.into());
                settlement.end_copy(&mut packet.state, CopyOutcome::Overflowed);
            }
        }
        self.staged.clear();
        now
    }

    fn update_gauge(&self) {
        let staged = self.staged.iter().filter(|(_, own)| own.state.copies > 0);
        (self.accounts.counters).set(Count::Unsettled, self.backlogged + staged.count());
    }
}

/// Sends the link's pending packets until the destination or its rate stops
/// them, and returns the time after that.
fn send_pending(
    link: &mut Link,
    staged: &mut PacketBuffer<Staged>,
    accounts: &Accounts,
    clock: &impl Clock,
    mut now: Nanos,
) -> Nanos {
    let mut pending = mem::take(&mut link.pending);
    while !pending.is_empty() {
        let wanted = pending.len().min(MAX_PACKETS);
        let allowed = link.route.state.acquire(wanted, now);
        let statuses = &mut [SendStatus::Blocked; MAX_PACKETS][..allowed];
        let packets = pending.iter().map(|&index| staged.bytes(index.into()));
        let taken = link.offer(packets, statuses);
        link.route.state.refund(allowed - taken);
        now = clock.now();

        let (mut statuses, mut settlement) =
            (statuses.iter(), accounts.settlement(&link.route, now));
        pending.retain(|&index| {
            let outcome = match statuses.next() {
                Some(SendStatus::Sent) => CopyOutcome::Sent,
                Some(SendStatus::Failed) => CopyOutcome::Failed,
                _ => return true,
            };
            settlement.end_copy(&mut staged.get_mut(index.into()).1.state, outcome);
            false
        });
        if taken < wanted {
            break;
        }
    }
    link.pending = pending;
    now
}
