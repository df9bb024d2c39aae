//! Datagrams between a UDP socket and quinn's state machines.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};

use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::Datagram;

/// Room for all the datagrams that GRO may join into one message.
const MAX_GRO_BYTES: usize = 64 << 10;

/// So many of the longest datagrams fit the 64 KiB of one GSO message.
const MAX_GSO_SEGMENTS: usize = 44;

/// The messages that one system call receives.
const BATCH: usize = 32;

/// The wildcard address from which a socket can send to `destination`.
pub fn any_address(destination: SocketAddr) -> IpAddr {
    match destination {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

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
        self.state.max_gso_segments().min(MAX_GSO_SEGMENTS)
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

    /// Ready if a datagram has arrived since the last time. Empty the socket before waiting again.
    pub fn poll_arrival(&self, context: &mut Context) -> Poll<()> {
        self.socket.poll_read_ready(context).map(|ready| {
            if let Ok(mut ready) = ready {
                ready.clear_ready();
            }
        })
    }

    /// Never blocks. With a `segment_size`, GSO cuts the bytes into datagrams of that size.
    pub fn send(&self, datagram: Datagram, segment_size: Option<usize>) -> io::Result<()> {
        let transmit = Transmit {
            destination: datagram.remote,
            ecn: EcnCodepoint::from_bits(datagram.ecn),
            contents: datagram.bytes,
            segment_size,
            src_ip: datagram.local_ip,
        };
        self.state.try_send((&self.socket).into(), &transmit)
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
            .flat_map(|(meta, slot)| {
                let datagrams = slot[..meta.len].chunks(meta.stride.max(1));
                datagrams.map(|bytes| Datagram {
                    remote: meta.addr,
                    local_ip: meta.dst_ip,
                    ecn: meta.ecn.map_or(0, |ecn| ecn as u8),
                    bytes,
                })
            })
    }
}
