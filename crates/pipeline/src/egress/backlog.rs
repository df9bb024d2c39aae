//! The packets that wait for one destination, from all workers, in fair order.
//!
//! They leave the fair queue only a few at a time, because those on offer can
//! no longer be overtaken.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sigverify_transaction::MAX_SIZE;

use super::in_flight::InFlight;
use super::link::Link;
use super::outcome::{Accounts, CopyOutcome, PacketState, Settlement};
use crate::batch::{MAX_BYTES, MAX_PACKETS};
use crate::buffer::PacketBuffer;
use crate::credit::WAIT_FACTOR;
use crate::destination::{DestinationCounters, DestinationState, Route, SendStatus};
use crate::pool::{self, Pool, PoolPacket};
use crate::scheduler::Scheduler;
use crate::time::{Clock, Nanos, SECOND};

/// How long a destination is left alone after it has had no room.
pub(super) const RETRY_INTERVAL: Nanos = SECOND / 1000;

/// A flush sends this many more packets than were pushed, so that a destination can catch up.
const CATCH_UP: usize = MAX_PACKETS;

/// A packet on offer has used its source's turn, and a heavy source's is always
/// about to expire. Without this extra time, that source would lose many turns.
const OFFER_GRACE: Nanos = SECOND / 20;

struct Offered {
    /// Its state in [`InFlight`].
    key: usize,
    is_under_share: bool,
}

struct Waiting {
    key: usize,
    bytes: PoolPacket,
    is_under_share: bool,
    is_light: bool,
}

pub(super) struct Backlog {
    destination: Arc<DestinationState>,
    /// Readers add up the workers' gauges, so only one of those shows the length.
    gauge: Arc<DestinationCounters>,
    /// How many workers' current routes lead here.
    pub users: usize,
    /// When the next flush may try the destination.
    pub due: Nanos,
    queue: Scheduler<Waiting>,
    pool: Pool,
    offer: PacketBuffer<Offered>,
    /// How many packets to take from the queue for the next offer.
    offer_size: usize,
    /// How many were pushed since the last flush.
    pushed: usize,
    last_sent: Nanos,
    max_wait: Nanos,
}

impl Backlog {
    pub fn new(route: &Route, memory: usize, max_wait: Nanos) -> Self {
        Self {
            destination: Arc::clone(&route.state),
            gauge: Arc::clone(&route.counters),
            users: 0,
            due: 0,
            // A destination's limit is usually in transactions, so each costs one.
            queue: Scheduler::new(memory / pool::CHUNK, 1),
            pool: Pool::new(memory),
            offer: PacketBuffer::new(MAX_BYTES, MAX_PACKETS),
            offer_size: 1,
            pushed: 0,
            last_sent: 0,
            max_wait,
        }
    }

    /// The most packets that a backlog with a pool of this size holds.
    pub fn capacity(memory: usize) -> usize {
        memory / pool::CHUNK + MAX_PACKETS
    }

    pub fn memory(memory: usize) -> usize {
        size_of::<Self>()
            + Scheduler::<Waiting>::memory(memory / pool::CHUNK)
            + Pool::memory(memory)
            + PacketBuffer::<Offered>::memory(MAX_BYTES, MAX_PACKETS)
    }

    pub fn pool_size(&self) -> usize {
        self.pool.size()
    }

    pub fn is_for(&self, route: &Route) -> bool {
        Arc::ptr_eq(&self.destination, &route.state)
    }

    pub fn add_user(&mut self, route: &Route) {
        self.users += 1;
        self.gauge.queued.set(0);
        self.gauge = Arc::clone(&route.counters);
        self.publish();
    }

