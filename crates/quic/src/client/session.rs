//! One connection to a destination, with its socket.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::coding::Codec;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    ClientConfig, Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, Event, StreamEvent,
    TransportConfig, VarInt,
};
use sigverify_base::SendStatus;

use super::address_check::AddressCheck;
use super::options::ClientOptions;
use super::packer::{Outgoing, Packer};
use super::padding::Padding;
use super::send_queue::{SendQueue, unless_fatal};
use super::status::PoolStatus;
use crate::sleep::Sleep;
use crate::socket::{RecvBatch, Socket, any_address};
use crate::tls;

/// The wait for a full send buffer. Polling for room would wake the thread for every datagram.
const FULL_BUFFER_PAUSE: Duration = Duration::from_millis(1);

/// How often the send queue is filled before the thread's other work gets a turn.
const FILLS_PER_TURN: usize = 8;

/// Bounds memory and delay, whatever the peer allows. Of the longest
/// transactions, these many still fit quinn's send window.
const MAX_UNACKNOWLEDGED: usize = 2048;

// The IDs of transport parameters (RFC 9000, section 18.2).
const INITIAL_MAX_STREAM_DATA_UNI: u64 = 7;
const INITIAL_MAX_STREAMS_UNI: u64 = 9;

/// How far a connection got.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Progress {
    Unanswered,
    Answered,
    Connected,
}

pub(crate) struct Session {
    socket: Arc<Socket>,
    address: AddressCheck,
    endpoint: Endpoint,
    handle: ConnectionHandle,
    quic: Connection,
    pub begun: Instant,
    pub progress: Progress,
    /// The longest stream that the peer takes; known once the handshake is complete.
    pub max_stream: usize,
    /// Whether the peer has ever allowed a stream. Agave completes the handshake even with a
    /// peer that it then closes.
    pub is_admitted: bool,
    /// Once the session is retired, the earliest time to close it.
    close_at: Option<Instant>,
    packer: Packer,
    queue: SendQueue,
    /// Whether the latest turn ended although more could be sent.
    has_more: bool,
}

