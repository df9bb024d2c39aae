//! One connection to a server, from its first packet to its end.

use std::sync::Arc;
use std::time::Instant;

use quinn_proto::{Connection, ConnectionError, Dir, Event, StreamEvent};
use sigverify_base::{Account, Limits};

use super::admission::Permit;
use super::buffers::BufferEstimate;
use super::memory::{
    BASE_WINDOW, CONNECTION_MEMORY, HANDSHAKE_MEMORY, STREAM_MEMORY, UNFINISHED_STREAM_MEMORY,
};
use super::refusal::CloseReason;
use super::streams::{ReadContext, Streams};
use super::window::{StreamWindow, unused_credit};
use super::{Consumer, HandshakeFailure, Peer, Refusal, ServerCount, ServerState};
use crate::{Stakes, tls};

enum Phase {
    Handshake(Permit, Instant),
    Admitted(Tenancy),
    /// The connection holds neither a permit nor a slot.
    Released,
}

/// An admitted connection's hold on one of the listener's slots.
#[derive(Clone, Copy)]
pub(crate) struct Tenancy {
    pub peer: Peer,
    /// What the peer's connections are counted by.
    pub key: u64,
    /// The kind of slot. A stake that is too small for the staked ones gets the other kind.
    pub slots: ServerCount,
    /// When the connection last brought a transaction.
    pub last_used: Instant,
}

/// What one connection, or all of a server's, count against its budgets.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub unfinished_streams: usize,
    pub buffer_bytes: usize,
}

impl Usage {
    /// Updates a total when one of its parts has changed.
    pub(crate) fn replace(&mut self, old: Self, new: Self) {
        self.unfinished_streams =
            self.unfinished_streams - old.unfinished_streams + new.unfinished_streams;
        self.buffer_bytes = self.buffer_bytes - old.buffer_bytes + new.buffer_bytes;
    }
}

pub(crate) struct ServerConnection {
    state: Arc<ServerState>,
    limits: Limits,
    phase: Phase,
    streams: Streams,
    account: Account,
    /// The bytes of the datagrams that quinn has had since its streams were last read.
    unread: usize,
    pub quic: Connection,
    pub window: StreamWindow,
    pub buffers: BufferEstimate,
    /// The connection's part of the endpoint's total usage.
    pub usage: Usage,
    /// The connection's entry among the endpoint's timers.
    pub timer: Option<Instant>,
    /// Whether the connection is listed to have its events processed, and to transmit.
    pub has_events: bool,
    pub has_output: bool,
    /// Whether the connection is in the grant queue.
    pub awaits_grant: bool,
}

impl ServerConnection {
    pub(crate) fn new(
        (state, limits): (Arc<ServerState>, Limits),
        quic: Connection,
        permit: Permit,
        now: Instant,
    ) -> Self {
        Self {
            state,
            limits,
            phase: Phase::Handshake(permit, now),
            streams: Streams::default(),
            account: Account::default(),
            unread: 0,
            quic,
            window: StreamWindow::new(now),
            buffers: BufferEstimate::default(),
            usage: Usage::default(),
            timer: None,
            has_events: false,
            has_output: false,
            awaits_grant: false,
        }
    }

    pub(crate) fn tenancy(&self) -> Option<&Tenancy> {
        match &self.phase {
            Phase::Admitted(tenancy) => Some(tenancy),
            _ => None,
        }
    }

    pub(crate) fn peer(&self) -> Option<&Peer> {
        self.tenancy().map(|tenancy| &tenancy.peer)
    }

    pub(crate) fn unfinished_bytes(&self) -> usize {
        self.streams.unfinished_bytes()
    }

    /// Whether quinn may have a datagram of this length, which it will acknowledge.
    pub(crate) fn admit_datagram(
        &mut self,
        len: usize,
        is_available: bool,
        consumer: &impl Consumer,
        now: Instant,
    ) -> bool {
        // Without credit, the datagram can hold no stream.
        let Some(peer) = self.peer().filter(|_| unused_credit(&self.quic) > 0) else {
            return true;
        };
        // The consumer may round a transaction's size up, to at most twice as much.
        let pending = self.unfinished_bytes() + 2 * self.unread;
        let has_room = is_available && consumer.has_room(peer, &self.account, pending);
        if has_room {
            self.unread += len;
        } else {
            self.streams.note_held_back(now);
        }
        has_room
    }

