//! Datagrams between a UDP socket and quinn's state machines.

use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Instant;

use quinn_proto::{DatagramEvent, EcnCodepoint, Endpoint, Transmit};
use quinn_udp::{RecvMeta, UdpSocketState};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Room for a whole meta of datagrams, which the kernel hands over as one.
const MAX_GRO_BYTES: usize = 64 << 10;

/// Trains, or single datagrams, in one system call.
const BATCH: usize = 32;

/// What fits in an Ethernet frame, and the most that quinn invites peers to send.
const MAX_DATAGRAM: usize = 1472;

pub struct Socket {
    socket: AsyncFd<OwnedFd>,
    state: UdpSocketState,
}

/// The datagrams of one [`Socket::receive`].
pub struct RecvBatch {
    bytes: Vec<u8>,
    messages: [RecvMeta; BATCH],
    count: usize,
}

pub struct Datagram<'a>(&'a RecvMeta, &'a [u8]);

impl Socket {
    /// Must be called on a tokio runtime.
    #[allow(deprecated, reason = "it is sound for an owned descriptor")]
    pub fn new(socket: impl AsFd) -> io::Result<Self> {
        let socket = socket.as_fd().try_clone_to_owned()?;
        Ok(Self {
            state: UdpSocketState::new((&socket).into())?,
            socket: AsyncFd::with_interest(socket, Interest::READABLE)?,
        })
    }

    /// Whether it is safe to probe for larger datagrams.
    pub fn forbids_fragments(&self) -> bool {
        !self.state.may_fragment()
    }

    /// The most datagrams in one [`Socket::send`].
    pub fn max_gso_segments(&self) -> usize {
        self.state.max_gso_segments().min(32)
    }

    /// Never blocks. Returns whether the socket is now empty.
    pub fn receive(&self, batch: &mut RecvBatch) -> io::Result<bool> {
        let mut slots = batch.bytes.chunks_mut(MAX_GRO_BYTES);
        let mut slots: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
        batch.count = 0;
        match (self.state).recv((&self.socket).into(), &mut slots, &mut batch.messages) {
            Ok(count) => batch.count = count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(batch.count < BATCH)
    }

    /// Ready when something has come since it last was. Empty the socket before waiting again.
    pub fn poll_arrival(&self, context: &mut Context) -> Poll<()> {
        self.socket.poll_read_ready(context).map(|ready| {
            if let Ok(mut ready) = ready {
                ready.clear_ready();
            }
        })
    }

    /// Never blocks. QUIC makes up for a datagram that could not be sent, as for any loss.
    pub fn send(&self, transmit: &Transmit, buffer: &[u8]) -> io::Result<()> {
        let datagrams = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: (transmit.ecn).and_then(|ecn| quinn_udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        self.state.try_send((&self.socket).into(), &datagrams)
    }
}

impl RecvBatch {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; BATCH * MAX_GRO_BYTES],
            messages: [RecvMeta::default(); BATCH],
            count: 0,
        }
    }

    pub fn datagrams(&self) -> impl Iterator<Item = Datagram<'_>> {
        let messages = self.messages[..self.count].iter();
        messages
            .zip(self.bytes.chunks(MAX_GRO_BYTES))
            .filter(|(meta, _)| (1..=MAX_DATAGRAM).contains(&meta.stride))
            .flat_map(|(meta, slot)| {
                let datagrams = slot[..meta.len].chunks(meta.stride);
                datagrams.map(move |bytes| Datagram(meta, bytes))
            })
    }
}

impl Datagram<'_> {
    /// Gives the endpoint a copy. Any direct answer is left in `buffer`.
    pub fn deliver(
        self,
        endpoint: &mut Endpoint,
        now: Instant,
        buffer: &mut Vec<u8>,
    ) -> Option<DatagramEvent> {
        let Self(meta, bytes) = self;
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        buffer.clear();
        endpoint.handle(now, meta.addr, meta.dst_ip, ecn, bytes.into(), buffer)
    }
}
