//! What reading left out, and what the user should know about it.

use std::collections::BTreeMap;
use std::fmt;

/// Why a part of the input gave no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    /// A frame that holds no UDP.
    NotUdp,
    /// A datagram that the port filter left out.
    OtherPort,
    /// A frame that was not captured to its end.
    CutShort,
    /// A fragment whose datagram never completed.
    IncompleteFragment,
    /// A frame whose IP or UDP header makes no sense, or that is inside too many tunnels.
    BadHeader,
    /// A frame from an interface of an unsupported kind.
    UnknownLinkType,
    /// An RPC error, or other JSON without a transaction.
    EmptyReply,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NotUdp => "not UDP",
            Self::OtherPort => "to other ports",
            Self::CutShort => "cut short",
            Self::IncompleteFragment => "fragments that never completed",
            Self::BadHeader => "with a bad IP or UDP header or too many tunnels",
            Self::UnknownLinkType => "of an unknown link type",
            Self::EmptyReply => "JSON without a transaction",
        })
    }
}

/// Counts and messages for everything read so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Packets read.
    pub packets: u64,
    /// Frames and replies that gave no packet, by reason.
    pub skipped: BTreeMap<Skip, u64>,
    /// Damage that reading went past, each with its file.
    pub warnings: Vec<String>,
    /// What was left out, and likely reasons why the packets are not what the user
    /// expects, each with its file.
    pub hints: Vec<String>,
}

/// What the reader of one file has to add to the summary.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) skipped: BTreeMap<Skip, u64>,
    pub(super) warnings: Vec<super::Problem>,
    pub(super) hints: Vec<super::Problem>,
}

impl Findings {
    pub(super) fn skip(&mut self, reason: Skip, count: u64) {
        if count > 0 {
            *self.skipped.entry(reason).or_default() += count;
        }
    }
}
