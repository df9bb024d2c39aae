//! Back-pressure: how many more transactions a flow-controlled sender may send.
//!
//! Each sender has a window, which covers its packets inside the pipeline and
//! its unused credit. The scheduler decides how fast the packets drain, and the
//! window follows that by Little's law: a sender that is allowed what it drains
//! in the target delay waits for about that long.

mod departures;
mod initial_budget;
mod sender;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use slab::Slab;

use self::departures::MAX_SENDERS;
pub(crate) use self::departures::{Departure, DepartureTable, SenderId};
use self::initial_budget::InitialBudget;
use self::sender::Sender;
use crate::Config;
use crate::arrival::Identity;
use crate::memory::{hash_map_bytes, slab_bytes};
use crate::pool::{self, CHUNK};
use crate::scheduler::Source;
use crate::shared::Shared;
use crate::time::{Nanos, SECOND, nanos};

/// Credit cannot be taken back, so when a bottleneck appears, more arrives than
/// drains in the usual waiting time. Those packets were acknowledged, and may
/// wait this many times as long while their queue is moving.
pub(crate) const WAIT_FACTOR: Nanos = 10;

/// The window of a sender that has drained nothing yet, while nobody is delayed and the
/// [`InitialBudget`] lasts. It is the number of concurrent streams that Agave starts with.
const INITIAL_WINDOW: f32 = 128.0;

const MAX_TARGET_DELAY: Nanos = SECOND / 4;

/// How long a sign of congestion stays in force, so that windows do not flap.
const HOLD: Nanos = 2 * SECOND;

/// A request to let one connection open more streams.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CreditRequest {
    /// Where the sender is.
    pub address: IpAddr,
    /// Who it is, if it is staked. Its [`Arrival`](crate::Arrival)s must say the same.
    pub identity: Option<Identity>,
    /// The public key that it has proven, whether it is staked or not.
    pub key: Option<[u8; 32]>,
    /// The number of the listener that it is connected to.
    pub listener: usize,
    /// The most streams to grant now.
    pub wanted: u32,
    /// The streams that this connection was granted and has not finished.
    pub unused: u32,
    /// The connection's round-trip time.
    pub rtt: Duration,
}

impl CreditRequest {
    /// A request for a nearby connection that has no unused credit.
    pub fn new(address: IpAddr, identity: Option<Identity>, listener: usize, wanted: u32) -> Self {
        Self {
            address,
            identity,
            key: identity.map(|identity| identity.key),
            listener,
            wanted,
            unused: 0,
            rtt: Duration::ZERO,
        }
    }
}

/// Sums over all of an intake's senders, as of the last sweep.
#[derive(Default)]
struct Totals {
    drain: f32,
    /// How many have packets inside, or are delayed.
    busy: u32,
    any_delayed: bool,
}

/// The windows of one intake's senders.
pub(crate) struct Windows {
    shared: Arc<Shared>,
    config: Config,
    /// The place in the [`DepartureTable`] of the first of `senders`.
    first_id: Option<usize>,
    senders: Slab<Sender>,
    sender_by_key: HashMap<u64, u32>,
    target_delay: Nanos,
    /// A moving average of the memory that a packet takes in a queue.
    mean_size: f32,
    totals: Totals,
    /// The unstaked senders' and the staked ones', so that an unstaked crowd slows no staker.
    budgets: [InitialBudget; 2],
    next_sweep: Nanos,
}

impl Windows {
    pub fn new(config: &Config, shared: &Arc<Shared>) -> Self {
        let max_wait = nanos(config.queue_wait.min(config.destination_wait));
        Self {
            shared: Arc::clone(shared),
            config: *config,
            first_id: shared.departures.claim(),
            senders: Slab::with_capacity(MAX_SENDERS),
            sender_by_key: HashMap::with_capacity(2 * MAX_SENDERS),
            target_delay: (max_wait / 2).clamp(SECOND / 1000, MAX_TARGET_DELAY),
            mean_size: CHUNK as f32,
            totals: Totals::default(),
            budgets: Default::default(),
            next_sweep: 0,
        }
    }

    pub fn memory() -> usize {
        slab_bytes::<Sender>(MAX_SENDERS) + hash_map_bytes::<u64, u32>(2 * MAX_SENDERS)
    }

    /// Counts a packet in, unless there are too many senders to follow another.
    #[inline]
    pub fn arrive(
        &mut self,
        source: Source,
        listener: usize,
        len: usize,
        now: Nanos,
    ) -> Option<SenderId> {
        self.sweep_if_due(now);
        let index = self.find_or_insert(source, listener, now)?;
        let sender = &mut self.senders[index];
        sender.arrived = sender.arrived.wrapping_add(1);
        sender.unused = (sender.unused - 1.0).max(0.0);
        self.budgets[usize::from(sender.is_staked)].excess += 1.0;
        self.mean_size += (pool::footprint(len) as f32 - self.mean_size) / 64.0;
        Some(SenderId::new(self.first_id? + index))
    }

    /// The sender's place in `senders`, unless those are full.
    #[inline]
    fn find_or_insert(&mut self, source: Source, listener: usize, now: Nanos) -> Option<usize> {
        let (first_id, key) = (self.first_id?, sender_key(source, listener));
        match self.sender_by_key.get(&key) {
            Some(&index) => Some(index as usize),
            None if self.senders.len() == MAX_SENDERS => None,
            None => {
                let index = self.senders.vacant_key();
                let counts = self.shared.departures.get(SenderId::new(first_id + index));
                self.sender_by_key.insert(key, index as u32);
                Some(self.senders.insert(Sender::new(key, source, counts, now)))
            }
        }
    }

