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

use crate::socket::RecvBatch;

/// Bounds memory and delay, whatever the peer allows. Of the longest
/// transactions, these many still fit quinn's send window.
const MAX_UNACKNOWLEDGED: usize = 2048;

pub struct Session {
    endpoint: Endpoint,
    handle: ConnectionHandle,
    pub connection: Connection,
    /// The longest stream that the peer takes; known once the handshake is done.
    max_stream: Option<usize>,
    /// A stream that flow control cut short, and the rest of it.
    unfinished: Option<(StreamId, Bytes)>,
    /// Streams that the peer stopped, and that quinn still counts as unacknowledged.
    resetting: Vec<StreamId>,
}

impl Session {
    pub fn new(endpoint: Endpoint, handle: ConnectionHandle, connection: Connection) -> Self {
        Self {
            endpoint,
            handle,
            connection,
            max_stream: None,
            unfinished: None,
            resetting: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.max_stream.is_some() && !self.connection.is_closed()
    }

    pub fn max_stream(&self) -> usize {
        self.max_stream.unwrap_or(0)
    }

    pub fn unacknowledged(&mut self) -> usize {
        self.connection.streams().send_streams()
    }

    /// The streams that its end may lose, without those that were lost before.
    pub fn at_risk(&mut self) -> usize {
        self.forget_resets();
        self.unacknowledged() - self.resetting.len()
    }

    fn forget_resets(&mut self) {
        (self.resetting).retain(|&id| self.connection.send_stream(id).stopped().is_ok());
    }

    pub fn write(&mut self, transaction: &[u8]) -> SendStatus {
        // Agave would close the connection, and so lose the streams that follow.
        if transaction.len() > self.max_stream() {
            return SendStatus::Failed;
        }
        if self.unfinished.is_some() || self.unacknowledged() >= MAX_UNACKNOWLEDGED {
            return SendStatus::Blocked;
        }
        let Some(stream) = self.connection.streams().open(Dir::Uni) else {
            return SendStatus::Blocked;
        };
        self.fill(stream, transaction);
        SendStatus::Sent
    }

    fn fill(&mut self, id: StreamId, bytes: &[u8]) {
        let mut stream = self.connection.send_stream(id);
        match &bytes[stream.write(bytes).unwrap_or(0)..] {
            // This fails only if the peer has stopped the stream, which is an event.
            [] => drop(stream.finish()),
            rest => self.unfinished = Some((id, Bytes::copy_from_slice(rest))),
        }
    }

    /// Takes in datagrams and the passing of time. Each stream that the peer stops is added to `lost`.
    pub fn advance(
        &mut self,
        batch: &RecvBatch,
        now: Instant,
        buffer: &mut Vec<u8>,
        lost: &AtomicU64,
    ) -> Result<(), ConnectionError> {
        for datagram in batch.datagrams() {
            if let Some(DatagramEvent::ConnectionEvent(_, event)) =
                datagram.deliver(&mut self.endpoint, now, buffer)
            {
                self.connection.handle_event(event);
            }
        }
        self.connection.handle_timeout(now);
        while let Some(event) = self.connection.poll_endpoint_events() {
            if let Some(reply) = self.endpoint.handle_event(self.handle, event) {
                self.connection.handle_event(reply);
            }
        }
        while let Some(event) = self.connection.poll() {
            match event {
                Event::Connected => self.max_stream = Some(self.stream_window().unwrap_or(0)),
                Event::ConnectionLost { reason } => return Err(reason),
                Event::Stream(StreamEvent::Stopped { id, error_code }) => {
                    self.unfinished.take_if(|(stream, _)| *stream == id);
                    // This fails if all of it has been acknowledged meanwhile.
                    if self.connection.send_stream(id).reset(error_code).is_ok() {
                        self.resetting.push(id);
                        lost.fetch_add(1, Relaxed);
                    }
                }
                _ => {}
            }
        }
        self.forget_resets();
        if let Some((stream, rest)) = self.unfinished.take() {
            self.fill(stream, &rest);
        }
        Ok(())
    }

    /// A TPU sets its window for a stream to its limit for a transaction. quinn
    /// shows the peer's parameters only in their encoded form.
    fn stream_window(&self) -> Option<usize> {
        const INITIAL_MAX_STREAM_DATA_UNI: u64 = 7;
        let mut encoded = Vec::new();
        let parameters = self.connection.crypto_session().transport_parameters();
        parameters.ok()??.write(&mut encoded);
        let number = |bytes: &mut &[u8]| VarInt::decode(bytes).ok().map(u64::from);
        let mut rest = &encoded[..];
        loop {
            let (id, length) = (number(&mut rest)?, number(&mut rest)?);
            let mut value = rest.split_off(..length as usize)?;
            if id == INITIAL_MAX_STREAM_DATA_UNI {
                return number(&mut value)?.try_into().ok();
            }
        }
    }
}
