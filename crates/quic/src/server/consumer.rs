//! What a server asks of whoever takes its transactions.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use sigverify_pipeline::Source;

/// The other end of a connection, as the handshake has proven it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its address. An IPv4 peer has an IPv4 address, even on a dual-stack socket.
    pub address: SocketAddr,
    /// Its identity, or [`Peer::ANONYMOUS`].
    pub key: [u8; 32],
    /// Its share of the stake, in millionths, if it counts as staked.
    pub weight: Option<u32>,
}

impl Peer {
    /// The key of a peer that showed anything but one Ed25519 certificate. It never has stake.
    pub const ANONYMOUS: [u8; 32] = [0; 32];
}

/// Takes a server's transactions, and decides how fast each peer may send. A closure will do.
pub trait Consumer {
    /// Takes the bytes of a finished stream.
    fn take(&mut self, peer: &Peer, transaction: &[u8]);

    /// How many more streams one connection may open, up to `wanted`. The server
    /// asks before every grant, the first included, and grants exactly the answer.
    /// After a small answer it asks again within 16 ms, if the peer has run out.
    ///
    /// `unused` counts the connection's earlier credit that is not yet finished streams.
    fn stream_credit(&mut self, peer: &Peer, wanted: u32, _unused: u32, _rtt: Duration) -> u32 {
        if self.is_behind_with(peer) { 0 } else { wanted }
    }

    /// The peer as the scheduler of grants should see it, which matters when the
    /// server's own thread is the bottleneck. With `None`, only its stake counts.
    fn source(&self, _peer: &Peer) -> Option<Source> {
        None
    }

    /// Whether transactions can go anywhere. While they cannot, the server
    /// acknowledges none, and after a second it closes and refuses connections.
    fn is_available(&self) -> bool {
        true
    }

    /// While this is true, the default [`stream_credit`](Self::stream_credit) gives the peer none.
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
