//! One worker's queue for one destination.
//!
//! While the destination keeps up, each batch goes straight to it. What it
//! leaves goes into a backlog that is fair by source, and so does everything
//! after that, until the backlog is empty. Packets then leave the backlog only
//! a few at a time, because those on offer can no longer be overtaken.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sigverify_transaction::MAX_SIZE;

use super::in_flight::{InFlight, PacketState};
use super::retry::Retry;
use crate::Config;
use crate::batch::{MAX_BYTES, MAX_PACKETS};
use crate::buffer::{PacketBuffer, recycle};
use crate::counters::{Stage, Timer};
use crate::credit::WAIT_FACTOR;
use crate::destination::{Route, SendStatus};
use crate::pool::{self, Pool, PoolPacket};
use crate::scheduler::Scheduler;
use crate::time::{Clock, Nanos, SECOND, nanos};

/// A flush sends more than a batch, so that a destination can catch up on its backlog.
const MAX_FLUSH: usize = 2 * MAX_PACKETS;

/// A packet on offer has used its source's turn, and a heavy source's is always
/// about to expire. Without this extra time, that source would lose many turns.
const OFFER_GRACE: Nanos = SECOND / 20;

struct Offered {
    state: usize,
    /// [`SendStatus::Blocked`] until it is first offered.
    status: SendStatus,
    is_under_share: bool,
}

struct Backlogged {
    state: usize,
    bytes: PoolPacket,
    is_under_share: bool,
    is_light: bool,
}

pub(super) struct Queue {
    pub route: Route,
    offer: PacketBuffer<Offered>,
    slices: Vec<&'static [u8]>,
    backlog: Scheduler<Backlogged>,
    pool: Pool,
    is_backed_up: bool,
    /// How many packets to take from the backlog for the next offer.
    offer_size: usize,
    max_wait: Nanos,
    pub retry: Retry,
}

impl Queue {
    pub fn new(route: Route, config: &Config, seed: u64) -> Self {
        Self {
            route,
            offer: PacketBuffer::new(MAX_BYTES, MAX_PACKETS),
            slices: Vec::with_capacity(MAX_PACKETS),
            // A destination's limit is usually in transactions, so each costs one.
            backlog: Scheduler::new(config.destination_memory / pool::CHUNK, 1),
            pool: Pool::new(config.destination_memory),
            is_backed_up: false,
            offer_size: 1,
            max_wait: nanos(config.destination_wait),
            retry: Retry::new(seed),
        }
    }

    /// The most packets that a queue holds.
    pub fn capacity(config: &Config) -> usize {
        config.destination_memory / pool::CHUNK + MAX_PACKETS
    }

    pub fn memory(config: &Config) -> usize {
        PacketBuffer::<Offered>::memory(MAX_BYTES, MAX_PACKETS)
            + MAX_PACKETS * size_of::<&[u8]>()
            + Scheduler::<Backlogged>::memory(config.destination_memory / pool::CHUNK)
            + Pool::memory(config.destination_memory)
    }

