//! Seeded synthetic traffic.

mod message;
mod profile;
mod signing;

use std::num::NonZero;
use std::ops::Range;
use std::sync::OnceLock;
use std::thread;

use fastrand::Rng;
use sigverify_transaction::{MAX_LEGACY_SIZE, MAX_SIGNATURES, MAX_SIZE, Transaction, Version};

use crate::UNFRAGMENTED_SIZE;
use message::{append_random, least_size};
pub use profile::{Profile, ProfileError, Signers, Sizes};
use signing::{KeyPair, KeyPairs};

/// Every fifth percentile of the sizes of the transactions other than votes in
/// mainnet block 361,774,429.
const MAINNET_SIZES: [usize; 21] = [
    215, 354, 363, 363, 407, 424, 450, 484, 587, 632, 694, 746, 777, 813, 872, 906, 960, 1018,
    1060, 1109, 1229,
];
/// The keys of a pool's busiest signers are derived once.
const CACHED_KEYS: usize = 1 << 16;

/// What a filter should do with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// Forward it.
    Valid,
    /// Drop it: it is well formed, but a signature is bad under every rule.
    Forged,
    /// Drop it: it is not a transaction.
    Malformed,
    /// Drop it as a copy of an earlier valid packet, usually one of the last 64.
    Repeat,
}

impl Fate {
    /// Every fate; `fate as usize` is its index here.
    pub const ALL: [Self; 4] = [Self::Valid, Self::Forged, Self::Malformed, Self::Repeat];

    /// A name in lower case.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Valid => "valid",
            Self::Forged => "forged",
            Self::Malformed => "malformed",
            Self::Repeat => "repeated",
        }
    }
}

/// A synthetic packet. Only a [`Fate::Repeat`] equals an earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generated {
    /// From 1 to 4,096 bytes.
    pub bytes: Vec<u8>,
    /// What should become of it.
    pub fate: Fate,
}

/// An endless sequence of packets, any of which can be made on its own.
///
/// Anyone can derive its private keys. Never send them funds.
pub struct Generator {
    profile: Profile,
    salt: u64,
    keys: KeyPairs,
    nonces: KeyPairs,
    pool_keys: Vec<OnceLock<KeyPair>>,
    /// For each rank in the pool, the total weight up to and including it.
    pool_weights: Vec<f64>,
}

impl Generator {
    /// Fails if the profile contradicts itself or the transaction formats.
    pub fn new(profile: &Profile) -> Result<Self, ProfileError> {
        profile.check()?;
        let (count, skew) = match profile.signers {
            Signers::Pool { count, skew } => (count, skew),
            Signers::AlwaysNew => (0, 0.0),
        };
        let pool_weights = (1..=count).scan(0.0, |total, rank| {
            *total += (rank as f64).powf(-skew);
            Some(*total)
        });
        let mut rng = Rng::with_seed(profile.seed).fork();
        Ok(Self {
            profile: profile.clone(),
            salt: rng.u64(..),
            keys: KeyPairs::new(&mut rng),
            nonces: KeyPairs::new(&mut rng),
            pool_keys: vec![OnceLock::new(); count.min(CACHED_KEYS)],
            pool_weights: pool_weights.collect(),
        })
    }

    /// The packet at `index`.
    pub fn packet(&self, index: u64) -> Generated {
        let (fate, mut rng) = self.fate(index);
        let bytes = match fate {
            Fate::Valid | Fate::Forged => self.transaction(&mut rng, index, fate),
            Fate::Malformed => corrupt(self.transaction(&mut rng, index, fate), &mut rng),
            Fate::Repeat => self.packet(self.original(&mut rng, index)).bytes,
        };
        Generated { bytes, fate }
    }