    fn len(&self) -> usize {
        self.offer.len() + self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Shows the length to the metrics, and to the workers that don't hold the lock.
    pub fn publish(&self) {
        self.gauge.queued.set(self.len() as u64);
        (self.destination.is_backed_up).store(!self.is_empty(), Relaxed);
    }

    /// Queues a copy of the packet whose state is at `key`.
    #[inline]
    pub fn push(
        &mut self,
        bytes: &[u8],
        key: usize,
        in_flight: &mut InFlight,
        settlement: &mut Settlement,
    ) {
        let PacketState {
            source,
            sender,
            verified,
            ..
        } = in_flight[key];
        if self.is_empty() {
            // The destination has just refused this packet.
            (self.due, self.offer_size) = (verified + RETRY_INTERVAL, 1);
        }
        // A source is light if it has under a quarter of the average backlog. One with
        // flow control always has a short backlog, and loses nothing by waiting.
        let waiting = self.queue.waiting(source);
        let is_light = sender.is_none() && 4 * waiting * self.queue.sources() < self.queue.len();
        // A backlog that has only begun has no average to go by. New sources don't count,
        // or each packet of a flood from ever new addresses would.
        let is_under_share = source.is_established() && (is_light || waiting < 2);
        let packet = Waiting {
            key,
            bytes: self.pool.store(bytes),
            is_under_share,
            is_light,
        };
        (self.queue).push(source, 1, pool::footprint(bytes.len()) as u32, packet);
        self.pushed += 1;
        while self.pool.free() < MAX_SIZE
            && let Some(packet) = self.queue.evict()
        {
            self.pool.release(packet.bytes);
            in_flight.end_copy(packet.key, CopyOutcome::Overflowed, settlement);
        }
    }

    /// Sends what the destination and its rate allow, and returns the time after that.
    pub fn flush(
        &mut self,
        link: &mut Link,
        in_flight: &mut InFlight,
        accounts: &Accounts,
        clock: &impl Clock,
        mut now: Nanos,
    ) -> Nanos {
        let (mut total, limit) = (0, std::mem::take(&mut self.pushed) + CATCH_UP);
        while !self.is_empty() && total < limit {
            let wanted = self.len().min(self.offer_size.max(self.offer.len()));
            let allowed = self.destination.acquire(wanted, now);
            // One packet stays on offer even without a token, so that the backlog expires.
            let count = allowed.max(1);
            self.fill_offer(count, in_flight, accounts.settlement(&link.route, now), now);
            let offered = allowed.min(self.offer.len());
            let statuses = &mut [SendStatus::Blocked; MAX_PACKETS][..offered];
            let taken = link.offer(self.offer.iter().map(|(bytes, _)| bytes), statuses);
            self.destination.refund(allowed - taken);
            now = clock.now();
            let settlement = accounts.settlement(&link.route, now);
            self.settle_offer(statuses, in_flight, settlement, now);
            total += taken;

            if taken < offered {
                self.offer_size = (total / 4).max(1);
            } else if allowed == wanted {
                self.offer_size = (self.offer_size * 3 / 2 + 1).min(MAX_PACKETS);
                continue;
            }
            self.due = now + RETRY_INTERVAL;
            break;
        }
        now
    }

    /// Gives up every packet.
    pub fn clear(&mut self, in_flight: &mut InFlight, mut settlement: Settlement) {
        for (_, packet) in self.offer.iter() {
            in_flight.end_copy(packet.key, CopyOutcome::Expired, &mut settlement);
        }
        self.offer.clear();
        while let Some(packet) = self.queue.pop() {
            self.pool.release(packet.bytes);
            in_flight.end_copy(packet.key, CopyOutcome::Expired, &mut settlement);
        }
        self.publish();
    }

    /// Says of a packet, and whether its source was under its share, if it has waited too long.
    ///
    /// At a slow destination one turn can take longer than `max_wait`. While the queue moves,
    /// senders that are under their share, by flow control or by themselves, may wait for it.
    fn expiry(&self, now: Nanos) -> impl Fn(&PacketState, bool) -> bool + use<> {
        let max_wait = self.max_wait;
        let is_moving = now.saturating_sub(self.last_sent) <= max_wait;
        move |packet, is_under_share| match is_moving && (is_under_share || packet.sender.is_some())
        {
            true => now.saturating_sub(packet.verified) > max_wait.saturating_mul(WAIT_FACTOR),
            false => now.saturating_sub(packet.verified) > max_wait,
        }
    }

    /// Takes packets from the queue until `count` are on offer.
    fn fill_offer(
        &mut self,
        count: usize,
        in_flight: &mut InFlight,
        mut settlement: Settlement,
        now: Nanos,
    ) {
        let has_expired = self.expiry(now);
        while self.offer.len() < count && self.offer.has_room(MAX_SIZE) {
            let check =
                |packet: &Waiting| match has_expired(&in_flight[packet.key], packet.is_light) {
                    true => Err(CopyOutcome::Expired),
                    false => Ok(()),
                };
            let Some((packet, verdict)) = self.queue.pop_checked(check) else {
                break;
            };
            let offered = Offered {
                key: packet.key,
                is_under_share: packet.is_under_share,
            };
            match verdict {
                Ok(()) => self.offer.push(self.pool.parts(&packet.bytes), offered),
                Err(outcome) => in_flight.end_copy(packet.key, outcome, &mut settlement),
            }
            self.pool.release(packet.bytes);
        }
    }

    /// Removes from the offer the packets that were sent, failed or have waited too long.
    /// `statuses` covers the first few.
    fn settle_offer(
        &mut self,
        statuses: &[SendStatus],
        in_flight: &mut InFlight,
        mut settlement: Settlement,
        now: Nanos,
    ) {
        let has_expired = self.expiry(now.saturating_sub(OFFER_GRACE.min(self.max_wait / 8)));
        if statuses.contains(&SendStatus::Sent) {
            self.last_sent = now;
        }
        let mut statuses = statuses.iter();
        self.offer.retain(|packet| {
            let outcome = match statuses.next() {
                Some(SendStatus::Sent) => CopyOutcome::Sent,
                Some(SendStatus::Failed) => CopyOutcome::Failed,
                _ if has_expired(&in_flight[packet.key], packet.is_under_share) => {
                    CopyOutcome::Expired
                }
                _ => return true,
            };
            in_flight.end_copy(packet.key, outcome, &mut settlement);
            false
        });
    }
}
