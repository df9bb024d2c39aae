//! The server's state machine: all the connections of one socket.

mod incoming;
mod upkeep;

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use quinn_proto::{ConnectionHandle, Endpoint, Transmit};
use sigverify_base::Limits;

use super::connection::{ServerConnection, Usage};
use super::connection_ids::ConnectionIds;
use super::grant_queue::GrantQueue;
use super::refusal::CloseReason;
use super::{Consumer, ServerCount, ServerState};
use crate::{Datagram, Stakes};

/// The streams that one step grants. A grant cannot be reordered or taken
/// back, so a server that is behind with its socket grants fewer.
const GRANT_BUDGET: u32 = 1024;
const BACKLOGGED_GRANT_BUDGET: u32 = 128;

/// quinn's queues grow with every frame until we read them, so we do after this many datagrams.
/// So few are also still in the CPU's cache when they are read.
const DATAGRAMS_PER_READ: usize = 32;

/// A sleep lasts at least this long for quinn's timers, so that several share one wake-up.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// The state machine of a [`Server`](crate::Server), with no socket and no clock.
///
/// One step is [`receive`](Self::receive), [`grant_streams`](Self::grant_streams)
/// and [`transmit`](Self::transmit). A step is due when datagrams arrive, and at the
/// [`deadline`](Self::deadline).
pub struct ServerEndpoint {
    endpoint: Endpoint,
    ids: Arc<ConnectionIds>,
    state: Arc<ServerState>,
    /// The limits, the stakes and the requests to close, as of the latest review.
    limits: Limits,
    stakes: Arc<Stakes>,
    close_requests: u64,
    /// Whether new limits or stakes may have left the listener with too many connections.
    is_shrinking: bool,
    /// Indexed by quinn's handles, which it reuses. So the lists below may name a
    /// later connection, which is then looked at needlessly but harmlessly.
    connections: Vec<Option<Box<ServerConnection>>>,
    with_events: Vec<usize>,
    with_output: Vec<usize>,
    timers: BTreeSet<(Instant, usize)>,
    grants: GrantQueue,
    /// Connections that were closed at these times, and that quinn still routes packets to.
    draining: VecDeque<(Instant, usize)>,
    usage: Usage,
    next_review: Instant,
    unavailable_since: Option<Instant>,
    /// Datagrams that belong to no open connection, until the next `transmit`.
    responses: Vec<(Transmit, Vec<u8>)>,
    buffer: Vec<u8>,
}

impl ServerEndpoint {
    /// Serves the local `port`. `seed` must be random, except in a test.
    pub fn new(state: Arc<ServerState>, port: u16, seed: [u8; 32], now: Instant) -> Self {
        let (ids, config) = ConnectionIds::new(&state.reset_secret, port, &seed);
        let server_config = Some(Arc::clone(&state.config));
        Self {
            endpoint: Endpoint::new(config.into(), server_config, false, Some(seed)),
            ids,
            limits: state.limits,
            stakes: state.stakes.load_full(),
            close_requests: state.close_requests.load(Relaxed),
            is_shrinking: false,
            state,
            connections: Vec::new(),
            with_events: Vec::new(),
            with_output: Vec::new(),
            timers: BTreeSet::new(),
            grants: GrantQueue::new(),
            draining: VecDeque::new(),
            usage: Usage::default(),
            next_review: now,
            unavailable_since: None,
            responses: Vec::new(),
            buffer: Vec::new(),
        }
    }

    /// When the next step is due, if no datagram arrives first.
    pub fn deadline(&self, now: Instant) -> Instant {
        let timer = self
            .timers
            .first()
            .map(|&(time, _)| time.max(now + TIMER_SLACK));
        let turn = (!self.grants.ready.is_empty()).then_some(now);
        let times = [timer, turn, self.grants.deadline()].into_iter().flatten();
        times.fold(self.next_review, Instant::min)
    }

    /// An upper bound on the bytes that the open connections hold now.
    pub fn connection_memory(&self) -> usize {
        let connections = self.connections.iter().flatten();
        connections.map(|connection| connection.memory()).sum()
    }

