//! Why a server refuses a handshake, a connection or a stream.

use super::HandshakeFailure;

// The error codes that the peer is sent, which are Agave's.
const DROPPED: u8 = 1;
const DISALLOWED: u8 = 2;
const TOO_MANY: u8 = 4;
const INVALID_STREAM: u8 = 5;

/// Keeps each reason's variant, label and code in one row.
macro_rules! refusals {
    ($($(#[$doc:meta])* $variant:ident, $label:literal, $code:ident;)*) => {
        /// What was refused, and why.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Refusal {
            $($(#[$doc])* $variant,)*
        }

        impl Refusal {
            /// Every reason.
            pub const ALL: [Self; [$($label),*].len()] = [$(Self::$variant),*];

            /// Its name in metrics.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }

            pub(super) fn code(self) -> u8 {
                match self {
                    $(Self::$variant => $code,)*
                }
            }
        }
    };
}

refusals! {
    /// A handshake from an address that the [`Consumer`](crate::Consumer) refuses.
    SourceRule, "source_rule", DISALLOWED;
    /// A connection from an address that has made too many lately.
    ConnectionRate, "connection_rate", DISALLOWED;
    /// A handshake beyond the limits for all peers together.
    TooManyHandshakes, "too_many_handshakes", DISALLOWED;
    /// A handshake that broke the protocol, or did not prove its key.
    HandshakeFailed, "handshake_failed", DISALLOWED;
    /// A handshake that took too long.
    HandshakeTimeout, "handshake_timeout", DISALLOWED;
    /// A connection from a peer that already has as many as it may.
    PeerConnections, "peer_connections", TOO_MANY;
    /// A connection to a listener that has no unstaked slots, like Agave's forwards port.
    NoSlot, "no_slot", DISALLOWED;
    /// A connection that lost its slot to another.
    Evicted, "evicted", DROPPED;
    /// A connection that fell silent.
    IdleTimeout, "idle_timeout", DISALLOWED;
    /// A connection that broke the protocol, or its flow control.
    ProtocolError, "protocol_error", DISALLOWED;
    /// The connection with the most unfinished streams, when there were too many in all.
    UnfinishedStreams, "unfinished_streams", INVALID_STREAM;
    /// A connection that sent one stream in dozens of frames at once, or made quinn hold the most memory.
    BadStreams, "bad_streams", INVALID_STREAM;
    /// A stream longer than any transaction.
    StreamTooLong, "stream_too_long", INVALID_STREAM;
    /// A stream that came in too many scattered pieces.
    StreamFragmented, "stream_fragmented", INVALID_STREAM;
    /// A stream that was not finished in time.
    StreamTimeout, "stream_timeout", INVALID_STREAM;
    /// A stream that was reset, or whose connection ended first.
    StreamAbandoned, "stream_abandoned", DISALLOWED;
}

/// Why a connection ends.
#[derive(Clone, Copy)]
pub(super) enum CloseReason {
    /// The peer closed it, or the server is stopping.
    Normal,
    Refused(Refusal),
    HandshakeFailed(HandshakeFailure),
    /// The consumer cannot take transactions.
    Unavailable,
}

impl CloseReason {
    pub(crate) fn code_and_text(self) -> (u8, &'static str) {
        match self {
            Self::Normal => (0, ""),
            Self::Refused(refusal) => (refusal.code(), refusal.label()),
            Self::HandshakeFailed(cause) => (DISALLOWED, cause.label()),
            Self::Unavailable => (DROPPED, "unavailable"),
        }
    }
}

impl From<Refusal> for CloseReason {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
