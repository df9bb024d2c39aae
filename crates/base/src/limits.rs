//! What an operator can set for a QUIC listener.

use std::num::NonZeroU32;
use std::time::Duration;

/// The limits of one listener. The defaults follow Agave's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The most transactions a second from each unstaked sender. The pipeline applies it.
    pub unstaked_rate: Option<NonZeroU32>,
    /// Slots for staked peers. When they are full, a newcomer evicts a peer with less stake.
    pub staked_connections: usize,
    /// Slots for everyone else. When they are full, a newcomer evicts the idlest
    /// connection of the peer that has the most. Zero closes the listener to the unstaked.
    pub unstaked_connections: usize,
    /// The most connections of one staked identity.
    pub connections_per_staked_peer: usize,
    /// The most connections without stake from one IPv4 address or IPv6 /64.
    pub connections_per_unstaked_peer: usize,
    /// New connections a minute from one address or /64, after a burst of ten times as many.
    pub connections_per_minute: u32,
    /// The most handshakes under way at once. Beyond an eighth of them, peers must first answer a
    /// Retry. A quarter as many again are reserved for addresses that staked peers have used.
    pub handshakes: usize,
    /// How long a handshake may take.
    pub handshake_timeout: Duration,
    /// How long a stream may take, from its first byte to its last.
    pub stream_timeout: Duration,
    /// Streams that one thread may hold unfinished, at about 6 KiB each at worst.
    pub unfinished_streams: usize,
}

impl Limits {
    /// The handshakes that only addresses of staked peers may begin.
    pub fn reserved_handshakes(&self) -> usize {
        self.handshakes.div_ceil(4)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            unstaked_rate: None,
            staked_connections: 2000,
            unstaked_connections: 3000,
            connections_per_staked_peer: 16,
            connections_per_unstaked_peer: 8,
            connections_per_minute: 8,
            handshakes: 1024,
            handshake_timeout: Duration::from_secs(2),
            stream_timeout: Duration::from_secs(2),
            unfinished_streams: 16_384,
        }
    }
}