    /// Acts on quinn's events, and gives `consumer` the streams that are finished.
    pub(crate) fn process_events(
        &mut self,
        consumer: &mut impl Consumer,
        scratch: &mut Vec<u8>,
        now: Instant,
    ) -> Result<(), CloseReason> {
        let (mut events, mut pieces, mut outcome) = (0, Vec::new(), Ok(()));
        self.unread = 0;
        while let Some(event) = self.quic.poll() {
            events += 1;
            match event {
                Event::Connected => self.admit(consumer, now)?,
                Event::ConnectionLost { reason } => outcome = Err(self.close_reason(&reason)),
                Event::Stream(StreamEvent::Readable { id }) => pieces.push(id),
                _ => {}
            }
        }
        self.buffers.note_events(events);
        let (Phase::Admitted(tenancy), 1..) = (&mut self.phase, events) else {
            return outcome;
        };
        let mut context = ReadContext {
            quic: &mut self.quic,
            buffers: &mut self.buffers,
            counters: &self.state.counters,
            now,
        };
        let deliver = |transaction: &[u8]| {
            tenancy.last_used = now;
            consumer.take(&tenancy.peer, &self.account, transaction);
        };
        let read = self
            .streams
            .read(&mut context, &mut pieces, scratch, deliver);
        outcome.and(read.map_err(CloseReason::from))
    }

    fn close_reason(&self, error: &ConnectionError) -> CloseReason {
        match (&self.phase, error) {
            (Phase::Handshake(..), ConnectionError::TimedOut) => Refusal::HandshakeTimeout.into(),
            (Phase::Handshake(..), _) => CloseReason::HandshakeFailed(HandshakeFailure::of(error)),
            (_, ConnectionError::TimedOut) => Refusal::IdleTimeout.into(),
            (_, ConnectionError::TransportError(_)) => Refusal::ProtocolError.into(),
            _ => CloseReason::Normal,
        }
    }

    /// Called when the handshake has proven the peer's key and its address.
    fn admit(&mut self, consumer: &impl Consumer, now: Instant) -> Result<(), Refusal> {
        let address = self.quic.remote_address();
        let (admission, time) = (&self.state.admission, self.state.clock(now));
        let is_uncharged = matches!(self.phase, Phase::Handshake(Permit::Unvalidated, _));
        if is_uncharged && !admission.charge(address.ip(), &self.limits, time) {
            return Err(Refusal::ConnectionRate);
        }
        let key = tls::peer_key(&self.quic).unwrap_or(Peer::ANONYMOUS);
        let peer = Peer {
            address: (address.ip().to_canonical(), address.port()).into(),
            key,
            weight: weight_of(&key, &self.state.stakes.load()),
        };
        self.take_slot(peer, now)?;
        self.window.size = consumer.window(&peer, &self.account, self.quic.min_rtt());
        Ok(())
    }

    /// Takes a slot even if all are in use. The endpoint then decides which connection must leave.
    fn take_slot(&mut self, peer: Peer, now: Instant) -> Result<(), Refusal> {
        self.release();
        let (admission, mut slots) = (&self.state.admission, ServerCount::UnstakedConnections);
        if peer.weight.is_some() {
            admission.remember(&peer, self.state.clock(now));
            slots = ServerCount::StakedConnections;
        }
        let key = admission.peer_key(&peer);
        if !admission.counts.try_add(key, self.most_connections(&peer)) {
            return Err(Refusal::PeerConnections);
        }
        self.state.counters.raise(slots);
        self.phase = Phase::Admitted(Tenancy {
            peer,
            key,
            slots,
            last_used: now,
        });
        self.account = Account::default();
        Ok(())
    }

    fn most_connections(&self, peer: &Peer) -> u64 {
        match peer.weight {
            Some(_) => self.limits.connections_per_staked_peer as u64,
            None => self.limits.connections_per_unstaked_peer as u64,
        }
    }

