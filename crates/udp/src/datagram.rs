//! What a receiver hands out.

use std::net::SocketAddr;

/// A received datagram, borrowed from the receiver's own buffers.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// The payload, or its first [`MAX_DATAGRAM`](crate::MAX_DATAGRAM) bytes.
    pub bytes: &'a [u8],
    /// Whether the payload was longer than `bytes`.
    pub oversized: bool,
    /// The sender. An IPv4 sender has an IPv4 address, even on a dual-stack socket.
    pub source: SocketAddr,
    /// The position of its socket among those given to [`Receiver::new`](crate::Receiver::new).
    pub listener: usize,
}
