//! What the generated traffic should look like.

use std::ops::RangeInclusive;

use anyhow::ensure;
use sigverify_transaction::{MAX_LEGACY_SIZE, MAX_SIGNATURES, MAX_SIZE, Version};

use super::message::least_size;

const MAX_POOL: usize = 10_000_000;

/// A description of synthetic traffic. The default is all valid, and follows
/// the transactions other than votes in mainnet block 361,774,429.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// The same seed and profile give the same packets.
    pub seed: u64,
    /// Who signs.
    pub signers: Signers,
    /// How long the transactions are.
    pub sizes: Sizes,
    /// Signatures on a transaction, drawn evenly. With `None`, 3% of the
    /// transactions that have room for two get two, and the rest get one.
    pub signatures: Option<RangeInclusive<usize>>,
    /// Formats, drawn evenly. Empty means 85% v0, 14% legacy and 1% v1.
    /// A transaction of more than 1,232 bytes is always v1.
    pub versions: Vec<Version>,
    /// The share of packets with a bad signature, from 0 to 1.
    pub forged: f64,
    /// The share of packets that are not transactions.
    pub malformed: f64,
    /// The share of packets that copy an earlier valid one.
    pub repeated: f64,
}

/// Who signs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signers {
    /// A fixed set of keys.
    Pool {
        /// How many keys.
        count: usize,
        /// The key of rank `r` signs in proportion to `r.powf(-skew)`, so 0 is even.
        skew: f64,
    },
    /// No key signs twice.
    AlwaysNew,
}

impl Signers {
    /// The skew at which, as in the mainnet block, the top 10 of 198 signers
    /// make 48% of the signatures and the top 100 make 87%.
    pub const MAINNET_SKEW: f64 = 0.97;
}

/// How long the transactions are, in bytes. One that is too short for its
/// signatures is lengthened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sizes {
    /// From 215 to 1,229, with a median of 694.
    Mainnet,
    /// Drawn evenly.
    Uniform(RangeInclusive<usize>),
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            seed: 0,
            signers: Signers::Pool {
                count: 198,
                skew: Signers::MAINNET_SKEW,
            },
            sizes: Sizes::Mainnet,
            signatures: None,
            versions: Vec::new(),
            forged: 0.0,
            malformed: 0.0,
            repeated: 0.0,
        }
    }
}

impl Profile {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let shares = [self.forged, self.malformed, self.repeated];
        ensure!(
            shares.iter().all(|&share| share >= 0.0) && shares.iter().sum::<f64>() <= 1.0 + 1e-9,
            "the forged, malformed and repeated shares must add up to between 0 and 100%"
        );

        let (fewest, most) = self.signatures.clone().unwrap_or(1..=1).into_inner();
        ensure!(
            1 <= fewest && fewest <= most && most <= MAX_SIGNATURES,
            "a transaction has from 1 to {MAX_SIGNATURES} signatures"
        );

        if let Signers::Pool { count, skew } = self.signers {
            ensure!(
                (1..=MAX_POOL).contains(&count),
                "the number of signers must be from 1 to {MAX_POOL}"
            );
            ensure!(
                count >= most,
                "{most} signatures on a transaction need at least {most} signers, not {count}"
            );
            ensure!(
                skew >= 0.0 && skew.is_finite(),
                "the skew must be 0 or more"
            );
        }

        if let Sizes::Uniform(sizes) = &self.sizes {
            let (shortest, longest) = sizes.clone().into_inner();
            ensure!(
                least_size(1) <= shortest && shortest <= longest && longest <= MAX_SIZE,
                "sizes must be from {} to {MAX_SIZE} bytes",
                least_size(1)
            );
            ensure!(
                longest >= least_size(most),
                "{most} signatures need a size of at least {} bytes, not {longest}",
                least_size(most)
            );
            let has_v1 = self.versions.is_empty() || self.versions.contains(&Version::V1);
            ensure!(
                has_v1 || longest <= MAX_LEGACY_SIZE,
                "only v1 transactions can be longer than {MAX_LEGACY_SIZE} bytes; \
                 add that version or lower the size"
            );
        }
        Ok(())
    }
}