    /// Exchanges the connection's staked slot for an unstaked one.
    pub(crate) fn demote(&mut self) {
        if let Phase::Admitted(tenancy) = &mut self.phase {
            self.state.counters.lower(tenancy.slots);
            tenancy.slots = ServerCount::UnstakedConnections;
            self.state.counters.raise(tenancy.slots);
        }
    }

    fn release(&mut self) {
        let (admission, counters) = (&self.state.admission, &self.state.counters);
        match std::mem::replace(&mut self.phase, Phase::Released) {
            Phase::Handshake(permit, _) => admission.end_handshake(permit, counters),
            Phase::Admitted(Tenancy { key, slots, .. }) => {
                admission.counts.remove(key);
                counters.lower(slots);
            }
            Phase::Released => {}
        }
    }

    /// Returns how many more streams the peer may open.
    pub(crate) fn grant(&mut self, consumer: &mut impl Consumer, now: Instant) -> u32 {
        let Phase::Admitted(Tenancy { peer, .. }) = &self.phase else {
            return 0;
        };
        let granted = self.window.grant(
            &mut self.quic,
            (peer, &self.account),
            consumer,
            (&self.state, &self.limits),
            now,
        );
        self.buffers.note_grant(granted);
        granted
    }

    /// Applies time limits, new limits, new stakes and a new window. Returns whether the
    /// connection now has something to send or to ask for.
    pub(crate) fn review(
        &mut self,
        limits: &Limits,
        new_stakes: Option<&Stakes>,
        consumer: &impl Consumer,
        now: Instant,
    ) -> Result<bool, Refusal> {
        self.limits = *limits;
        let Tenancy { mut peer, key, .. } = match self.phase {
            Phase::Handshake(_, since) if now - since > limits.handshake_timeout => {
                return Err(Refusal::HandshakeTimeout);
            }
            Phase::Admitted(tenancy) => tenancy,
            _ => return Ok(false),
        };
        if self.state.admission.counts.get(key) > self.most_connections(&peer) {
            return Err(Refusal::Evicted);
        }
        let was_staked = peer.weight.is_some();
        peer.weight = new_stakes.map_or(peer.weight, |stakes| weight_of(&peer.key, stakes));
        match &mut self.phase {
            Phase::Admitted(tenancy) if peer.weight.is_some() == was_staked => tenancy.peer = peer,
            _ => self.take_slot(peer, now)?,
        }
        self.window.size = consumer.window(&peer, &self.account, self.quic.min_rtt());
        let wants_grant = !self.awaits_grant && self.window.wants_grant(&mut self.quic);
        let mut context = ReadContext {
            quic: &mut self.quic,
            buffers: &mut self.buffers,
            counters: &self.state.counters,
            now,
        };
        Ok(self.streams.expire(&mut context, limits.stream_timeout) || wants_grant)
    }

    pub(crate) fn measure(&mut self) -> Usage {
        let unfinished_streams = self.streams.unfinished();
        let open = self.quic.streams().remote_open_streams(Dir::Uni) as usize;
        let window = (BASE_WINDOW + self.window.reserved) as usize;
        let stopped = open.saturating_sub(unfinished_streams);
        Usage {
            unfinished_streams,
            buffer_bytes: self.buffers.update(&mut self.quic, window, stopped),
        }
    }

    /// The connection's fixed allowance, and what it has taken from the budgets.
    pub(crate) fn memory(&self) -> usize {
        self.peer().map_or(HANDSHAKE_MEMORY, |_| CONNECTION_MEMORY)
            + self.window.reserved as usize * STREAM_MEMORY
            + self.usage.unfinished_streams * UNFINISHED_STREAM_MEMORY
            + self.usage.buffer_bytes
    }
}

fn weight_of(key: &[u8; 32], stakes: &Stakes) -> Option<u32> {
    stakes.weight(key).filter(|_| *key != Peer::ANONYMOUS)
}

impl Drop for ServerConnection {
    fn drop(&mut self) {
        for _ in 0..self.streams.unfinished() {
            self.state.counters.raise(Refusal::StreamAbandoned);
        }
        self.state.windows.release(self.window.reserved);
        self.release();
    }
}
