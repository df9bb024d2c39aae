//! What a packet carries along so that its outcome can be recorded.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sigverify_base::{SourceAddress, labelled};

use crate::counters::SenderClass;

/// The stage that a thread's tables belong to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Intake,
    Worker,
    /// The owner of some destinations.
    Owner,
}

labelled! {
    /// What is known of a packet's validity, in order from the most to the least credible.
    Verdict {
        /// All its signatures are good.
        Valid = "ok",
        /// It was dropped before its signatures were checked.
        Unverified = "unverified",
        /// At least one signature failed.
        BadSignature = "bad_signature",
        /// It is not a transaction.
        Malformed = "malformed",
    }
}

#[derive(Clone, Copy, Debug)]
// Without padding, the metadata of a packet is small enough to be copied inline.
#[repr(Rust, packed(4))]
pub(crate) struct Trace {
    /// The sender's key in the [`SenderTable`](super::senders::SenderTable).
    pub(super) sender: u64,
    /// A keyed hash of the first signature, or zero if it is not to be recorded.
    pub(super) signature: u64,
    pub(super) address: PackedAddress,
    pub(super) listener: u8,
    pub(super) class: SenderClass,
    pub verdict: Verdict,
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
        SourceAddress::new(if self.0 >= Self::V4 {
            Ipv4Addr::from_bits(self.0 as u32).into()
        } else {
            Ipv6Addr::from_bits(u128::from(self.0) << 64).into()
        })
    }
}
