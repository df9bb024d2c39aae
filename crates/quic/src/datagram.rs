//! A UDP datagram, as the state machines take and give it.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use quinn_proto::{DatagramEvent, EcnCodepoint, Endpoint, Transmit};

/// What fits in an Ethernet frame, and the most that quinn invites peers to send.
pub(crate) const MAX_DATAGRAM: usize = 1472;

/// A UDP datagram that was received, or is to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// The peer's address.
    pub remote: SocketAddr,
    /// Our address, if it is known. On a wildcard socket, replies must leave from it.
    pub local_ip: Option<IpAddr>,
    /// The two ECN bits of the IP header.
    pub ecn: u8,
    /// The UDP payload.
    pub bytes: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// A datagram with no local address and no ECN mark.
    pub fn new(remote: SocketAddr, bytes: &'a [u8]) -> Self {
        Self {
            remote,
            local_ip: None,
            ecn: 0,
            bytes,
        }
    }

    /// What quinn has written to `buffer`.
    pub(crate) fn from_transmit(transmit: &Transmit, buffer: &'a [u8]) -> Self {
        Self {
            remote: transmit.destination,
            local_ip: transmit.src_ip,
            ecn: transmit.ecn.map_or(0, |ecn| ecn as u8),
            bytes: &buffer[..transmit.size],
        }
    }

    /// Gives quinn a copy, unless it is too long. Any direct response is left in `buffer`.
    pub(crate) fn deliver(
        self,
        endpoint: &mut Endpoint,
        now: Instant,
        buffer: &mut Vec<u8>,
    ) -> Option<DatagramEvent> {
        if self.bytes.len() > MAX_DATAGRAM {
            return None;
        }
        buffer.clear();
        let (ecn, bytes) = (EcnCodepoint::from_bits(self.ecn), self.bytes.into());
        endpoint.handle(now, self.remote, self.local_ip, ecn, bytes, buffer)
    }
}
