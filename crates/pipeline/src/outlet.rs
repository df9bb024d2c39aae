//! A destination's owner: it sends what the workers bring, within the destination's rate.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use sigverify_base::{Clock, Nanos, Rate, RateLimiter, SECOND, SendStatus, nanos};

use crate::activity::Ledger;
use crate::backlog::{Backlog, Expiry};
use crate::batch::{MAX_BYTES, MAX_PACKETS};
use crate::buffer::recycle;
use crate::config::{Config, WAIT_FACTOR};
use crate::counters::Of;
use crate::destination::{Destination, Parcel};
use crate::policy::PolicySnapshot;
use crate::settlement::{CopyOutcome, Settlement};
use crate::shared::Shared;

/// How long a destination is left alone after it has had no room.
const RETRY_INTERVAL: Nanos = SECOND / 1000;

/// A step sends this many more packets than it was brought, so that a destination can catch
/// up while the owner's other roles still get their turns.
const CATCH_UP: usize = MAX_PACKETS;

/// What puts one destination's packets on the network. It must not block.
pub trait Transport {
    /// Tries to send `packets`, and writes the result for each to `statuses`, which start
    /// as [`SendStatus::Blocked`].
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]);

    /// Whether it is known that nothing can be sent now. QUIC senders get no credit while all
    /// their destinations are down, so the answer must be able to change without any traffic.
    fn is_down(&self) -> bool {
        false
    }
}

/// The sending end of one destination. One thread holds it, and calls [`Outlet::step`] when
/// its waker is woken and after [`Outlet::max_sleep`].
pub struct Outlet {
    destination: Destination,
    shared: Arc<Shared>,
    /// The version of the policy from which `rate` was taken.
    version: u64,
    rate: Option<Rate>,
    limiter: RateLimiter,
    backlog: Backlog,
    /// The packets that have had their turn. Nothing can overtake them any more, so the offer is
    /// kept small.
    offer: Parcel,
    /// How many packets to offer next. This follows how many the destination takes at once.
    offer_size: usize,
    slices: Vec<&'static [u8]>,
    max_wait: Nanos,
    /// When the backlog is next offered.
    due: Nanos,
    last_sent: Nanos,
    down_since: Option<Nanos>,
    /// When the outlet learnt that no more packets will come.
    closing_since: Option<Nanos>,
}

impl Outlet {
    pub(crate) fn new(config: &Config, shared: &Arc<Shared>, destination: Destination) -> Self {
        Self {
            destination,
            shared: Arc::clone(shared),
            version: 0,
            rate: None,
            limiter: RateLimiter::default(),
            backlog: Backlog::new(config, Shared::backlog_size(config)),
            offer: Parcel::new(MAX_BYTES, MAX_PACKETS),
            offer_size: 1,
            slices: Vec::with_capacity(MAX_PACKETS),
            max_wait: nanos(config.destination_wait),
            due: 0,
            last_sent: 0,
            down_since: None,
            closing_since: None,
        }
    }

    pub(crate) fn memory(config: &Config) -> usize {
        size_of::<Self>()
            + Backlog::memory(Shared::backlog_size(config))
            + Parcel::memory(MAX_BYTES, MAX_PACKETS)
            + MAX_PACKETS * size_of::<&[u8]>()
    }