    /// All packets, from the first.
    pub fn iter(&self) -> impl Iterator<Item = Generated> + '_ {
        (0..).map(|index| self.packet(index))
    }

    /// The packets at `indexes`, made on all cores.
    pub fn batch(&self, indexes: Range<u64>) -> Vec<Generated> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let end = indexes.end;
        let share = indexes.size_hint().0.div_ceil(threads).max(64);
        let make = |start: u64| -> Vec<_> {
            let indexes = (start..end).take(share);
            indexes.map(|index| self.packet(index)).collect()
        };
        thread::scope(|scope| {
            let parts: Vec<_> = indexes
                .step_by(share)
                .map(|start| scope.spawn(move || make(start)))
                .collect();
            parts
                .into_iter()
                .flat_map(|part| part.join().expect("a generator thread panicked"))
                .collect()
        })
    }

    /// A packet's fate, and the random generator that decides the rest of it.
    fn fate(&self, index: u64) -> (Fate, Rng) {
        let mut rng = Rng::with_seed(self.salt ^ index).fork();
        let profile = &self.profile;
        let draw = rng.f64();
        let fate = if index == 0 && profile.repeated > 0.0 {
            // The first packet is valid, so that a repeat always has an original.
            Fate::Valid
        } else if draw < profile.forged {
            Fate::Forged
        } else if draw < profile.forged + profile.malformed {
            Fate::Malformed
        } else if draw < profile.forged + profile.malformed + profile.repeated {
            Fate::Repeat
        } else {
            Fate::Valid
        };
        (fate, rng)
    }

    /// A valid packet shortly before `index`, or else the first.
    fn original(&self, rng: &mut Rng, index: u64) -> u64 {
        (0..index.saturating_sub(rng.u64(..32)))
            .rev()
            .take(1024)
            .find(|&earlier| self.fate(earlier).0 == Fate::Valid)
            .unwrap_or(0)
    }

    fn transaction(&self, rng: &mut Rng, index: u64, fate: Fate) -> Vec<u8> {
        let size = self.size(rng);
        let count = self.signature_count(rng, size);
        let size = size.max(least_size(count));
        let version = self.version(rng, size);

        let first_signature = index.wrapping_mul(MAX_SIGNATURES as u64);
        let numbers = (0..count as u64).map(|slot| first_signature.wrapping_add(slot));
        let keys: Vec<_> = match self.profile.signers {
            Signers::Pool { .. } => self.draw_from_pool(rng, count),
            Signers::AlwaysNew => numbers.clone().map(|n| self.keys.get(n)).collect(),
        };
        let signers: Vec<_> = keys.iter().map(|key| key.point).collect();
        let message = message::build(rng, version, &signers, size, index);

        // A forgery is a real signature of other bytes, so it fails only at the last step.
        let forged_slot = (fate == Fate::Forged).then(|| below(rng, count));
        let signatures: Vec<_> = (keys.iter().zip(numbers).enumerate())
            .map(|(slot, (key, number))| {
                let skipped = usize::from(forged_slot == Some(slot));
                signing::sign(key, &self.nonces.get(number), &message[skipped..])
            })
            .collect();
        message::assemble(version, &signatures, &message)
    }

    fn size(&self, rng: &mut Rng) -> usize {
        match &self.profile.sizes {
            Sizes::Uniform(sizes) => between(rng, *sizes.start(), *sizes.end()),
            Sizes::Mainnet => {
                let step = below(rng, MAINNET_SIZES.len() - 1);
                between(rng, MAINNET_SIZES[step], MAINNET_SIZES[step + 1])
            }
        }
    }

    fn signature_count(&self, rng: &mut Rng, size: usize) -> usize {
        let two_fit = size >= least_size(2) && self.pool_weights.len() != 1;
        match &self.profile.signatures {
            Some(counts) => between(rng, *counts.start(), *counts.end()),
            None if two_fit && below(rng, 100) < 3 => 2,
            None => 1,
        }
    }

    fn version(&self, rng: &mut Rng, size: usize) -> Version {
        match &self.profile.versions[..] {
            _ if size > MAX_LEGACY_SIZE => Version::V1,
            [] => match below(rng, 100) {
                0..85 => Version::V0,
                85..99 => Version::Legacy,
                _ => Version::V1,
            },
            versions => versions[below(rng, versions.len())],
        }
    }

    /// `count` different keys.
    fn draw_from_pool(&self, rng: &mut Rng, count: usize) -> Vec<KeyPair> {
        let weights = &self.pool_weights;
        let mut ranks = Vec::with_capacity(count);
        for _ in 0..count {
            let draw = rng.f64() * weights[weights.len() - 1];
            let mut rank = weights.partition_point(|&total| total < draw);
            while ranks.contains(&rank) {
                rank = (rank + 1) % weights.len();
            }
            ranks.push(rank);
        }
        let key = |rank: usize| {
            let derive = || self.keys.get(rank as u64);
            let cached = self.pool_keys.get(rank);
            cached.map_or_else(derive, |key| *key.get_or_init(derive))
        };
        ranks.into_iter().map(key).collect()
    }
}

/// Breaks a transaction in one of the ways that packets arrive broken. What is
/// left is still unlike any other packet.
fn corrupt(mut bytes: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    let size = bytes.len();
    match below(rng, 4) {
        0 if size <= MAX_LEGACY_SIZE => {
            let oversized = between(rng, MAX_LEGACY_SIZE + 1, UNFRAGMENTED_SIZE);
            append_random(&mut bytes, rng, oversized - size);
        }
        1 if size < MAX_SIZE => bytes.push(0),
        2 => {
            while Transaction::parse(&bytes).is_ok() {
                rng.fill(&mut bytes);
            }
        }
        _ => bytes.truncate(between(rng, 32, size - 1)),
    }
    bytes
}

/// Draws through `u32`, so that a seed means the same whatever the width of `usize`.
fn between(rng: &mut Rng, least: usize, most: usize) -> usize {
    rng.u32(least as u32..=most as u32) as usize
}

fn below(rng: &mut Rng, limit: usize) -> usize {
    between(rng, 0, limit - 1)
}
