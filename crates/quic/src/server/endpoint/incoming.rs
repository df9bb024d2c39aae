//! Routing a datagram: to its connection, to a new one, or to a counter.

use std::sync::Arc;
use std::time::Instant;

use quinn_proto::{ConnectionEvent, ConnectionHandle, DatagramEvent, Incoming, Transmit};

use super::ServerEndpoint;
use crate::server::admission::{Answer, Permit};
use crate::server::connection::ServerConnection;
use crate::server::connection_ids::ConnectionIds;
use crate::server::diagnosis::long_header_version;
use crate::server::{BadDatagram, Consumer, HandshakeFailure, Refusal, ServerCount};
use crate::{Datagram, MAX_STREAM_BYTES, ping};

/// A sender that loses no packets has at most two streams unfinished.
const FEW_UNFINISHED_BYTES: usize = 2 * MAX_STREAM_BYTES;

impl ServerEndpoint {
    pub(super) fn handle_datagram(
        &mut self,
        datagram: Datagram,
        consumer: &mut impl Consumer,
        now: Instant,
    ) {
        let response = match datagram.deliver(&mut self.endpoint, now, &mut self.buffer) {
            Some(DatagramEvent::ConnectionEvent(ConnectionHandle(id), event)) => {
                self.handle_packet(id, event, datagram.bytes.len(), consumer, now);
                None
            }
            Some(DatagramEvent::NewConnection(incoming)) => self.admit(incoming, consumer, now),
            Some(DatagramEvent::Response(response)) => self.handle_stray(datagram, Some(response)),
            None => self.handle_stray(datagram, None),
        };
        if let Some(response) = response {
            self.responses.push((response, self.buffer.clone()));
        }
    }

    /// Handling a packet acknowledges it. So one that may hold streams which the consumer cannot
    /// take is dropped, and the peer sends it again.
    fn handle_packet(
        &mut self,
        id: usize,
        event: ConnectionEvent,
        len: usize,
        consumer: &mut impl Consumer,
        now: Instant,
    ) {
        // One packet can finish all of a connection's unfinished streams. If those are large,
        // it is delivered alone, so that no other packet is let in on the same room.
        let connection = self.connections.get(id).and_then(Option::as_ref);
        let is_alone =
            connection.is_some_and(|known| known.unfinished_bytes() > FEW_UNFINISHED_BYTES);
        if is_alone {
            self.process_events(consumer, now);
        }
        let is_available = self.unavailable_since.is_none();
        if let Some(connection) = self.touch(id)
            && connection.admit_datagram(len, is_available, consumer, now)
        {
            connection.quic.handle_event(event);
        }
        if is_alone {
            self.process_events(consumer, now);
        }
    }

    /// Counts a datagram that belongs to no connection, and decides whether quinn's response goes out.
    fn handle_stray(&self, datagram: Datagram, response: Option<Transmit>) -> Option<Transmit> {
        let (counters, from, bytes) = (&self.state.counters, datagram.remote, datagram.bytes);
        if long_header_version(bytes).is_none() && self.ids.was_issued_to(from, bytes) {
            counters.bad_datagram(BadDatagram::UnknownConnection, from);
            // The ID was ours, so quinn's response is a stateless reset for a former peer.
            return response;
        }
        if long_header_version(bytes) == Some(ping::VERSION) {
            return response;
        }
        match BadDatagram::of(bytes) {
            // quinn answers an Initial packet here only if its token or ID is invalid.
            BadDatagram::UnknownConnection if response.is_some() => {
                counters.handshake_failure(HandshakeFailure::Protocol, from);
                response
            }
            cause => {
                counters.bad_datagram(cause, from);
                response.filter(|_| cause == BadDatagram::UnsupportedVersion)
            }
        }
    }

    fn admit(
        &mut self,
        incoming: Incoming,
        consumer: &impl Consumer,
        now: Instant,
    ) -> Option<Transmit> {
        let (state, address) = (&self.state, incoming.remote_address().ip().to_canonical());
        ConnectionIds::issue_to(incoming.remote_address());
        let answer = if self.is_shut(now) {
            Answer::Refuse(Refusal::Unavailable)
        } else if consumer.refuses(address) {
            Answer::Refuse(Refusal::SourceRule)
        } else {
            let from = (address, incoming.remote_address_validated());
            state
                .admission
                .begin_handshake(from, &self.limits, &state.counters, state.clock(now))
        };
        match answer {
            Answer::Accept(permit) => self.accept(incoming, permit, now),
            Answer::Retry => {
                state.counters.raise(ServerCount::Retries);
                let retry = self.endpoint.retry(incoming, &mut self.buffer);
                retry
                    .map_err(|error| self.endpoint.ignore(error.into_incoming()))
                    .ok()
            }
            Answer::Refuse(refusal) => {
                state.counters.raise(refusal);
                Some(self.endpoint.refuse(incoming, &mut self.buffer))
            }
        }
    }

    fn accept(&mut self, incoming: Incoming, permit: Permit, now: Instant) -> Option<Transmit> {
        let from = incoming.remote_address();
        match self.endpoint.accept(incoming, now, &mut self.buffer, None) {
            Ok((ConnectionHandle(id), quic)) => {
                let connection = ServerConnection::new(
                    (Arc::clone(&self.state), self.limits),
                    quic,
                    permit,
                    now,
                );
                self.connections
                    .resize_with(self.connections.len().max(id + 1), || None);
                self.connections[id] = Some(Box::new(connection));
                self.touch(id);
                None
            }
            Err(error) => {
                let counters = &self.state.counters;
                self.state.admission.end_handshake(permit, counters);
                counters.handshake_failure(HandshakeFailure::of(&error.cause), from);
                error.response
            }
        }
    }
}
