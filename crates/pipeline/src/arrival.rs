//! What a transport hands to an intake.

use std::net::IpAddr;

/// A packet as it comes in, by whatever transport.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// The packet.
    pub bytes: &'a [u8],
    /// Whether it was too long to receive, so that `bytes` is only its start.
    pub oversized: bool,
    /// Where it came from.
    pub address: IpAddr,
    /// Its source port, which is only passed on to a [`RejectObserver`](crate::RejectObserver).
    pub port: u16,
    /// Who sent it, if the transport has proven that.
    pub identity: Option<Identity>,
    /// The number of the listener that it came by, below [`Listeners::MAX`](crate::Listeners::MAX).
    pub listener: usize,
}

/// A staked sender, which is one source wherever it sends from. See
/// [`Scheduler`](sigverify_base::Scheduler) for its share.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Its public key.
    pub key: [u8; 32],
    /// Its share of the stake, in millionths. No stake lets a sender in from a refused address.
    pub weight: u32,
}
