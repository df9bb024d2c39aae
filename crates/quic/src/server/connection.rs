//! One connection to a server, from its first packet to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use quinn_proto::{Connection, ConnectionError, Event, StreamEvent};

use super::connection_table::ConnectionEntry;
use super::streams::{Reading, Streams};
use super::{Consumer, Peer, Refusal, ServerState};
use crate::{Stakes, tls};

/// The streams that a peer may have open: the least, and the most that stake can earn.
const WINDOW: (u32, u32) = (128, 512);

/// Millionths of the stake that earn one more.
const WEIGHT_PER_STREAM: u32 = 10;

/// Between these round trips, in milliseconds, the window grows in step, so that distance costs no rate.
const ROUND_TRIP: (u32, u32) = (50, 350);

/// Why a connection is to end; `None` if nothing is held against the peer.
pub type CloseReason = Option<Refusal>;

enum Phase {
    Handshake {
        since: Instant,
        charged: bool,
    },
    Admitted(Peer, Arc<ConnectionEntry>),
    /// It holds nothing of the state's.
    Released,
}

pub struct ServerConnection {
    state: Arc<ServerState>,
    phase: Phase,
    pub quic: Connection,
    pub streams: Streams,
    /// Its entry among the server's timers.
    pub timer: Option<Instant>,
    /// Whether it is listed for attention in this step.
    pub touched: bool,
    /// Whether it is listed for a grant.
    pub awaits_grant: bool,
}

impl ServerConnection {
    /// Takes over a handshake that the state has allowed.
    pub fn new(
        state: Arc<ServerState>,
        connection: Connection,
        charged: bool,
        since: Instant,
    ) -> Self {
        Self {
            state,
            phase: Phase::Handshake { since, charged },
            quic: connection,
            streams: Streams::default(),
            timer: None,
            touched: false,
            awaits_grant: false,
        }
    }

    pub fn peer(&self) -> Option<&Peer> {
        match &self.phase {
            Phase::Admitted(peer, _) => Some(peer),
            _ => None,
        }
    }

    /// Acts on all that has happened to the connection.
    pub fn process_events(
        &mut self,
        consumer: &mut impl Consumer,
        scratch: &mut Vec<u8>,
        now: Instant,
    ) -> Result<(), CloseReason> {
        let (mut delivered, mut pieces) = (0, Vec::new());
        let result = loop {
            let event = match self.quic.poll() {
                None if self.streams.are_abused(&mut pieces) => {
                    break Err(Some(Refusal::BadStreams));
                }
                None => break Ok(()),
                Some(Event::ConnectionLost { reason }) => break Err(self.close_reason(&reason)),
                Some(Event::Connected) => match self.admit(now) {
                    Ok(()) => continue,
                    Err(refusal) => break Err(Some(refusal)),
                },
                Some(Event::Stream(event)) => event,
                Some(_) => continue,
            };
            let Phase::Admitted(peer, _) = &self.phase else {
                continue;
            };
            let reading = &mut Reading {
                state: &self.state,
                now,
                scratch,
                deliver: |transaction: &[u8]| {
                    delivered += 1;
                    consumer.take(peer, transaction);
                },
            };
            let connection = &mut self.quic;
            match event {
                StreamEvent::Opened { .. } => self.streams.read_new(connection, reading),
                StreamEvent::Readable { id } => {
                    pieces.push(id);
                    self.streams.read_more(connection, id, reading);
                }
                _ => {}
            }
        };
        if let (Phase::Admitted(peer, entry), 1..) = (&self.phase, delivered) {
            entry.last_used.store(self.state.clock(now), Relaxed);
            self.state.streams[usize::from(peer.weight.is_some())].fetch_add(delivered, Relaxed);
        }
        result
    }

    fn close_reason(&self, reason: &ConnectionError) -> CloseReason {
        match (&self.phase, reason) {
            (Phase::Handshake { .. }, ConnectionError::TimedOut) => Some(Refusal::HandshakeTimeout),
            (Phase::Handshake { .. }, _) => Some(Refusal::HandshakeFailed),
            (_, ConnectionError::TimedOut) => Some(Refusal::IdleTimeout),
            (_, ConnectionError::TransportError(_)) => Some(Refusal::ProtocolError),
            _ => None,
        }
    }

    /// Only now has the peer proven its key, and its address.
    fn admit(&mut self, now: Instant) -> Result<(), Refusal> {
        let address = self.quic.remote_address();
        let charged = matches!(self.phase, Phase::Handshake { charged: true, .. });
        if !charged && !self.state.charge(address.ip(), now) {
            return Err(Refusal::ConnectionRate);
        }
        let key = tls::peer_key(&self.quic).ok_or(Refusal::HandshakeFailed)?;
        let peer = Peer {
            address: (address.ip().to_canonical(), address.port()).into(),
            key,
            weight: self.state.stakes().weight(&key),
        };
        self.take_slot(peer, now)?;
        self.state.admitted.fetch_add(1, Relaxed);
        Ok(())
    }

    fn take_slot(&mut self, peer: Peer, now: Instant) -> Result<(), Refusal> {
        self.leave();
        self.phase = Phase::Admitted(peer, self.state.add_connection(&peer, now)?);
        let earned = peer.weight.unwrap_or(0) / WEIGHT_PER_STREAM;
        let round_trip = u32::try_from(self.quic.rtt().as_millis()).unwrap_or(u32::MAX);
        let round_trip = round_trip.clamp(ROUND_TRIP.0, ROUND_TRIP.1);
        let window = (WINDOW.0 + earned).min(WINDOW.1) * round_trip / ROUND_TRIP.0;
        self.streams.open_window(&mut self.quic, window);
        Ok(())
    }

    fn leave(&mut self) {
        match std::mem::replace(&mut self.phase, Phase::Released) {
            Phase::Handshake { .. } => self.state.end_handshake(),
            Phase::Admitted(_, entry) => self.state.remove_connection(&entry),
            Phase::Released => {}
        }
    }

    /// Applies time limits, evictions and new stakes. Returns whether it now needs a grant.
    pub fn review(&mut self, new_stakes: Option<&Stakes>, now: Instant) -> Result<bool, Refusal> {
        let limits = self.state.limits;
        let peer = match &self.phase {
            Phase::Handshake { since, .. } if now - *since > limits.handshake_timeout => {
                return Err(Refusal::HandshakeTimeout);
            }
            Phase::Admitted(_, entry) if entry.evicted.load(Relaxed) => {
                return Err(Refusal::Evicted);
            }
            Phase::Admitted(peer, _) => *peer,
            _ => return Ok(false),
        };
        let weight = new_stakes.map_or(peer.weight, |stakes| stakes.weight(&peer.key));
        if weight != peer.weight {
            self.take_slot(Peer { weight, ..peer }, now)?;
        }
        let cutoff = now.checked_sub(limits.stream_timeout);
        let expire = |cutoff| (self.streams).expire(&mut self.quic, cutoff, &self.state);
        Ok(cutoff.is_some_and(expire) || weight != peer.weight)
    }
}

impl Drop for ServerConnection {
    fn drop(&mut self) {
        (0..self.streams.unfinished()).for_each(|_| self.state.count(Refusal::StreamAbandoned));
        self.leave();
    }
}
