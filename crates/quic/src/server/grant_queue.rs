//! The connections that wait to be granted more streams.

use std::collections::HashSet;
use std::mem;
use std::time::{Duration, Instant};

use super::Consumer;
use super::connection::ServerConnection;
use super::connection_table::ConnectionTableKey;
use super::scheduler::Scheduler;

/// The longest between two looks at the connections that are held back.
const RECHECK_INTERVAL: Duration = Duration::from_millis(1);

/// The least between two looks, for each of them, so that looking takes little of the time.
const RECHECK_PAUSE: Duration = Duration::from_nanos(500);

pub struct GrantQueue {
    pub scheduler: Scheduler,
    /// Waiting for the consumer to catch up, before they may wait for a turn.
    held_back: Vec<usize>,
    last_recheck: Instant,
}

impl GrantQueue {
    pub fn new(now: Instant) -> Self {
        Self {
            scheduler: Scheduler::default(),
            held_back: Vec::new(),
            last_recheck: now,
        }
    }

    /// Does nothing if the connection is in line already.
    pub fn join(&mut self, id: usize, connection: &mut ServerConnection, consumer: &impl Consumer) {
        if let Some(&peer) = connection.peer()
            && !mem::replace(&mut connection.awaits_grant, true)
        {
            match consumer.is_behind_with(&peer) {
                true => self.held_back.push(id),
                false => self.scheduler.push(id, &peer, connection.streams.owed),
            }
        }
    }

    pub fn next_recheck(&self) -> Option<Instant> {
        let time = self.last_recheck + RECHECK_INTERVAL.max(self.recheck_pause());
        (!self.held_back.is_empty()).then_some(time)
    }

    fn recheck_pause(&self) -> Duration {
        RECHECK_PAUSE * self.held_back.len() as u32
    }

    /// Gives a turn to those that the consumer has caught up with.
    pub fn recheck(
        &mut self,
        connections: &[Option<Box<ServerConnection>>],
        consumer: &impl Consumer,
        now: Instant,
    ) {
        if now < self.last_recheck + self.recheck_pause() {
            return;
        }
        self.last_recheck = now;
        // One connection of a key at a time, since its streams may be enough.
        let mut released = HashSet::new();
        self.held_back.retain(|&id| {
            let waiting = connections[id]
                .as_ref()
                .filter(|connection| connection.awaits_grant);
            let Some((connection, peer)) =
                waiting.and_then(|connection| Some((connection, connection.peer()?)))
            else {
                return false;
            };
            let stays =
                consumer.is_behind_with(peer) || !released.insert(ConnectionTableKey::of(peer));
            if !stays {
                self.scheduler.push(id, peer, connection.streams.owed);
            }
            stays
        });
    }
}
