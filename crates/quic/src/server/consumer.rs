//! What a server asks of whoever takes its transactions.

use std::net::{IpAddr, SocketAddr};

/// The other end of a connection, as the handshake has proven it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its address. An IPv4 peer has an IPv4 address, even on a dual-stack socket.
    pub address: SocketAddr,
    /// Its identity.
    pub key: [u8; 32],
    /// Its share of the stake, in millionths, if it counts as staked.
    pub weight: Option<u32>,
}

/// Takes a server's transactions, and decides how fast each peer may send. A closure will do.
pub trait Consumer {
    /// Takes the bytes of a finished stream.
    fn take(&mut self, peer: &Peer, transaction: &[u8]);

    /// While this is true, the peer is granted no more streams.
    fn is_behind_with(&self, _peer: &Peer) -> bool {
        false
    }

    /// Whether to refuse handshakes from this address.
    fn refuses(&self, _address: IpAddr) -> bool {
        false
    }
}

impl<F: FnMut(&Peer, &[u8])> Consumer for F {
    fn take(&mut self, peer: &Peer, transaction: &[u8]) {
        self(peer, transaction);
    }
}
