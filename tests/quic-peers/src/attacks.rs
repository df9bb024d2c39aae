//! The ways in which a peer can try to make a server hold memory.

use crate::raw::{RawSender, frame, stream_frame};
use crate::tls::Credentials;

const PING: u64 = 0x01;
const CRYPTO: u64 = 0x06;
const MAX_STREAMS_UNI: u64 = 0x13;
const RETIRE_CONNECTION_ID: u64 = 0x19;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attack {
    /// Answers the Retry and falls silent.
    SilentHandshake,
    /// Shows as many certificates as TLS allows, and then sends like `ByteOnEachStream`.
    LongChain,
    /// Finishes each stream that it is ever granted after one byte.
    ByteOnEachStream,
    /// Sends the last byte that each stream may have, and no other.
    LastByte,
    /// Finishes each stream in as many pieces as are tolerated.
    Pieces,
    /// Has each stream stopped for its gaps, and never resets it.
    Gaps,
    /// Draws acknowledgements, and acknowledges none of them.
    Pings,
    /// Sends frames of which each queues an event.
    Events,
    RetiredIds,
    /// Sends handshake data with gaps after the handshake.
    CryptoGaps,
}

impl Attack {
    pub const ALL: [Self; 10] = [
        Self::SilentHandshake,
        Self::LongChain,
        Self::ByteOnEachStream,
        Self::LastByte,
        Self::Pieces,
        Self::Gaps,
        Self::Pings,
        Self::Events,
        Self::RetiredIds,
        Self::CryptoGaps,
    ];

    pub fn credentials(self, key: u8) -> Credentials {
        let mut credentials = Credentials::of(key);
        if self == Self::LongChain {
            credentials.chain.push(vec![0; 60_000]);
        }
        credentials
    }

    /// Whether quinn's client can do it, so that it needs no [`Self::datagrams`].
    pub fn follows_the_protocol(self) -> bool {
        matches!(self, Self::LongChain | Self::ByteOnEachStream)
    }

    /// What a peer that was granted `credit` streams sends in each round, from 0.
    pub fn datagrams(self, raw: &mut RawSender, credit: u64, round: u64) -> Vec<Vec<u8>> {
        let on_each_stream = |count: u64, piece: fn(u64, u64) -> Vec<u8>| {
            let streams = 0..credit;
            Vec::from_iter(streams.flat_map(|index| (0..count).map(move |at| piece(index, at))))
        };
        let frames = match (self, round) {
            (Self::Pings, _) => return Vec::from_iter((0..2).map(|_| raw.packet(&[PING as u8]))),
            (Self::LastByte, 0) => {
                on_each_stream(1, |index, _| stream_frame(index, 4095, b"x", false))
            }
            (Self::Pieces, 0) => {
                on_each_stream(33, |index, at| stream_frame(index, at, b"x", at == 32))
            }
            (Self::Gaps, 0) => {
                on_each_stream(33, |index, at| stream_frame(index, 2 * at + 1, b"x", false))
            }
            (Self::Events, 0) => {
                Vec::from_iter((1..8000).map(|count| frame(&[MAX_STREAMS_UNI, count], &[])))
            }
            (Self::RetiredIds, 0) => vec![frame(&[RETIRE_CONNECTION_ID, 3], &[]); 8000],
            (Self::CryptoGaps, 0) => {
                Vec::from_iter((0..1000).map(|at| frame(&[CRYPTO, 2 * at + 1, 1], b"x")))
            }
            _ => Vec::new(),
        };
        raw.packets(frames)
    }
}
