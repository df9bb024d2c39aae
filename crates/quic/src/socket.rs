//! Datagrams between a UDP socket and quinn's state machines.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};

use crate::Datagram;

/// Room for all the datagrams that GRO may join into one message.
const MAX_GRO_BYTES: usize = 64 << 10;

/// One GSO message holds 64 KiB, which is this many of the longest datagrams.
const MAX_GSO_SEGMENTS: usize = 44;

/// The messages that one system call receives.
const BATCH: usize = 32;

/// The wildcard address from which a socket can send to `destination`.
pub(crate) fn any_address(destination: SocketAddr) -> IpAddr {
    match destination {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

pub(crate) struct Socket {
    socket: OwnedFd,
    state: UdpSocketState,
    /// False from when the socket was emptied until a sleep finds it readable, which spares system calls.
    is_readable: AtomicBool,
}

/// The datagrams of one [`Socket::receive`].
pub(crate) struct RecvBatch {
    bytes: Vec<u8>,
    messages: [RecvMeta; BATCH],
    count: usize,
}

impl Socket {
    pub(crate) fn new(socket: impl AsFd) -> io::Result<Self> {
        let socket = socket.as_fd().try_clone_to_owned()?;
        Ok(Self {
            state: UdpSocketState::new((&socket).into())?,
            socket,
            is_readable: AtomicBool::new(true),
        })
    }

    /// Whether it is safe to probe for larger datagrams.
    pub(crate) fn forbids_fragments(&self) -> bool {
        !self.state.may_fragment()
    }

    /// The most datagrams in one [`Socket::send`].
    pub(crate) fn max_gso_segments(&self) -> usize {
        self.state.max_gso_segments().min(MAX_GSO_SEGMENTS)
    }

    /// Never blocks. Returns whether the socket is now empty.
    pub(crate) fn receive(&self, batch: &mut RecvBatch) -> io::Result<bool> {
        batch.count = 0;
        if !self.is_readable.load(Relaxed) {
            return Ok(true);
        }
        let mut slots = batch.bytes.chunks_mut(MAX_GRO_BYTES);
        let mut slots: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
        match self
            .state
            .recv((&self.socket).into(), &mut slots, &mut batch.messages)
        {
            Ok(count) => batch.count = count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        self.is_readable.store(batch.count == BATCH, Relaxed);
        Ok(batch.count < BATCH)
    }

    pub(crate) fn mark_readable(&self) {
        self.is_readable.store(true, Relaxed);
    }

    /// Never blocks. With a `segment_size`, GSO cuts the bytes into datagrams of that size.
    pub(crate) fn send(&self, datagram: Datagram, segment_size: Option<usize>) -> io::Result<()> {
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

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl RecvBatch {
    pub(crate) fn new() -> Self {
        Self {
            bytes: vec![0; BATCH * MAX_GRO_BYTES],
            messages: [RecvMeta::default(); BATCH],
            count: 0,
        }
    }

    pub(crate) fn datagrams(&self) -> impl Iterator<Item = Datagram<'_>> {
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
