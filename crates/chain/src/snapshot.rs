//! What a feed has last seen of the chain's tip.

use foldhash::HashMap;
use sigverify_base::labelled;

use crate::Nanos;

labelled! {
    /// A rule that needs a feed.
    Rule {
        /// The blockhash is recent.
        Blockhash = "blockhash",
        /// The nonce account holds the transaction's value.
        NonceValue = "nonce_value",
        /// No transaction with the same nonce has as high a priority.
        NonceVariant = "nonce_variant",
        /// The payer can pay.
        Payer = "payer",
        /// A leader slot is near.
        Leader = "leader",
    }
}

/// The state behind the rules, other than accounts.
#[non_exhaustive]
pub struct Snapshot {
    /// The rules turn off at this time, so a feed that hangs cannot leave them on.
    pub valid_until: Nanos,
    /// `None` if the node serves no account data, and so no nonce values either.
    pub blockhashes: Option<Blockhashes>,
    /// The lamports that a payer must keep, unless it spends them all.
    pub rent_minimum: u64,
    /// `None` if there is no leader schedule to follow.
    pub is_leader_slot_near: Option<bool>,
    /// The node has all that the cluster had at this time. `None` if it cannot show how far
    /// behind it is.
    pub caught_up: Option<Nanos>,
    /// How long a slot takes, as measured.
    pub slot_time: Nanos,
    /// Whether the node is known to serve no blockhashes. Unlike the other fields, this still holds
    /// while the rules are off.
    pub is_minimal: bool,
}

impl Default for Snapshot {
    /// The default snapshot turns every rule off.
    fn default() -> Self {
        Self {
            valid_until: 0,
            blockhashes: None,
            rent_minimum: 0,
            is_leader_slot_near: None,
            caught_up: None,
            slot_time: 400_000_000,
            is_minimal: false,
        }
    }
}

impl Snapshot {
    #[inline]
    pub(crate) fn is_on(&self, rule: Rule, now: Nanos) -> bool {
        now < self.valid_until
            && match rule {
                Rule::Blockhash | Rule::NonceValue => self.blockhashes.is_some(),
                Rule::NonceVariant | Rule::Payer => true,
                Rule::Leader => self.is_leader_slot_near.is_some(),
            }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Age {
    Recent,
    Expired,
}

/// The blockhashes whose age is known.
pub struct Blockhashes(HashMap<[u8; 32], Age>);

impl Blockhashes {
    /// The most expired blockhashes that are kept: about 45 minutes of blocks.
    pub const MAX_EXPIRED: usize = 7000;

    /// The expired and the recent blockhashes together fit in seven eighths of 8,192 buckets, which
    /// is as full as the map gets before it grows.
    pub(crate) const MEMORY: usize = 8192 * (size_of::<([u8; 32], Age)>() + 1);

    /// `expired` must be newest first, and hold only hashes that no fork can use again.
    /// A hash that is in both is recent.
    pub fn new<'a>(
        recent: impl IntoIterator<Item = &'a [u8; 32]>,
        expired: impl IntoIterator<Item = &'a [u8; 32]>,
    ) -> Self {
        let expired = expired.into_iter().take(Self::MAX_EXPIRED);
        let recent = recent.into_iter().map(|&hash| (hash, Age::Recent));
        Self(
            expired
                .map(|&hash| (hash, Age::Expired))
                .chain(recent)
                .collect(),
        )
    }

    #[inline]
    pub(crate) fn age(&self, hash: &[u8; 32]) -> Option<Age> {
        self.0.get(hash).copied()
    }
}