    /// How many more streams fit in the sender's window.
    pub fn room(&mut self, source: Source, request: &CreditRequest, now: Nanos) -> u32 {
        self.sweep_if_due(now);
        let key = sender_key(source, request.listener);
        let unknown = Sender::new(key, source, [0; 3], now);
        let sender = match self.first_id.zip(self.sender_by_key.get(&key)) {
            Some((first_id, &index)) => {
                let index = index as usize;
                let counts = self.shared.departures.get(SenderId::new(first_id + index));
                let sender = &mut self.senders[index];
                let before = sender.excess();
                sender.update(counts, self.target_delay, now);
                self.budgets[usize::from(sender.is_staked)].excess += sender.excess() - before;
                &self.senders[index]
            }
            None => &unknown,
        };
        if sender.drain < 1.0 && sender.has_lost_within(self.target_delay, now) {
            // All that it sends is being lost, so it only probes now and then.
            return 0;
        }
        // Credit and packets that are on the wire take no room in a queue.
        let rtt = nanos(request.rtt).min(SECOND);
        let on_the_wire = sender.drain * rtt as f32 / self.target_delay as f32;
        let window = 1.0 + self.allowance(sender, request.listener, now) + on_the_wire;
        let room = (window as u32).saturating_sub(sender.inside().saturating_add(request.unused));
        if !self.shared.departures.is_backed_up(now) {
            return room;
        }
        // A window for each of its connections would overflow the backlog. One that has no
        // credit may still have a stream, so that an idle one does not shut out the others.
        let elsewhere = (sender.unused as u32).saturating_sub(request.unused);
        let least = u32::from(request.unused == 0);
        room.saturating_sub(elsewhere).max(least.min(room))
    }

    /// Counts the streams that were granted out of [`Self::room`].
    pub fn grant(&mut self, source: Source, listener: usize, streams: u32, now: Nanos) {
        if streams > 0
            && self.shared.departures.is_backed_up(now)
            && let Some(index) = self.find_or_insert(source, listener, now)
        {
            self.senders[index].unused += streams as f32;
        }
        self.budgets[usize::from(source.is_staked())].grant(streams);
    }

    /// Counts a stream that has ended, whether or not its packet is queued.
    #[inline]
    pub fn spend(&mut self, source: Source) {
        self.budgets[usize::from(source.is_staked())].spend();
    }

    /// How many packets the sender may have in the queues.
    fn allowance(&self, sender: &Sender, listener: usize, now: Nanos) -> f32 {
        let (config, totals) = (&self.config, &self.totals);
        let share = (sender.drain / totals.drain.max(1.0))
            .max(1.0 / totals.busy.max(1) as f32)
            .min(1.0);
        // Its share of half this memory. The other half allows for the error in `mean_size`.
        let fits = |memory: usize| share * memory as f32 / 2.0 / self.mean_size;

        let is_capped = self.shared.routing.is_capped(listener);
        let initial = self.budgets[usize::from(sender.is_staked)].window(is_capped, now);
        let by_time = if sender.is_delayed(now) {
            sender.drain
        } else if totals.any_delayed {
            (share * totals.drain).clamp(sender.drain, initial + sender.drain)
        } else {
            initial + sender.drain
        };
        let in_backlog = fits(config.destination_memory * config.workers);
        let by_destination = match self.shared.departures.is_backed_up(now) {
            true => in_backlog,
            false => INITIAL_WINDOW + in_backlog,
        };
        let by_memory = by_destination.min(fits(config.queue_memory));
        by_time.min(by_memory).min(sender.ceiling)
    }

    #[inline]
    fn sweep_if_due(&mut self, now: Nanos) {
        if now >= self.next_sweep {
            self.sweep(now);
        }
    }

    /// Updates every sender and the totals, and forgets the idle.
    #[cold]
    fn sweep(&mut self, now: Nanos) {
        let Some(first_id) = self.first_id else {
            return;
        };
        let departures = &self.shared.departures;
        let is_congested = self.totals.any_delayed || departures.is_backed_up(now);
        let mut totals = Totals::default();
        (self.budgets.iter_mut()).for_each(|budget| budget.begin_sweep(now));
        self.senders.retain(|index, sender| {
            let counts = departures.get(SenderId::new(first_id + index));
            sender.update(counts, self.target_delay, now);
            if !is_congested && !sender.has_lost_within(HOLD, now) {
                sender.ceiling = f32::INFINITY;
            }
            self.budgets[usize::from(sender.is_staked)].count(sender);
            totals.drain += sender.drain;
            totals.busy += u32::from(sender.inside() > 0 || sender.is_delayed(now));
            totals.any_delayed |= sender.is_delayed(now);
            if sender.is_idle(now) {
                self.sender_by_key.remove(&sender.key);
            }
            !sender.is_idle(now)
        });
        self.totals = totals;
        self.next_sweep = now + self.target_delay / 16;
    }
}

/// Listeners may have different destinations, so a sender has a window on each.
fn sender_key(source: Source, listener: usize) -> u64 {
    source.key.wrapping_add(listener as u64)
}
