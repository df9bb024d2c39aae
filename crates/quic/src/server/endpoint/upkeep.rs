//! Closing connections: for their slots, their memory or their time limits, or in an outage.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::{ConnectionHandle, EndpointEvent};

use super::ServerEndpoint;
use crate::server::connection::Usage;
use crate::server::memory::BUFFER_BUDGET;
use crate::server::refusal::CloseReason;
use crate::server::{Consumer, Refusal, ServerCount};

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

/// For this long after CONNECTION_CLOSE, packets that crossed it are ignored. A
/// stateless reset in answer to them could keep the peer from learning the reason.
const DRAINING_PERIOD: Duration = Duration::from_secs(1);

/// Connections survive an outage of the consumer that is shorter than this.
const OUTAGE_GRACE: Duration = Duration::from_secs(1);

/// When a budget is exceeded, an unstaked connection's usage counts this many times.
const UNSTAKED_PENALTY: usize = 16;

impl ServerEndpoint {
    /// Whether the consumer has been unavailable for so long that peers should go elsewhere.
    pub(super) fn is_shut(&self, now: Instant) -> bool {
        self.unavailable_since
            .is_some_and(|since| now - since >= OUTAGE_GRACE)
    }

    /// Closes the largest users of any budget that is exceeded.
    pub(super) fn enforce_budgets(&mut self, now: Instant) {
        while self.usage.unfinished_streams > self.limits.unfinished_streams
            && let Some(id) = self.largest_user(|usage| usage.unfinished_streams)
        {
            self.close(id, Refusal::UnfinishedStreams.into(), now);
        }
        while self.usage.buffer_bytes > BUFFER_BUDGET
            && let Some(id) = self.largest_user(|usage| usage.buffer_bytes)
        {
            self.close(id, Refusal::BadStreams.into(), now);
        }
    }

    fn largest_user(&self, part: impl Fn(Usage) -> usize) -> Option<usize> {
        let scores = self
            .connections
            .iter()
            .enumerate()
            .filter_map(|(id, connection)| {
                let connection = connection.as_ref()?;
                let staked = connection.peer().is_some_and(|peer| peer.weight.is_some());
                Some((
                    part(connection.usage) * if staked { 1 } else { UNSTAKED_PENALTY },
                    id,
                ))
            });
        scores.max().map(|(_, id)| id)
    }

    /// Applies to every connection what has no timer of its own.
    pub(super) fn review(&mut self, consumer: &impl Consumer, now: Instant) {
        self.next_review = now + REVIEW_INTERVAL;
        self.state.advance_token_clock(now);
        while let Some(&(time, id)) = self.draining.front()
            && now - time > DRAINING_PERIOD
        {
            self.draining.pop_front();
            self.endpoint
                .handle_event(ConnectionHandle(id), EndpointEvent::drained());
        }
        let close_requests = self.state.close_requests.load(Relaxed);
        if mem::replace(&mut self.close_requests, close_requests) != close_requests {
            self.close_all(now);
        }
        let old_limits = self.limits;
        self.limits = consumer.limits().unwrap_or(old_limits);
        let old_stakes = mem::replace(&mut self.stakes, self.state.stakes.load_full());
        let stakes_changed = !Arc::ptr_eq(&old_stakes, &self.stakes);
        let is_shut = self.is_shut(now);
        for id in 0..self.connections.len() {
            let Some(connection) = &mut self.connections[id] else {
                continue;
            };
            let new_stakes = stakes_changed.then_some(&*self.stakes);
            match connection.review(&self.limits, new_stakes, consumer, now) {
                Err(refusal) => self.close(id, refusal.into(), now),
                Ok(_) if is_shut => self.close(id, Refusal::Unavailable.into(), now),
                Ok(true) => drop(self.touch(id)),
                Ok(false) => {}
            }
        }
        // Any other excess is a newcomer of another server, which is about to deal with it.
        if self.is_shrinking || stakes_changed || self.limits != old_limits {
            self.is_shrinking = self.evict_excess(&[], now);
        }
    }

    /// Brings the listener back within its slots, at the cost of this server's lowest ranked
    /// connections, and returns whether there was an excess.
    ///
    /// A server gives up one connection for each of its `newcomers`. Without any, it gives up its
    /// part of the excess: the kernel spreads connections at random, so all servers have much the
    /// same ranks.
    pub(super) fn evict_excess(&mut self, newcomers: &[usize], now: Instant) -> bool {
        let (limits, mut had_excess) = (self.limits, false);
        for (slots, limit) in [
            (ServerCount::StakedConnections, limits.staked_connections),
            (
                ServerCount::UnstakedConnections,
                limits.unstaked_connections,
            ),
        ] {
            let in_use = self.state.counters.get(slots);
            if in_use <= limit {
                continue;
            }
            had_excess = true;
            let rank = |id| self.rank(id, slots, newcomers.contains(&id));
            let mut ranked: Vec<_> = (0..self.connections.len()).filter_map(rank).collect();
            let part = if newcomers.is_empty() {
                ((in_use - limit) * ranked.len()).div_ceil(in_use)
            } else {
                (in_use - limit).min(newcomers.iter().filter_map(|&id| rank(id)).count())
            };
            if part < ranked.len() {
                ranked.select_nth_unstable(part);
            }
            let is_staked = slots == ServerCount::StakedConnections;
            for (.., id) in ranked.into_iter().take(part) {
                match &mut self.connections[id] {
                    Some(connection) if is_staked && newcomers.contains(&id) => connection.demote(),
                    _ if limit == 0 && !is_staked => self.close(id, Refusal::NoSlot.into(), now),
                    _ => self.close(id, Refusal::Evicted.into(), now),
                }
            }
        }
        had_excess
    }

    /// A connection's rank, if it holds one of these `slots`. Among the staked, the lowest has the
    /// least stake for each connection of its peer. Among the others, it is the idlest of the peer
    /// that has most.
    fn rank(&self, id: usize, slots: ServerCount, is_new: bool) -> Option<(u64, Instant, usize)> {
        let tenancy = self.connections[id].as_ref()?.tenancy();
        let tenancy = tenancy.filter(|tenancy| tenancy.slots == slots)?;
        let connections = self.state.admission.counts.get(tenancy.key).max(1);
        let stake = u64::from(tenancy.peer.weight.unwrap_or(0)) / connections;
        let worth = match slots {
            // A newcomer needs more stake than an incumbent to take its slot.
            ServerCount::StakedConnections => 2 * stake + u64::from(!is_new),
            _ => !connections,
        };
        Some((worth, tenancy.last_used, id))
    }

    /// Sends CONNECTION_CLOSE once, and frees the connection. A peer that
    /// misses it gets a stateless reset after the draining period.
    pub(super) fn close(&mut self, id: usize, reason: CloseReason, now: Instant) {
        let Some(connection) = &mut self.connections[id] else {
            return;
        };
        let (code, text) = reason.code_and_text();
        connection
            .quic
            .close(now, code.into(), Bytes::from_static(text.as_bytes()));
        let remote = connection.quic.remote_address();
        self.usage.replace(connection.usage, Usage::default());
        if let Some(timer) = connection.timer {
            self.timers.remove(&(timer, id));
        }
        let mut responses = mem::take(&mut self.responses);
        if !self.flush(id, now, |transmit, bytes| {
            responses.push((transmit, bytes.into()))
        }) {
            self.draining.push_back((now, id));
        }
        self.responses = responses;
        self.connections[id] = None;
        self.state.counters.close(reason, remote);
    }
}
