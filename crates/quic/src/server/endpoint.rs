//! All the connections of one socket, and the lists of which need what.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::{ConnectionHandle, DatagramEvent, Endpoint, EndpointEvent, Incoming, Transmit};

use super::connection::{CloseReason, ServerConnection};
use super::grant_queue::GrantQueue;
use super::state::Admission;
use super::{Consumer, Refusal, ServerState};
use crate::{Datagram, Stakes};

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

/// For this long after a goodbye, packets that crossed it are ignored. A stateless
/// reset in answer to them could keep the peer from learning the reason.
const DRAINING_PERIOD: Duration = Duration::from_secs(1);

/// The streams that one step grants. A grant cannot be reordered or taken
/// back, so a server that is behind with its socket grants fewer.
const GRANT_BUDGET: u32 = 1024;
const BACKLOGGED_GRANT_BUDGET: u32 = 128;

/// The state machine of a [`Server`](crate::Server), with no socket and no clock.
///
/// One step is [`receive`](Self::receive), [`grant_streams`](Self::grant_streams)
/// and [`transmit`](Self::transmit). A step is due when datagrams arrive, at the
/// [`deadline`](Self::deadline), and while it [has grants to make](Self::has_grants_to_make).
pub struct ServerEndpoint {
    endpoint: Endpoint,
    state: Arc<ServerState>,
    stakes: Arc<Stakes>,
    /// By quinn's handle, which it reuses. So the lists below may name a
    /// successor, which then gets attention that it doesn't need.
    connections: Vec<Option<Box<ServerConnection>>>,
    touched: Vec<usize>,
    timers: BTreeSet<(Instant, usize)>,
    grants: GrantQueue,
    /// Dismissed at these times, and still known to the endpoint.
    draining: VecDeque<(Instant, usize)>,
    next_review: Instant,
    unfinished_streams: usize,
    /// Datagrams that belong to no open connection, until the next `transmit`.
    responses: Vec<(Transmit, Vec<u8>)>,
    buffer: Vec<u8>,
}

impl ServerEndpoint {
    /// `seed` must be random, except in a test.
    pub fn new(state: Arc<ServerState>, seed: [u8; 32], now: Instant) -> Self {
        let config = Some(Arc::clone(&state.config));
        Self {
            endpoint: Endpoint::new(Arc::default(), config, false, Some(seed)),
            stakes: state.stakes(),
            state,
            connections: Vec::new(),
            touched: Vec::new(),
            timers: BTreeSet::new(),
            grants: GrantQueue::new(now),
            draining: VecDeque::new(),
            next_review: now,
            unfinished_streams: 0,
            responses: Vec::new(),
            buffer: Vec::new(),
        }
    }

    /// When the next step is due, if no datagram arrives first.
    pub fn deadline(&self) -> Instant {
        let timer = self.timers.first().map(|&(time, _)| time);
        let recheck = self.grants.next_recheck();
        (timer.into_iter().chain(recheck)).fold(self.next_review, Instant::min)
    }

    /// Whether connections wait only for their turn, so that another step is due at once.
    pub fn has_grants_to_make(&self) -> bool {
        !self.grants.scheduler.is_empty()
    }

    /// Lists the connection to be attended to, and to have its packets sent.
    fn touch(&mut self, id: usize) -> Option<&mut ServerConnection> {
        let connection = self.connections.get_mut(id)?.as_deref_mut()?;
        if !mem::replace(&mut connection.touched, true) {
            self.touched.push(id);
        }
        Some(connection)
    }

