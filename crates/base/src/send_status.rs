//! The result of trying to send one packet.

/// What a socket or a destination did with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// It was sent. Over UDP that means that the kernel took it.
    Sent,
    /// It cannot be sent.
    Failed,
    /// There is no room now, so it should be offered again later.
    Blocked,
}