    /// The handle for routes and readers.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    fn queued(&self) -> usize {
        self.offer.len() + self.backlog.len()
    }

    /// Whether it has no packets, in its inbox or in its queue.
    pub fn is_empty(&self) -> bool {
        self.queued() == 0 && self.destination.0.full.is_empty()
    }

    /// Whether it is empty and will stay so, because its route or the workers are gone.
    pub fn is_finished(&self) -> bool {
        self.closing_since.is_some() && self.is_empty()
    }

    /// How long it is, up to `limit`, until the next step is due if no parcel comes.
    pub fn max_sleep(&self, limit: Duration, clock: &impl Clock) -> Duration {
        match self.queued() {
            0 => limit,
            _ => limit.min(Duration::from_nanos(self.due.saturating_sub(clock.now()))),
        }
    }

    /// Makes the next step offer the backlog at once, because the transport may have new room.
    pub fn retry(&mut self) {
        self.due = 0;
    }

    /// Empties the inbox, and sends what the destination and its rate allow.
    pub fn step(&mut self, transport: &mut dyn Transport, ledger: &Ledger, clock: &impl Clock) {
        self.follow_changes(transport.is_down(), clock);
        if self.is_empty() {
            return;
        }
        let start = clock.now();
        let (mut now, mut brought) = (start, 0);
        // The bound keeps busy workers from holding the thread here.
        for _ in 0..self.destination.0.full.capacity() {
            let Some(mut parcel) = self.destination.0.full.pop() else {
                break;
            };
            brought += parcel.len();
            if self.queued() == 0 {
                // Nothing is waiting, so the parcel itself serves as the offer. Only the packets
                // that the destination does not take are copied into the backlog.
                mem::swap(&mut self.offer, &mut parcel);
                let allowed = self.acquire(self.offer.len(), now);
                self.send_offer(allowed, transport, ledger, clock, &mut now);
                mem::swap(&mut self.offer, &mut parcel);
                (self.due, self.offer_size) = (now + RETRY_INTERVAL, 1);
            }
            let mut settlement = Settlement::new(&self.shared, ledger, &self.destination, now);
            parcel.drain(|bytes, copy| self.backlog.push(bytes, copy, &mut settlement));
            if self.destination.0.put_empty(parcel) {
                self.shared.parked.wake_all();
            }
        }
        if now >= self.due {
            self.send_backlog(brought + CATCH_UP, transport, ledger, clock, &mut now);
        }
        self.destination.counters().queued.set(self.queued() as u64);
        ledger.counters.add(Of::BusyNanos, now - start);
    }

    fn follow_changes(&mut self, is_down: bool, clock: &impl Clock) {
        if let Some(snapshot) = self.shared.snapshot_after(self.version) {
            self.follow(&snapshot);
        }
        let inbox = &self.destination.0;
        if is_down != self.down_since.is_some() {
            self.down_since = is_down.then(|| clock.now());
            inbox.is_down.store(is_down, Relaxed);
        }
        if inbox.is_abandoned.load(Relaxed) {
            self.due = 0;
        }
        let removed_in = inbox.removed_in.load(Acquire);
        if self.closing_since.is_none() && self.shared.have_workers_reached(removed_in) {
            self.closing_since = Some(clock.now());
        }
    }

    fn expiry(&self, now: Nanos) -> Expiry {
        let has_lasted = |since: Option<Nanos>, time| since.is_some_and(|start| now > start + time);
        let max_wait = self.max_wait;
        Expiry {
            max_wait,
            is_moving: !has_lasted(Some(self.last_sent), max_wait),
            is_gone: has_lasted(self.down_since, max_wait),
            is_closed: has_lasted(self.closing_since, max_wait * Nanos::from(WAIT_FACTOR))
                || self.destination.0.is_abandoned.load(Relaxed),
        }
    }

    /// Takes the destination's rate from a new policy. The rate has a burst of a twentieth of a
    /// second. A removed destination keeps its last rate.
    fn follow(&mut self, snapshot: &PolicySnapshot) {
        let mut routes = snapshot.policy.routes.iter();
        if let Some(route) = routes.find(|route| route.destination.is(&self.destination)) {
            self.rate = route
                .rate
                .map(|rate| Rate::per_second(rate.get(), rate.get() / 20));
        }
        self.version = snapshot.version;
    }

    /// How many of `wanted` packets the rate allows now.
    fn acquire(&self, wanted: usize, now: Nanos) -> usize {
        let acquire = |rate| self.limiter.acquire_up_to(rate, wanted as u32, now) as usize;
        self.rate.map_or(wanted, acquire)
    }

    /// Sends packets from the backlog until about `limit` have gone, or the destination or its rate
    /// allows no more.
    fn send_backlog(
        &mut self,
        limit: usize,
        transport: &mut dyn Transport,
        ledger: &Ledger,
        clock: &impl Clock,
        now: &mut Nanos,
    ) {
        if self.backlog.len() > 0 {
            let view = self.shared.chain.as_ref().map(|chain| chain.view(*now));
            self.backlog.review(self.expiry(*now), view, *now);
        }
        let mut total = 0;
        while self.queued() > 0 && total < limit {
            let wanted = self.queued().min(self.offer_size.max(self.offer.len()));
            let allowed = self.acquire(wanted, *now);
            // Packets expire only when their turn comes, so one goes on offer even if the rate
            // allows none.
            let settlement = Settlement::new(&self.shared, ledger, &self.destination, *now);
            let expiry = self.expiry(*now);
            self.backlog
                .fill(&mut self.offer, allowed.max(1), expiry, settlement);
            let offered = allowed.min(self.offer.len());
            let taken = self.send_offer(allowed, transport, ledger, clock, now);
            total += taken;

            if taken < offered {
                self.offer_size = (total / 4).max(1);
            } else if allowed == wanted {
                self.offer_size = (self.offer_size * 3 / 2 + 1).min(MAX_PACKETS);
                continue;
            }
            self.due = *now + RETRY_INTERVAL;
            break;
        }
    }

    /// Gives the transport up to `allowed` packets of the offer, and returns how many it took.
    /// Those leave the offer, and so do the ones that have waited too long.
    fn send_offer(
        &mut self,
        allowed: usize,
        transport: &mut dyn Transport,
        ledger: &Ledger,
        clock: &impl Clock,
        now: &mut Nanos,
    ) -> usize {
        let statuses = &mut [SendStatus::Blocked; MAX_PACKETS][..allowed.min(self.offer.len())];
        if !statuses.is_empty() {
            let mut slices = recycle(mem::take(&mut self.slices));
            slices.extend(self.offer.iter().take(allowed).map(|(bytes, _)| bytes));
            transport.send(&slices, statuses);
            self.slices = recycle(slices);
            *now = clock.now();
        }
        let is_taken = |status: &&SendStatus| **status != SendStatus::Blocked;
        let taken = statuses.iter().filter(is_taken).count();
        if let Some(rate) = self.rate {
            self.limiter.refund(rate, (allowed - taken) as u32);
        }
        if statuses.contains(&SendStatus::Sent) {
            self.last_sent = *now;
        }
        let (expiry, mut statuses) = (self.expiry(*now), statuses.iter());
        let mut settlement = Settlement::new(&self.shared, ledger, &self.destination, *now);
        self.offer.retain(|packet| {
            let outcome = match statuses.next() {
                Some(SendStatus::Sent) => CopyOutcome::Sent,
                Some(SendStatus::Failed) => CopyOutcome::Failed,
                _ if expiry.covers(packet, true, *now) => CopyOutcome::Expired,
                _ => return true,
            };
            settlement.end(packet, outcome);
            false
        });
        taken
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.destination.0.is_abandoned.store(true, Relaxed);
    }
}
