//! The connections that wait to be granted more streams.
//!
//! Their order matters when the server's own thread is the bottleneck. It is
//! then the order of the pipeline's fair queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::time::Instant;

use super::connection::ServerConnection;
use super::scheduler::Scheduler;

#[derive(Default)]
pub struct GrantQueue {
    pub ready: Scheduler,
    /// Those that the consumer gave little or nothing, by the time to ask it again.
    deferred: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl GrantQueue {
    /// Queues the connection if it wants a grant and is not queued already.
    pub fn offer(&mut self, id: usize, connection: &mut ServerConnection, now: Instant) {
        let Some(&peer) = connection.peer() else {
            return;
        };
        let window = &connection.window;
        if !window.wants_grant(&mut connection.quic)
            || mem::replace(&mut connection.awaits_grant, true)
        {
            return;
        }
        match window.next_request() {
            later if later > now => self.deferred.push(Reverse((later, id))),
            // The size of this grant is not known yet, so the peer pays for the previous one.
            _ => self.ready.push(id, &peer, window.last_grant().max(1)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deferred.peek().map(|&Reverse((time, _))| time)
    }

    /// Takes a deferred connection whose time has come.
    pub fn pop_deferred(&mut self, now: Instant) -> Option<usize> {
        self.deadline().filter(|&time| time <= now)?;
        self.deferred.pop().map(|Reverse((_, id))| id)
    }
}