impl Session {
    /// Starts a handshake from a new socket.
    pub(crate) fn connect(
        to: SocketAddr,
        options: &ClientOptions,
        tls: &Arc<QuicClientConfig>,
        transport: &Arc<TransportConfig>,
        now: Instant,
    ) -> io::Result<Self> {
        let socket = UdpSocket::bind((options.from.unwrap_or(any_address(to)), 0))?;
        sigverify_udp::set_send_buffer(&socket, options.send_buffer)?;
        // A connected socket is told at once that the port has closed.
        socket.connect(to)?;
        let (to, local) = (socket.peer_addr()?, socket.local_addr()?);
        let socket = Socket::new(socket)?;
        let mut endpoint = Endpoint::new(Arc::default(), None, socket.forbids_fragments(), None);
        let padding = Padding::default();
        let mut config = ClientConfig::new(padding.wrap(tls.clone()));
        config.transport_config(Arc::clone(transport));
        let connecting = endpoint.connect(now, config, to, "tpu");
        let (handle, quic) = connecting.map_err(io::Error::other)?;
        Ok(Self {
            socket: Arc::new(socket),
            address: AddressCheck::new(local, now),
            endpoint,
            handle,
            quic,
            begun: now,
            progress: Progress::Unanswered,
            max_stream: 0,
            is_admitted: false,
            close_at: None,
            packer: Packer::new(padding),
            queue: SendQueue::default(),
            has_more: false,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.progress == Progress::Connected && !self.is_retired()
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.close_at.is_some()
    }

    /// Makes the session take no more streams, and close from `time` on.
    pub(crate) fn retire(&mut self, time: Instant) {
        self.close_at = Some(self.close_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// When a retired session closes. It lingers for its unacknowledged streams.
    fn end(&mut self, linger: Duration) -> Option<Instant> {
        let time = self.close_at?;
        Some(if self.unacknowledged() == 0 {
            time
        } else {
            time + linger
        })
    }

    pub(crate) fn unacknowledged(&mut self) -> usize {
        self.quic.streams().send_streams()
    }

    /// Takes the unacknowledged transactions out of a session that has ended.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Outgoing> {
        self.packer.drain()
    }

    pub(crate) fn write(&mut self, transaction: &[u8], is_resent: bool) -> SendStatus {
        // Agave would close the connection, and so lose the streams that follow.
        if transaction.len() > self.max_stream {
            return SendStatus::Failed;
        }
        if self.packer.is_blocked() || self.unacknowledged() >= MAX_UNACKNOWLEDGED {
            return SendStatus::Blocked;
        }
        let Some(stream) = self.quic.streams().open(Dir::Uni) else {
            return SendStatus::Blocked;
        };
        self.packer.push(stream, transaction, is_resent);
        SendStatus::Sent
    }

    /// Sends what QUIC and the socket allow. Returns false if it has closed the connection.
    pub(crate) fn transmit(
        &mut self,
        status: &PoolStatus,
        linger: Duration,
        now: Instant,
    ) -> io::Result<bool> {
        let is_over = self.end(linger).is_some_and(|end| now >= end);
        if is_over {
            self.quic.close(now, 0u8.into(), Bytes::new());
        }
        let (mut now, max_segments) = (now, self.socket.max_gso_segments());
        for _ in 0..FILLS_PER_TURN {
            self.packer
                .fill(&mut self.quic, &mut self.queue, max_segments, now);
            let was_full = self.queue.is_full();
            let datagrams = self.queue.flush(&self.socket)?;
            status.counters.datagrams.add(datagrams as u64);
            self.has_more = was_full && self.queue.is_empty();
            if !self.has_more {
                break;
            }
            now = Instant::now();
        }
        Ok(!is_over)
    }

    pub(crate) fn prepare(&mut self, sleep: &mut Sleep, linger: Duration, now: Instant) {
        sleep.watch(&self.socket);
        let times = [
            self.quic.poll_timeout(),
            self.end(linger),
            self.has_more.then_some(now),
            (!self.queue.is_empty()).then(|| now + FULL_BUFFER_PAUSE),
        ];
        for time in times.into_iter().flatten() {
            sleep.end_by(time);
        }
    }

    /// Handles datagrams and timers, and returns whether there were any datagrams.
    pub(crate) fn receive(
        &mut self,
        batch: &mut RecvBatch,
        status: &PoolStatus,
        now: Instant,
    ) -> io::Result<bool> {
        unless_fatal(self.socket.receive(batch))?;
        let was_heard = batch.datagrams().next().is_some();
        if was_heard && self.progress == Progress::Unanswered {
            self.progress = Progress::Answered;
        }
        self.address.check(was_heard, now)?;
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
                    if let Some(key) = tls::peer_key(&self.quic) {
                        status.server_key.get_or_init(|| key);
                    }
                    // A TPU sets its window for a stream to its limit for a transaction.
                    self.max_stream = self.parameter(INITIAL_MAX_STREAM_DATA_UNI).unwrap_or(0);
                    self.is_admitted |= self.parameter(INITIAL_MAX_STREAMS_UNI) > Some(0);
                    if !self.quic.is_closed() {
                        self.progress = Progress::Connected;
                        status.counters.handshakes.add(1);
                    }
                }
                Event::Stream(StreamEvent::Available { dir: Dir::Uni }) => self.is_admitted = true,
                Event::ConnectionLost { reason } => return Err(reason.into()),
                Event::Stream(StreamEvent::Finished { id }) => self.packer.note_acknowledged(id),
                Event::Stream(StreamEvent::Stopped { id, error_code }) => {
                    self.packer.note_stopped(id);
                    // This fails if all of it has been acknowledged meanwhile.
                    if self.quic.send_stream(id).reset(error_code).is_ok() {
                        status.counters.unacknowledged.add(1);
                    }
                }
                _ => {}
            }
        }
        Ok(was_heard)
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