    /// Handles datagrams and timers, and gives `consumer` the streams that are finished.
    pub fn receive<'a>(
        &mut self,
        datagrams: impl IntoIterator<Item = Datagram<'a>>,
        consumer: &mut impl Consumer,
        now: Instant,
    ) {
        for datagram in datagrams {
            self.handle_datagram(datagram, consumer, now);
        }
        self.handle_timeouts(now);
        self.process_events(consumer, now);
    }

    fn handle_datagram(&mut self, datagram: Datagram, consumer: &impl Consumer, now: Instant) {
        let answer = match datagram.deliver(&mut self.endpoint, now, &mut self.buffer) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                if let Some(connection) = self.touch(handle.0) {
                    connection.quic.handle_event(event);
                }
                None
            }
            Some(DatagramEvent::NewConnection(incoming)) => {
                self.handle_incoming(incoming, consumer, now)
            }
            Some(DatagramEvent::Response(answer)) => Some(answer),
            None => None,
        };
        if let Some(answer) = answer {
            self.responses.push((answer, self.buffer.clone()));
        }
    }

    fn handle_incoming(
        &mut self,
        incoming: Incoming,
        consumer: &impl Consumer,
        now: Instant,
    ) -> Option<Transmit> {
        let address = incoming.remote_address().ip().to_canonical();
        let proven = incoming.remote_address_validated();
        let admission = match consumer.refuses(address) {
            true => Admission::Refuse(Refusal::SourceRule),
            false => self.state.admission(address, proven, now),
        };
        match admission {
            Admission::Refuse(refusal) => {
                self.state.count(refusal);
                Some(self.endpoint.refuse(incoming, &mut self.buffer))
            }
            Admission::Retry => {
                let retry = self.endpoint.retry(incoming, &mut self.buffer);
                (retry.map_err(|error| self.endpoint.ignore(error.into_incoming()))).ok()
            }
            Admission::Handshake => {
                match self.endpoint.accept(incoming, now, &mut self.buffer, None) {
                    Ok((ConnectionHandle(id), connection)) => {
                        let connection =
                            ServerConnection::new(Arc::clone(&self.state), connection, proven, now);
                        (self.connections).resize_with(self.connections.len().max(id + 1), || None);
                        self.connections[id] = Some(Box::new(connection));
                        self.touch(id);
                        None
                    }
                    Err(error) => {
                        self.state.end_handshake();
                        self.state.count(Refusal::HandshakeFailed);
                        error.response
                    }
                }
            }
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

    /// Reads what has come, and applies the limits.
    fn process_events(&mut self, consumer: &mut impl Consumer, now: Instant) {
        for index in 0..self.touched.len() {
            let id = self.touched[index];
            let Some(connection) = &mut self.connections[id] else {
                continue;
            };
            self.unfinished_streams -= connection.streams.unfinished();
            let result = connection.process_events(consumer, &mut self.buffer, now);
            self.unfinished_streams += connection.streams.unfinished();
            match result {
                Err(ending) => self.close_connection(id, ending, now),
                Ok(()) if connection.streams.wants_grant() => {
                    self.grants.join(id, connection, consumer)
                }
                Ok(()) => {}
            }
        }
        while self.unfinished_streams > self.state.limits.unfinished_streams
            && let Some(id) = (0..self.connections.len()).max_by_key(|&id| self.eviction_score(id))
        {
            self.close_connection(id, Some(Refusal::UnfinishedStreams), now);
        }
        if now >= self.next_review {
            self.review(consumer, now);
        }
    }

    /// A connection's unfinished streams, which count for less if it has stake.
    fn eviction_score(&self, id: usize) -> usize {
        self.connections[id].as_ref().map_or(0, |connection| {
            let staked = connection.peer().is_some_and(|peer| peer.weight.is_some());
            connection.streams.unfinished() * if staked { 1 } else { 16 }
        })
    }

    fn review(&mut self, consumer: &impl Consumer, now: Instant) {
        self.next_review = now + REVIEW_INTERVAL;
        self.grants.scheduler.tidy();
        while let Some(&(time, id)) = self.draining.front()
            && now - time > DRAINING_PERIOD
        {
            self.draining.pop_front();
            (self.endpoint).handle_event(ConnectionHandle(id), EndpointEvent::drained());
        }
        let old_stakes = mem::replace(&mut self.stakes, self.state.stakes());
        let stakes_changed = !Arc::ptr_eq(&old_stakes, &self.stakes);
        for id in 0..self.connections.len() {
            let Some(connection) = &mut self.connections[id] else {
                continue;
            };
            self.unfinished_streams -= connection.streams.unfinished();
            let result = connection.review(stakes_changed.then_some(&self.stakes), now);
            self.unfinished_streams += connection.streams.unfinished();
            match result {
                Err(refusal) => self.close_connection(id, Some(refusal), now),
                Ok(true) => {
                    self.grants.join(id, connection, consumer);
                    self.touch(id);
                }
                Ok(false) => {}
            }
        }
    }

    /// Sends MAX_STREAMS to the connections whose turn it is. `backlogged` says
    /// that more datagrams are waiting to be received.
    pub fn grant_streams(&mut self, consumer: &mut impl Consumer, backlogged: bool, now: Instant) {
        let mut budget = match backlogged {
            true => BACKLOGGED_GRANT_BUDGET,
            false => GRANT_BUDGET,
        };
        self.grants.recheck(&self.connections, consumer, now);
        while budget > 0
            && let Some(id) = self.grants.scheduler.pop()
        {
            if let Some(connection) = self.touch(id)
                && mem::take(&mut connection.awaits_grant)
            {
                budget = budget.saturating_sub(connection.streams.grant(&mut connection.quic));
            }
        }
    }

    /// Gives `send` every datagram that is ready, and sets the connections' timers.
    pub fn transmit(&mut self, now: Instant, mut send: impl FnMut(Datagram)) {
        for (transmit, bytes) in mem::take(&mut self.responses) {
            send(Datagram::from_transmit(&transmit, &bytes));
        }
        while let Some(id) = self.touched.pop() {
            self.flush(id, now, |transmit, bytes| {
                send(Datagram::from_transmit(&transmit, bytes))
            });
            let Some(connection) = &mut self.connections[id] else {
                continue;
            };
            connection.touched = false;
            // A timer that has moved later is left to go off early, which is cheaper.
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

    /// Returns whether the endpoint has forgotten the connection.
    fn flush(&mut self, id: usize, now: Instant, mut send: impl FnMut(Transmit, &[u8])) -> bool {
        let Some(connection) = &mut self.connections[id] else {
            return true;
        };
        let mut forgotten = false;
        while !forgotten && let Some(event) = connection.quic.poll_endpoint_events() {
            forgotten = event.is_drained();
            if let Some(reply) = self.endpoint.handle_event(ConnectionHandle(id), event) {
                connection.quic.handle_event(reply);
            }
        }
        self.buffer.clear();
        while let Some(datagram) = connection.quic.poll_transmit(now, 1, &mut self.buffer) {
            send(datagram, &self.buffer);
            self.buffer.clear();
        }
        forgotten
    }

    /// Says goodbye once and frees the connection. A peer that misses it later gets a stateless reset.
    fn close_connection(&mut self, id: usize, ending: CloseReason, now: Instant) {
        let Some(connection) = &mut self.connections[id] else {
            return;
        };
        let (code, reason) = ending.map_or((0, ""), |why| (why.code(), why.label()));
        (connection.quic).close(now, code.into(), Bytes::from_static(reason.as_bytes()));
        self.unfinished_streams -= connection.streams.unfinished();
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
        if let Some(refusal) = ending {
            self.state.count(refusal);
        }
    }

    /// Closes every connection. The next `transmit` tells the peers.
    pub fn close_all(&mut self, now: Instant) {
        (0..self.connections.len()).for_each(|id| self.close_connection(id, None, now));
    }
}
