//! One connection to a server, from its first packet to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use quinn_proto::{Connection, ConnectionError, Dir, Event, StreamEvent};
use sigverify_base::Account;

use super::buffers::BufferEstimate;
use super::connection_table::ConnectionEntry;
use super::handshakes::Permit;
use super::memory::{
    BASE_WINDOW, CONNECTION_MEMORY, HANDSHAKE_MEMORY, STREAM_MEMORY, UNFINISHED_STREAM_MEMORY,
};
use super::refusal::CloseReason;
use super::streams::{ReadContext, Streams};
use super::window::{StreamWindow, unused_credit};
use super::{Consumer, HandshakeFailure, Limits, Peer, Refusal, ServerState};
use crate::{Stakes, tls};

enum Phase {
    Handshake(Permit, Instant),
    Admitted(Peer, Arc<ConnectionEntry>),
    /// It holds neither a permit nor a slot.
    Released,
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
    phase: Phase,
    streams: Streams,
    account: Account,
    /// The bytes of the datagrams that quinn has had since its streams were last read.
    unread: usize,
    pub quic: Connection,
    pub window: StreamWindow,
    pub buffers: BufferEstimate,
    /// As the endpoint last counted it.
    pub usage: Usage,
    /// Its entry among the endpoint's timers.
    pub timer: Option<Instant>,
    /// Whether it is listed to have its events processed, and to transmit.
    pub has_events: bool,
    pub has_output: bool,
    /// Whether it is in the grant queue.
    pub awaits_grant: bool,
}

impl ServerConnection {
    pub(crate) fn new(
        state: Arc<ServerState>,
        quic: Connection,
        permit: Permit,
        now: Instant,
    ) -> Self {
        Self {
            state,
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

    pub(crate) fn peer(&self) -> Option<&Peer> {
        match &self.phase {
            Phase::Admitted(peer, _) => Some(peer),
            _ => None,
        }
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
        let (Phase::Admitted(peer, entry), 1..) = (&self.phase, events) else {
            return outcome;
        };
        let (counters, mut delivered) = (&self.state.counters, 0);
        let mut context = ReadContext {
            quic: &mut self.quic,
            buffers: &mut self.buffers,
            counters,
            now,
        };
        let read = self
            .streams
            .read(&mut context, &mut pieces, scratch, |transaction| {
                delivered += 1;
                consumer.take(peer, &self.account, transaction);
            });
        if delivered > 0 {
            entry.last_used.store(self.state.clock(now), Relaxed);
            match peer.weight {
                Some(_) => counters.staked_streams.fetch_add(delivered, Relaxed),
                None => counters.unstaked_streams.fetch_add(delivered, Relaxed),
            };
        }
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
        let uncharged = matches!(self.phase, Phase::Handshake(Permit::Unvalidated, _));
        if uncharged && !self.state.charge(address.ip(), now) {
            return Err(Refusal::ConnectionRate);
        }
        let key = tls::peer_key(&self.quic).unwrap_or(Peer::ANONYMOUS);
        let peer = Peer {
            address: (address.ip().to_canonical(), address.port()).into(),
            key,
            weight: weight_of(&key, &self.state.stakes()),
        };
        self.take_slot(peer, now)?;
        self.resize_window(consumer);
        self.state.counters.admitted.fetch_add(1, Relaxed);
        Ok(())
    }

    fn take_slot(&mut self, peer: Peer, now: Instant) -> Result<(), Refusal> {
        self.release();
        self.phase = Phase::Admitted(peer, self.state.add_connection(&peer, now)?);
        self.account = Account::default();
        Ok(())
    }

    fn resize_window(&mut self, consumer: &impl Consumer) {
        if let Some(peer) = self.peer() {
            let size = consumer.window(peer, &self.account, self.quic.min_rtt());
            self.window.set_size(size);
        }
    }

    fn release(&mut self) {
        match std::mem::replace(&mut self.phase, Phase::Released) {
            Phase::Handshake(permit, _) => self.state.end_handshake(permit),
            Phase::Admitted(_, entry) => self.state.remove_connection(&entry),
            Phase::Released => {}
        }
    }

    /// Returns how many more streams the peer may open.
    pub(crate) fn grant(&mut self, consumer: &mut impl Consumer, now: Instant) -> u32 {
        let Phase::Admitted(peer, _) = &self.phase else {
            return 0;
        };
        let granted = self.window.grant(
            &mut self.quic,
            (peer, &self.account),
            consumer,
            &self.state,
            now,
        );
        self.buffers.note_grant(granted);
        granted
    }

    /// Applies time limits, evictions, new stakes and a new window. Returns whether the
    /// connection now has something to send or to ask for.
    pub(crate) fn review(
        &mut self,
        limits: &Limits,
        new_stakes: Option<&Stakes>,
        consumer: &impl Consumer,
        now: Instant,
    ) -> Result<bool, Refusal> {
        let peer = match &self.phase {
            Phase::Handshake(_, since) if now - *since > limits.handshake_timeout => {
                return Err(Refusal::HandshakeTimeout);
            }
            Phase::Admitted(peer, entry) if entry.evicted.load(Relaxed) => {
                let shut_out = peer.weight.is_none() && limits.unstaked_connections == 0;
                return Err(if shut_out {
                    Refusal::NoSlot
                } else {
                    Refusal::Evicted
                });
            }
            Phase::Admitted(peer, _) => *peer,
            _ => return Ok(false),
        };
        let weight = new_stakes.map_or(peer.weight, |stakes| weight_of(&peer.key, stakes));
        if weight != peer.weight {
            self.take_slot(Peer { weight, ..peer }, now)?;
        }
        self.resize_window(consumer);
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
        let window = (BASE_WINDOW + self.window.reserved()) as usize;
        let stopped = open.saturating_sub(unfinished_streams);
        Usage {
            unfinished_streams,
            buffer_bytes: self.buffers.update(&mut self.quic, window, stopped),
        }
    }

    /// Its allowance, and what it has taken from the budgets.
    pub(crate) fn memory(&self) -> usize {
        self.peer().map_or(HANDSHAKE_MEMORY, |_| CONNECTION_MEMORY)
            + self.window.reserved() as usize * STREAM_MEMORY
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
            self.state.counters.refusal(Refusal::StreamAbandoned);
        }
        self.state.windows.release(self.window.reserved());
        self.release();
    }
}
