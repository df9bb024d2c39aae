//! The connections that wait to be granted more streams.
//!
//! Their order matters when the server's own thread is the bottleneck. The
//! pipeline's scheduler decides it, as it does for the workers and the destinations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::time::Instant;

use sigverify_base::{Rank, Scheduler, Source};

use super::connection::{ServerConnection, Tenancy};
use super::consumer::Consumer;

/// A quarter of the base window, which is when a peer asks for more.
const TYPICAL_GRANT: u32 = 32;

pub(crate) struct GrantQueue {
    pub ready: Scheduler<usize>,
    /// The connections that the consumer gave little or no credit, by the time to ask it again.
    deferred: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl GrantQueue {
    pub(crate) fn new() -> Self {
        Self {
            ready: Scheduler::new(64, TYPICAL_GRANT),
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
        let Some(&Tenancy { peer, key, .. }) = connection.tenancy() else {
            return;
        };
        let window = &connection.window;
        if !window.wants_grant(&mut connection.quic)
            || mem::replace(&mut connection.awaits_grant, true)
        {
            return;
        }
        if window.next_request > now {
            return self.deferred.push(Reverse((window.next_request, id)));
        }
        let unstaked = Source::new(key);
        let by_stake = peer
            .weight
            .map_or(unstaked, |stake| unstaked.with_stake(stake));
        let source = consumer.source(&peer).unwrap_or(by_stake);
        // The size of this grant is not known yet, so the peer pays for the previous one.
        let cost = window.last_grant.max(1);
        self.ready.push(source, cost, 0, Rank::IN_ORDER, id);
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
