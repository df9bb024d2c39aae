//! What a packet carries along so that its outcome can be recorded.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sigverify_base::SourceAddress;

use crate::counters::Outcome;

/// The stage that a thread's tables belong to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Intake,
    Worker,
    /// The owner of some destinations.
    Owner,
}

/// Whether a sender has an [`Identity`](crate::Identity).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SenderClass {
    /// It has proven a key that has stake.
    Staked,
    /// Any other sender.
    #[default]
    Unstaked,
}

impl SenderClass {
    /// Every class.
    pub const ALL: &[Self] = &[Self::Staked, Self::Unstaked];

    pub(crate) fn new(is_staked: bool) -> Self {
        if is_staked {
            Self::Staked
        } else {
            Self::Unstaked
        }
    }

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Staked => "staked",
            Self::Unstaked => "unstaked",
        }
    }
}

/// What is known of a packet's validity, in order from the most to the least credible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// All its signatures are good.
    Valid,
    /// It was dropped before its signatures were checked.
    #[default]
    Unverified,
    /// At least one signature failed.
    BadSignature,
    /// It is not a transaction.
    Malformed,
}

impl Verdict {
    pub(super) const ALL: [Self; 4] = [
        Self::Valid,
        Self::Unverified,
        Self::BadSignature,
        Self::Malformed,
    ];

    /// Its name in reports.
    pub fn label(self) -> &'static str {
        match self {
            Self::Valid => "ok",
            Self::Unverified => "unverified",
            Self::BadSignature => Outcome::BadSignature.label(),
            Self::Malformed => Outcome::Malformed.label(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trace {
    /// The sender's key in the [`SenderTable`](super::senders::SenderTable).
    pub(super) sender: u64,
    /// A keyed hash of the first signature, or zero if it is not to be recorded.
    pub(super) signature: u64,
    pub(super) address: PackedAddress,
    pub(super) listener: u8,
    pub(super) class: SenderClass,
    pub(super) verdict: Verdict,
}

impl Trace {
    #[inline]
    pub(crate) fn with_verdict(self, verdict: Verdict) -> Self {
        Self { verdict, ..self }
    }
}

/// A [`SourceAddress`] in one word, so that it is written atomically.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PackedAddress(pub u64);

impl PackedAddress {
    /// IPv4 addresses take the place of `ffff:ffff::/32`, which is multicast and so never a source.
    const V4: u64 = 0xffff_ffff << 32;

    #[inline]
    pub(crate) fn new(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V4(address) => Self::V4 | u64::from(address.to_bits()),
            IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
        })
    }

    pub(crate) fn unpack(self) -> SourceAddress {
        SourceAddress::new(match self.0 >= Self::V4 {
            true => Ipv4Addr::from_bits(self.0 as u32).into(),
            false => Ipv6Addr::from_bits(u128::from(self.0) << 64).into(),
        })
    }
}
