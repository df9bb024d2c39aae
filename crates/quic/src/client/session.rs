//! The state of one connection to a destination. It has no socket.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use quinn_proto::coding::Codec;
use quinn_proto::{
    Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, Endpoint, Event,
    StreamEvent, StreamId, VarInt,
};
use sigverify_pipeline::SendStatus;

use super::packer::Packer;
use super::padding::Padding;
use super::send_queue::SendQueue;
use crate::socket::RecvBatch;
use crate::tls;

/// Bounds memory and delay, whatever the peer allows. Of the longest
/// transactions, these many still fit quinn's send window.
const MAX_UNACKNOWLEDGED: usize = 2048;

// The IDs of transport parameters (RFC 9000, section 18.2).
const INITIAL_MAX_STREAM_DATA_UNI: u64 = 7;
const INITIAL_MAX_STREAMS_UNI: u64 = 9;

pub struct Session {
    endpoint: Endpoint,
    handle: ConnectionHandle,
    quic: Connection,
    /// The longest stream that the peer takes; known once the handshake is done.
    max_stream: Option<usize>,
    /// The identity that the peer has proven; likewise.
    pub server_key: Option<[u8; 32]>,
    /// Whether the peer has ever allowed a stream.
    pub admitted: bool,
    /// Whether it takes no more streams.
    pub retiring: bool,
    packer: Packer,
    /// Streams that the peer stopped, and that quinn still counts as unacknowledged.
    resetting: Vec<StreamId>,
}

impl Session {
    pub fn new(
        endpoint: Endpoint,
        handle: ConnectionHandle,
        quic: Connection,
        padding: Padding,
    ) -> Self {
        Self {
            endpoint,
            handle,
            quic,
            max_stream: None,
            server_key: None,
            admitted: false,
            retiring: false,
            packer: Packer::new(padding),
            resetting: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.max_stream.is_some() && !self.retiring && !self.quic.is_closed()
    }

    pub fn max_stream(&self) -> usize {
        self.max_stream.unwrap_or(0)
    }

    pub fn unacknowledged(&mut self) -> usize {
        self.quic.streams().send_streams()
    }

    /// The streams that would be lost if the connection ended now, except those already counted as lost.
    pub fn at_risk(&mut self) -> usize {
        self.forget_resets();
        self.unacknowledged() - self.resetting.len()
    }

    fn forget_resets(&mut self) {
        (self.resetting).retain(|&id| self.quic.send_stream(id).stopped().is_ok());
    }

    pub fn write(&mut self, transaction: &[u8]) -> SendStatus {
        // Agave would close the connection, and so lose the streams that follow.
        if transaction.len() > self.max_stream() {
            return SendStatus::Failed;
        }
        if self.packer.is_blocked() || self.unacknowledged() >= MAX_UNACKNOWLEDGED {
            return SendStatus::Blocked;
        }
        let Some(stream) = self.quic.streams().open(Dir::Uni) else {
            return SendStatus::Blocked;
        };
        self.packer.push(stream, transaction);
        SendStatus::Sent
    }

    pub fn fill(&mut self, queue: &mut SendQueue, max_segments: usize, now: Instant) {
        self.packer.fill(&mut self.quic, queue, max_segments, now);
    }

    pub fn poll_timeout(&mut self) -> Option<Instant> {
        self.quic.poll_timeout()
    }

    pub fn close(&mut self, now: Instant) {
        self.quic.close(now, 0u8.into(), Bytes::new());
    }

    /// Handles datagrams and timers. Each stream that the peer stops is added to `lost`.
    pub fn advance(
        &mut self,
        batch: &RecvBatch,
        now: Instant,
        lost: &AtomicU64,
    ) -> Result<(), ConnectionError> {
        for datagram in batch.datagrams() {
            if let Some(DatagramEvent::ConnectionEvent(_, event)) =
                datagram.deliver(&mut self.endpoint, now, &mut Vec::new())
            {
                self.quic.handle_event(event);
            }
        }
        self.quic.handle_timeout(now);
        while let Some(event) = self.quic.poll_endpoint_events() {
            if let Some(reply) = self.endpoint.handle_event(self.handle, event) {
                self.quic.handle_event(reply);
            }
        }
        while let Some(event) = self.quic.poll() {
            match event {
                Event::Connected => {
                    self.server_key = tls::peer_key(&self.quic);
                    // A TPU sets its window for a stream to its limit for a transaction.
                    self.max_stream =
                        Some(self.parameter(INITIAL_MAX_STREAM_DATA_UNI).unwrap_or(0));
                    self.admitted |= self.parameter(INITIAL_MAX_STREAMS_UNI) > Some(0);
                }
                Event::Stream(StreamEvent::Available { dir: Dir::Uni }) => self.admitted = true,
                Event::ConnectionLost { reason } => return Err(reason),
                Event::Stream(StreamEvent::Stopped { id, error_code }) => {
                    self.packer.forget_unsent();
                    // This fails if all of it has been acknowledged meanwhile.
                    if self.quic.send_stream(id).reset(error_code).is_ok() {
                        self.resetting.push(id);
                        lost.fetch_add(1, Relaxed);
                    }
                }
                _ => {}
            }
        }
        self.forget_resets();
        Ok(())
    }

    /// One of the peer's transport parameters, which quinn shows only in their encoded form.
    fn parameter(&self, wanted: u64) -> Option<usize> {
        let mut encoded = Vec::new();
        let parameters = self.quic.crypto_session().transport_parameters();
        parameters.ok()??.write(&mut encoded);
        let number = |bytes: &mut &[u8]| VarInt::decode(bytes).ok().map(u64::from);
        let mut rest = &encoded[..];
        loop {
            let (id, length) = (number(&mut rest)?, number(&mut rest)?);
            let mut value = rest.split_off(..length as usize)?;
            if id == wanted {
                return number(&mut value)?.try_into().ok();
            }
        }
    }
}
