//! Reporting rejected packets to an observer, such as a capture file.

use std::net::SocketAddr;

use sigverify_base::Nanos;

use crate::outcome::Outcome;

/// What is known of a rejected packet, besides its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    /// The packet's outcome, which is never [`Outcome::Forwarded`] or [`Outcome::SendFailed`].
    pub outcome: Outcome,
    /// Who sent it.
    pub source: SocketAddr,
    /// The number of the listener that it came by.
    pub listener: usize,
    /// When it arrived.
    pub arrived: Nanos,
    /// Whether the bytes are only its start.
    pub oversized: bool,
}

/// Sees rejected packets, on whichever thread rejects them. It must not block.
///
/// It also sees the invalid ones that are [forwarded](crate::Policy::forward_invalid).
pub trait RejectObserver: Send + Sync {
    /// Receives one rejected packet. `parts` are its bytes, in order.
    fn see(&self, rejection: &Rejection, parts: &mut dyn Iterator<Item = &[u8]>);

    /// Whether it has any use for packets with this outcome. If not, a transport may drop them
    /// before they reach an intake.
    fn wants(&self, outcome: Outcome) -> bool;
}