    /// Handles datagrams and timers, and gives `consumer` the streams that are finished.
    pub fn receive<'a>(
        &mut self,
        datagrams: impl IntoIterator<Item = Datagram<'a>>,
        consumer: &mut impl Consumer,
        now: Instant,
    ) {
        let since = self.unavailable_since.unwrap_or(now);
        self.unavailable_since = (!consumer.is_available()).then_some(since);
        for (count, datagram) in (1..).zip(datagrams) {
            self.handle_datagram(datagram, consumer, now);
            if count % DATAGRAMS_PER_READ == 0 {
                self.process_events(consumer, now);
            }
        }
        self.handle_timeouts(now);
        self.process_events(consumer, now);
        if now >= self.next_review {
            self.review(consumer, now);
            self.process_events(consumer, now);
        }
    }

    /// Lists the connection to have its events processed, after which it transmits.
    fn touch(&mut self, id: usize) -> Option<&mut ServerConnection> {
        let connection = self.connections.get_mut(id)?.as_deref_mut()?;
        if !mem::replace(&mut connection.has_events, true) {
            self.with_events.push(id);
        }
        Some(connection)
    }

    fn schedule_transmit(&mut self, id: usize) {
        if let Some(connection) = &mut self.connections[id]
            && !mem::replace(&mut connection.has_output, true)
        {
            self.with_output.push(id);
        }
    }

    fn handle_timeouts(&mut self, now: Instant) {
        while let Some(&(time, id)) = self.timers.first()
            && time <= now
        {
            self.timers.pop_first();
            if let Some(connection) = self.touch(id) {
                connection.timer = None;
                connection.quic.handle_timeout(now);
            }
        }
    }

    fn process_events(&mut self, consumer: &mut impl Consumer, now: Instant) {
        let mut newcomers = Vec::new();
        for index in 0..self.with_events.len() {
            let id = self.with_events[index];
            let Some(connection) = &mut self.connections[id] else {
                continue;
            };
            connection.has_events = false;
            let was_admitted = connection.peer().is_some();
            if let Err(reason) = connection.process_events(consumer, &mut self.buffer, now) {
                self.close(id, reason, now);
                continue;
            }
            newcomers.extend(connection.peer().filter(|_| !was_admitted).map(|_| id));
            self.grants.offer(id, connection, consumer, now);
            let usage = connection.measure();
            self.usage
                .replace(mem::replace(&mut connection.usage, usage), usage);
            self.schedule_transmit(id);
        }
        self.with_events.clear();
        // Closing a connection acknowledges its packets. Every stream has been read by now, so
        // that loses none.
        self.enforce_budgets(now);
        if !newcomers.is_empty() {
            self.evict_excess(&newcomers, now);
            for _ in newcomers
                .iter()
                .filter_map(|&id| self.connections[id].as_ref())
            {
                self.state.counters.raise(ServerCount::Admitted);
            }
        }
    }

    /// Raises MAX_STREAMS for the connections whose turn it is, as far as `consumer`
    /// gives them credit. `backlogged` says that more datagrams are waiting to be received.
    pub fn grant_streams(&mut self, consumer: &mut impl Consumer, backlogged: bool, now: Instant) {
        while let Some(id) = self.grants.pop_deferred(now) {
            if let Some(connection) = &mut self.connections[id]
                && mem::take(&mut connection.awaits_grant)
            {
                self.grants.offer(id, connection, consumer, now);
            }
        }
        let mut budget = if backlogged {
            BACKLOGGED_GRANT_BUDGET
        } else {
            GRANT_BUDGET
        };
        while budget > 0
            && let Some(id) = self.grants.ready.pop()
        {
            if let Some(connection) = &mut self.connections[id]
                && mem::take(&mut connection.awaits_grant)
            {
                let granted = connection.grant(consumer, now);
                budget = budget.saturating_sub(granted.max(1));
                self.grants.offer(id, connection, consumer, now);
                if granted > 0 {
                    self.schedule_transmit(id);
                }
            }
        }
    }

    /// Gives `send` every datagram that is ready, and sets the connections' timers.
    pub fn transmit(&mut self, now: Instant, mut send: impl FnMut(Datagram)) {
        let mut send = |transmit, bytes: &[u8]| send(Datagram::from_transmit(&transmit, bytes));
        for (transmit, bytes) in mem::take(&mut self.responses) {
            send(transmit, &bytes);
        }
        while let Some(id) = self.with_output.pop() {
            self.flush(id, now, &mut send);
            let Some(connection) = &mut self.connections[id] else {
                continue;
            };
            connection.has_output = false;
            connection.buffers.note_transmit(&connection.quic);
            // A timer that has moved later is left to fire early, which costs less than moving it.
            if let Some(time) = connection.quic.poll_timeout()
                && connection.timer.is_none_or(|timer| time < timer)
            {
                if let Some(later) = connection.timer.replace(time) {
                    self.timers.remove(&(later, id));
                }
                self.timers.insert((time, id));
            }
        }
    }

    /// Sends one connection's packets. Returns whether quinn's endpoint has forgotten it.
    fn flush(&mut self, id: usize, now: Instant, mut send: impl FnMut(Transmit, &[u8])) -> bool {
        let Some(connection) = &mut self.connections[id] else {
            return true;
        };
        let mut drained = false;
        while !drained && let Some(event) = connection.quic.poll_endpoint_events() {
            drained = event.is_drained();
            ConnectionIds::issue_to(connection.quic.remote_address());
            if let Some(reply) = self.endpoint.handle_event(ConnectionHandle(id), event) {
                connection.quic.handle_event(reply);
            }
        }
        self.buffer.clear();
        while let Some(transmit) = connection.quic.poll_transmit(now, 1, &mut self.buffer) {
            send(transmit, &self.buffer);
            self.buffer.clear();
        }
        drained
    }

    /// Closes every connection. The next `transmit` tells the peers.
    pub fn close_all(&mut self, now: Instant) {
        (0..self.connections.len()).for_each(|id| self.close(id, CloseReason::Normal, now));
    }
}
