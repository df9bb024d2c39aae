//! What a server asks of whoever takes its transactions.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use sigverify_base::{Account, Limits, Source};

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

/// The window of a consumer that keeps nothing waiting: the widest that Agave gives a near peer.
const DEFAULT_WINDOW: u32 = 512;

/// Takes a server's transactions, and decides how fast each peer may send. A closure will do.
///
/// Each connection has an [`Account`], in which the consumer may count what it still holds of
/// that connection. The server gives it a new one when the peer gains or loses stake.
pub trait Consumer {
    /// Takes the bytes of a finished stream.
    fn take(&mut self, peer: &Peer, account: &Account, transaction: &[u8]);

    /// The most streams that a connection may have been granted and not have finished. The
    /// server asks before every grant, and ten times a second.
    fn window(&self, _peer: &Peer, _account: &Account, _rtt: Duration) -> u32 {
        DEFAULT_WINDOW
    }

    /// How many more streams a connection may open, if `unused` of its `window` are granted
    /// already. The server grants exactly the answer, and nothing else, not even a first stream.
    /// It asks again within 16 ms, for as long as an eighth of the window is missing.
    fn stream_credit(&mut self, _: &Peer, _: &Account, window: u32, unused: u32) -> u32 {
        window - unused
    }

    /// Whether the connection's next datagram may be acknowledged. If not, it is dropped, and
    /// the peer sends it again. `pending` is the most memory that the connection's unfinished
    /// and undelivered streams would take.
    fn has_room(&self, _peer: &Peer, _account: &Account, _pending: usize) -> bool {
        true
    }

    /// The peer as the scheduler of grants should see it, which matters when the
    /// server's own thread is the bottleneck. With `None`, only its stake counts.
    fn source(&self, _peer: &Peer) -> Option<Source> {
        None
    }

    /// The limits that replace the listener's first ones. The server asks ten times a second,
    /// and evicts the connections that no longer fit.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// Whether transactions can go anywhere. While they cannot, the server
    /// acknowledges none, and after a second it closes and refuses connections.
    fn is_available(&self) -> bool {
        true
    }

    /// Whether to refuse handshakes from this address.
    fn refuses(&self, _address: IpAddr) -> bool {
        false
    }
}

impl<F: FnMut(&Peer, &[u8])> Consumer for F {
    fn take(&mut self, peer: &Peer, _: &Account, transaction: &[u8]) {
        self(peer, transaction);
    }
}
