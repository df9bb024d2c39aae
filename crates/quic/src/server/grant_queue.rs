//! The connections that wait to be granted more streams.
//!
//! Their order matters when the server's own thread is the bottleneck. The
//! pipeline's scheduler decides it, as it does for the workers and the destinations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Instant;

use sigverify_base::{Rank, Scheduler, Source};

use super::connection::ServerConnection;
use super::connection_table::ConnectionTableKey;
use super::{Consumer, Peer};

/// A quarter of the base window, which is when a peer asks for more.
const TYPICAL_GRANT: u32 = 32;

pub(crate) struct GrantQueue {
    pub ready: Scheduler<usize>,
    hasher: RandomState,
    /// Those that the consumer gave little or nothing, by the time to ask it again.
    deferred: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl GrantQueue {
    pub(crate) fn new() -> Self {
        Self {
            ready: Scheduler::new(64, TYPICAL_GRANT),
            hasher: RandomState::new(),
            deferred: BinaryHeap::new(),
        }
    }

    /// Queues the connection if it wants a grant and is not queued already.
    pub(crate) fn offer(
        &mut self,
        id: usize,
        connection: &mut ServerConnection,
        consumer: &impl Consumer,
        now: Instant,
    ) {
        let Some(&peer) = connection.peer() else {
            return;
        };
        let window = &connection.window;
        if !window.wants_grant(&mut connection.quic)
            || mem::replace(&mut connection.awaits_grant, true)
        {
            return;
        }
        if window.next_request() > now {
            return self.deferred.push(Reverse((window.next_request(), id)));
        }
        let source = (consumer.source(&peer)).unwrap_or_else(|| self.source_by_stake(&peer));
        // The size of this grant is not known yet, so the peer pays for the previous one.
        let cost = window.last_grant().max(1);
        self.ready.push(source, cost, 0, Rank::IN_ORDER, id);
    }

    fn source_by_stake(&self, peer: &Peer) -> Source {
        let source = Source::new(self.hasher.hash_one(ConnectionTableKey::of(peer)));
        peer.weight.map_or(source, |stake| source.with_stake(stake))
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deferred.peek().map(|&Reverse((time, _))| time)
    }

    /// Takes a deferred connection whose time has come.
    pub(crate) fn pop_deferred(&mut self, now: Instant) -> Option<usize> {
        self.deadline().filter(|&time| time <= now)?;
        self.deferred.pop().map(|Reverse((_, id))| id)
    }
}
