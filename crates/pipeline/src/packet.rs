//! What travels with a packet's bytes from its arrival to its verdict.

use sigverify_base::{Nanos, Source};
use sigverify_chain::Reason;
use sigverify_transaction::{Layout, Malformed};

use crate::activity::Trace;
use crate::repeats::{Fingerprint, Scope};

/// The metadata that travels with a packet's bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Meta {
    /// A malformed packet gets this far only with `forward_invalid`.
    pub layout: Result<Layout, Malformed>,
    /// Whether it goes on whatever its verdict.
    pub forward_invalid: bool,
    pub chain: ChainVerdict,
    pub listener: u8,
    pub source: Source,
    pub fingerprint: Fingerprint,
    /// Its listener's destinations when it arrived.
    pub scope: Scope,
    pub arrived: Nanos,
    pub queued: Nanos,
    pub trace: Trace,
}

impl Meta {
    /// When its wait for a worker began. Time spent as doubtful has a limit of its own.
    pub(crate) fn waiting_since(&self) -> Nanos {
        match self.chain {
            ChainVerdict::Unchecked => self.arrived,
            _ => self.queued,
        }
    }

    #[inline]
    pub(crate) fn signature_count(&self) -> usize {
        self.layout.map_or(0, Layout::signature_count)
    }

    /// What the intake looks up and records in the repeat table.
    #[inline]
    pub(crate) fn repeat_key(&self) -> Fingerprint {
        self.fingerprint.within(self.scope)
    }
}

/// What the intake found, for a packet that goes on to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChainVerdict {
    Unchecked,
    Good,
    /// Good, and if it verifies, its sender gets most of its token back.
    Paying,
    Doubtful(Reason),
    WouldRefuse(Reason),
}

impl ChainVerdict {
    /// Signing is free, so only a transaction that can pay earns its source any standing.
    pub(crate) fn earns_standing(self) -> bool {
        match self {
            Self::Doubtful(reason) | Self::WouldRefuse(reason) => reason == Reason::NoLeaderSlot,
            Self::Unchecked | Self::Good | Self::Paying => true,
        }
    }
}