    pub fn len(&self) -> usize {
        self.offer.len() + self.backlog.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Queues a copy of a packet. At most one batch may be pushed between two flushes.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], state: usize, in_flight: &mut InFlight, now: Nanos) {
        in_flight.states[state].copies += 1;
        if self.is_backed_up {
            self.push_backlog(bytes, state, in_flight, now);
        } else {
            let status = SendStatus::Blocked;
            self.offer.push(
                [bytes],
                Offered {
                    state,
                    status,
                    is_under_share: false,
                },
            );
        }
    }

    fn push_backlog(&mut self, bytes: &[u8], state: usize, in_flight: &mut InFlight, now: Nanos) {
        let PacketState { source, sender, .. } = in_flight.states[state];
        // A source is light if it has under a quarter of the average backlog. One with
        // flow control always has a short backlog, and loses nothing by waiting.
        let waiting = self.backlog.waiting(source);
        let is_light =
            sender.is_none() && 4 * waiting * self.backlog.sources() < self.backlog.len();
        // A backlog that has only begun has no average to go by. New sources don't count,
        // or each packet of a flood from ever new addresses would.
        let is_under_share = source.is_established() && (is_light || waiting < 2);
        let size = pool::footprint(bytes.len()) as u32;
        let bytes = self.pool.store(bytes);
        (self.backlog).push(
            source,
            1,
            size,
            Backlogged {
                state,
                bytes,
                is_under_share,
                is_light,
            },
        );
        self.retry.light_packets += usize::from(is_light);
        self.retry.count_packet();
        while self.pool.free() < MAX_SIZE
            && let Some(packet) = self.backlog.evict()
        {
            self.pool.release(packet.bytes);
            self.retry.light_packets -= usize::from(packet.is_light);
            self.route.counters.overflowed.add(1);
            in_flight.give_up(packet.state, self.route.state.scope, now);
        }
    }

    /// Sends what the destination and its rate allow, and returns the time after that.
    pub fn flush(&mut self, in_flight: &mut InFlight, clock: &impl Clock, mut now: Nanos) -> Nanos {
        let mut total = 0;
        while !self.is_empty() && total < MAX_FLUSH {
            let wanted = self.len().min(self.offer_size.max(self.offer.len()));
            let allowed = self.route.state.acquire(wanted, now);
            // One packet stays on offer even without a token, so that the backlog expires.
            self.fill_offer(allowed.max(1), in_flight, now);
            let offered = allowed.min(self.offer.len());
            let taken = self.send(offered);
            self.route.state.refund(allowed - taken);
            now = clock.now();
            self.settle(in_flight, now);
            total += taken;

            if taken < offered {
                self.offer_size = (total / 4).max(1);
            } else if allowed == wanted {
                self.offer_size = (self.offer_size * 3 / 2 + 1).min(MAX_PACKETS);
                continue;
            }
            if !mem::replace(&mut self.is_backed_up, true) {
                self.move_offer_to_backlog(in_flight, now);
            }
            let waiting = self.len();
            (self.retry).schedule(&self.route.state.backlogs, total, waiting, now);
            break;
        }
        if self.is_empty() {
            self.is_backed_up = false;
            self.retry.cancel(&self.route.state.backlogs);
        }
        now
    }

    /// Gives up every packet.
    pub fn clear(&mut self, in_flight: &mut InFlight, now: Nanos) {
        self.route.counters.expired.add(self.len() as u64);
        self.route.counters.queued.set(0);
        for (_, packet) in self.offer.iter() {
            in_flight.give_up(packet.state, self.route.state.scope, now);
        }
        self.offer.clear();
        self.retry.cancel(&self.route.state.backlogs);
        while let Some(packet) = self.backlog.pop() {
            self.pool.release(packet.bytes);
            in_flight.give_up(packet.state, self.route.state.scope, now);
        }
    }

    fn move_offer_to_backlog(&mut self, in_flight: &mut InFlight, now: Nanos) {
        let mut offer = mem::replace(&mut self.offer, PacketBuffer::new(0, 0));
        for (bytes, packet) in offer.iter() {
            self.push_backlog(bytes, packet.state, in_flight, now);
        }
        offer.clear();
        self.offer = offer;
    }

    /// Says of a packet, and whether its source was under its share, if it has waited too long.
    ///
    /// At a slow destination one turn can take longer than `max_wait`. While the queue moves,
    /// senders that are under their share, by flow control or by themselves, may wait for it.
    fn expiry(&self, now: Nanos) -> impl Fn(&PacketState, bool) -> bool + use<> {
        let max_wait = self.max_wait;
        let is_moving = now.saturating_sub(self.route.state.last_sent.load(Relaxed)) <= max_wait;
        move |packet, is_under_share| match is_moving && (is_under_share || packet.sender.is_some())
        {
            true => now.saturating_sub(packet.verified) > max_wait.saturating_mul(WAIT_FACTOR),
            false => now.saturating_sub(packet.verified) > max_wait,
        }
    }

    /// Takes packets from the backlog until `count` are on offer.
    fn fill_offer(&mut self, count: usize, in_flight: &mut InFlight, now: Nanos) {
        let has_expired = self.expiry(now);
        while self.offer.len() < count && self.offer.has_room(MAX_SIZE) {
            let check = |packet: &Backlogged| match has_expired(
                &in_flight.states[packet.state],
                packet.is_light,
            ) {
                true => Err(()),
                false => Ok(()),
            };
            let Some((
                Backlogged {
                    state,
                    bytes,
                    is_under_share,
                    is_light,
                },
                verdict,
            )) = self.backlog.pop_checked(check)
            else {
                break;
            };
            self.retry.light_packets -= usize::from(is_light);
            if verdict.is_ok() {
                let status = SendStatus::Blocked;
                (self.offer).push(
                    self.pool.parts(&bytes),
                    Offered {
                        state,
                        status,
                        is_under_share,
                    },
                );
            } else {
                self.route.counters.expired.add(1);
                in_flight.give_up(state, self.route.state.scope, now);
            }
            self.pool.release(bytes);
        }
    }

    /// Offers the first `count` packets, and returns how many were not blocked.
    fn send(&mut self, count: usize) -> usize {
        if count == 0 {
            return 0;
        }
        let mut slices = recycle(mem::take(&mut self.slices));
        slices.extend(self.offer.iter().take(count).map(|(bytes, _)| bytes));
        let statuses = &mut [SendStatus::Blocked; MAX_PACKETS][..count];
        self.route.destination.send(&slices, statuses);
        self.slices = recycle(slices);
        for (packet, &status) in self.offer.metas_mut().zip(&*statuses) {
            packet.status = status;
        }
        let is_taken = |status: &&SendStatus| **status != SendStatus::Blocked;
        statuses.iter().filter(is_taken).count()
    }

    /// Removes from the offer the packets that were sent, failed or have waited too long.
    fn settle(&mut self, in_flight: &mut InFlight, now: Nanos) {
        let has_expired = self.expiry(now.saturating_sub(OFFER_GRACE.min(self.max_wait / 8)));
        let Route {
            counters, state, ..
        } = &self.route;
        let totals = Arc::clone(&in_flight.counters);
        let mut forward = Timer::new(&totals, Stage::Forward, now);
        let mut total = Timer::new(&totals, Stage::Total, now);
        let sent_before = counters.sent.get();
        self.offer.retain(|len, packet| {
            match packet.status {
                SendStatus::Sent => {
                    counters.sent.add(1);
                    counters.sent_bytes.add(len as u64);
                    if let Some((arrived, verified)) = in_flight.sent(packet.state, now) {
                        forward.add(verified);
                        total.add(arrived);
                    }
                    return false;
                }
                SendStatus::Failed => counters.failed.add(1),
                SendStatus::Blocked
                    if !has_expired(&in_flight.states[packet.state], packet.is_under_share) =>
                {
                    return true;
                }
                SendStatus::Blocked => counters.expired.add(1),
            }
            in_flight.give_up(packet.state, state.scope, now);
            false
        });
        if self.is_backed_up && counters.sent.get() > sent_before {
            state.last_sent.store(now, Relaxed);
        }
    }
}
