//! What travels with a packet's bytes from its arrival to its verdict.

use std::net::IpAddr;

use sigverify_base::{Nanos, Source};
use sigverify_chain::{Doubt, Fee, Reason};
use sigverify_transaction::{Layout, Malformed, Transaction};

use crate::activity::Trace;
use crate::outcome::Cause;
use crate::rejection::Rejection;
use crate::repeats::{Fingerprint, Scope};

/// The metadata that travels with a packet's bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Meta {
    /// A malformed packet gets this far only with `forward_invalid`.
    pub layout: Result<Layout, Malformed>,
    /// Whether the packet is forwarded whatever its verdict.
    pub forward_invalid: bool,
    pub chain: ChainVerdict,
    pub listener: u8,
    pub address: IpAddr,
    pub port: u16,
    pub source: Source,
    pub fingerprint: Fingerprint,
    /// The destinations that the packet's listener had when the packet arrived.
    pub scope: Scope,
    pub arrived: Nanos,
    pub queued: Nanos,
    pub trace: Trace,
}

// Anything larger is copied by a call to `memcpy`, which shows in the throughput.
const _: () = assert!(size_of::<Meta>() <= 128);

impl Meta {
    #[inline]
    pub(crate) fn signature_count(&self) -> usize {
        self.layout.map_or(0, Layout::signature_count)
    }

    pub(crate) fn rejection(&self, cause: Cause) -> Rejection {
        Rejection {
            outcome: cause.outcome(),
            source: (self.address, self.port).into(),
            listener: self.listener.into(),
            arrived: self.arrived,
            oversized: false,
        }
    }

    /// What the intake looks up and records in the repeat table.
    #[inline]
    pub(crate) fn repeat_key(&self) -> Fingerprint {
        self.fingerprint.within(self.scope)
    }
}

/// Agave's priority, or zero for a packet that Agave would drop.
#[inline(always)]
pub(crate) fn priority(transaction: Transaction) -> u64 {
    transaction.body().priority().unwrap_or(0)
}

/// Why an intake let a transaction go on to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grounds {
    /// It is good, or there are no chain rules.
    Good,
    /// It may be good: the rules are off, or its sender's record speaks for it.
    Unknown,
    /// It is bad or suspect, and took a token of the doubtful rate.
    Rate(Reason),
    /// It goes on only to be observed.
    WouldRefuse(Reason),
}

/// What the intake found, for a packet that goes on to a worker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChainVerdict {
    pub grounds: Grounds,
    /// If the transaction verifies, its sender gets most of its token back.
    pub is_paying: bool,
    /// If the transaction verifies, it is followed as a sample of this doubt.
    pub sample: Option<Doubt>,
    pub fee: Option<Fee>,
}

impl From<Grounds> for ChainVerdict {
    #[inline]
    fn from(grounds: Grounds) -> Self {
        Self {
            grounds,
            is_paying: false,
            sample: None,
            fee: None,
        }
    }
}

impl Grounds {
    /// How far such transactions can raise their sender's standing. Signing is free, so only
    /// transactions that can pay may earn their sender a record of its own.
    pub(crate) fn most_points(self) -> u8 {
        match self {
            Self::Good
            | Self::Rate(Reason::NoLeaderSlot)
            | Self::WouldRefuse(Reason::NoLeaderSlot) => u8::MAX,
            // While the node is behind, every transaction is unknown. Two points still let honest
            // senders become established.
            Self::Unknown => 2,
            Self::Rate(_) | Self::WouldRefuse(_) => 0,
        }
    }
}
