//! Why a server refuses a handshake, a connection or a stream.

use sigverify_base::labelled;

use super::diagnosis::HandshakeFailure;

// The error codes that the peer is sent, which are Agave's.
const DROPPED: u8 = 1;
const DISALLOWED: u8 = 2;
const TOO_MANY: u8 = 4;
const INVALID_STREAM: u8 = 5;

labelled! {
    /// What was refused, and why.
    Refusal {
        /// A handshake from an address that the [`Consumer`](crate::Consumer) refuses.
        SourceRule = "source_rule",
        /// A connection from an address that has made too many lately.
        ConnectionRate = "connection_rate",
        /// A handshake beyond the limits for all peers together.
        TooManyHandshakes = "too_many_handshakes",
        /// A handshake that broke the protocol, or did not prove its key.
        HandshakeFailed = "handshake_failed",
        /// A handshake that took too long.
        HandshakeTimeout = "handshake_timeout",
        /// A connection from a peer that already has as many as it may.
        PeerConnections = "peer_connections",
        /// A connection to a listener that has no unstaked slots, like Agave's forwards port.
        NoSlot = "no_slot",
        /// A connection that lost its slot to another.
        Evicted = "evicted",
        /// A connection that fell silent.
        IdleTimeout = "idle_timeout",
        /// A connection that broke the protocol, or its flow control.
        ProtocolError = "protocol_error",
        /// The connection with the most unfinished streams, when there were too many in all.
        UnfinishedStreams = "unfinished_streams",
        /// A connection that sent one stream in dozens of frames at once, or made quinn hold the most memory.
        BadStreams = "bad_streams",
        /// A stream longer than any transaction.
        StreamTooLong = "stream_too_long",
        /// A stream that came in too many scattered pieces.
        StreamFragmented = "stream_fragmented",
        /// A stream that was not finished in time.
        StreamTimeout = "stream_timeout",
        /// A stream that was reset, or whose connection ended first.
        StreamAbandoned = "stream_abandoned",
        /// A handshake or a connection, while the consumer has nowhere to send transactions.
        Unavailable = "unavailable",
    }
}

impl Refusal {
    pub(super) fn code(self) -> u8 {
        match self {
            Self::Evicted | Self::Unavailable => DROPPED,
            Self::PeerConnections => TOO_MANY,
            Self::UnfinishedStreams
            | Self::BadStreams
            | Self::StreamTooLong
            | Self::StreamFragmented
            | Self::StreamTimeout => INVALID_STREAM,
            _ => DISALLOWED,
        }
    }
}

/// Why a connection ends.
#[derive(Clone, Copy)]
pub(super) enum CloseReason {
    /// The peer closed it, or the server is stopping.
    Normal,
    Refused(Refusal),
    HandshakeFailed(HandshakeFailure),
}

impl CloseReason {
    pub(crate) fn code_and_text(self) -> (u8, &'static str) {
        match self {
            Self::Normal => (0, ""),
            Self::Refused(refusal) => (refusal.code(), refusal.label()),
            Self::HandshakeFailed(cause) => (DISALLOWED, cause.label()),
        }
    }
}

impl From<Refusal> for CloseReason {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
