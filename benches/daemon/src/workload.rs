//! The traffic.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::ensure;
use sigverify_traffic::{Fate, Generator, Profile, Signers, Sizes};

const HOT: Signers = Signers::Pool {
    count: 256,
    skew: 0.0,
};

fn profile(seed: u64, signers: Signers, sizes: RangeInclusive<usize>, each: usize) -> Profile {
    Profile {
        seed,
        signers,
        sizes: Sizes::Uniform(sizes),
        signatures: Some(each..=each),
        ..Profile::default()
    }
}

pub fn small_hot() -> Profile {
    profile(1, HOT, 215..=215, 1)
}

pub fn mixed_hot() -> Profile {
    profile(2, HOT, 300..=1200, 1)
}

pub fn small_new() -> Profile {
    profile(3, Signers::AlwaysNew, 215..=215, 1)
}

pub fn largest_new() -> Profile {
    profile(4, Signers::AlwaysNew, 4096..=4096, 12)
}

/// `base` with more signers, each of whom adds a key and a signature to its 215 bytes.
pub fn cosigned(base: Profile, signatures: usize) -> Profile {
    let size = 215 + (32 + 64) * (signatures - 1);
    profile(base.seed, base.signers, size..=size, signatures)
}

pub fn signatures_each(profile: &Profile) -> usize {
    profile.signatures.as_ref().map_or(1, |each| *each.end())
}

/// Packets made ahead of time, with the means to recognise the valid ones.
pub struct Workload {
    pub packets: Vec<Vec<u8>>,
    pub signatures_each: usize,
    valid: HashMap<u64, usize>,
}

impl Workload {
    pub fn generate(profile: &Profile, count: usize) -> anyhow::Result<Self> {
        let packets = Generator::new(profile)?.batch(0..count as u64).into_iter();
        let packets = packets.map(|packet| (packet.bytes, packet.fate == Fate::Valid));
        Self::new(packets, signatures_each(profile))
    }

    /// From valid transactions with one signature each.
    pub fn of_valid(packets: Vec<Vec<u8>>) -> anyhow::Result<Self> {
        Self::new(packets.into_iter().map(|bytes| (bytes, true)), 1)
    }

    fn new(
        all: impl Iterator<Item = (Vec<u8>, bool)>,
        signatures_each: usize,
    ) -> anyhow::Result<Self> {
        let (mut packets, mut valid) = (Vec::new(), HashMap::new());
        for (bytes, is_valid) in all {
            if is_valid {
                let earlier = valid.insert(tag(&bytes), packets.len());
                ensure!(earlier.is_none(), "two generated packets look alike");
            }
            packets.push(bytes);
        }
        Ok(Self {
            packets,
            signatures_each,
            valid,
        })
    }

    /// The position of the valid packet that has exactly these bytes.
    pub fn position(&self, bytes: &[u8]) -> Option<usize> {
        let position = *self.valid.get(&tag(bytes))?;
        (self.packets[position] == bytes).then_some(position)
    }
}

/// Eight bytes of a signature, which are at the start or, in v1, at the end.
fn tag(bytes: &[u8]) -> u64 {
    let word = |chunk: Option<&[u8; 8]>| chunk.map_or(0, |chunk| u64::from_le_bytes(*chunk));
    word(bytes.get(1..).and_then(<[u8]>::first_chunk)) ^ word(bytes.last_chunk())
}
