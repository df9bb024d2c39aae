//! Seeded synthetic traffic.

mod message;
mod plan;
mod profile;
mod signing;

use std::num::NonZero;
use std::ops::Range;
use std::sync::OnceLock;
use std::thread;

use fastrand::Rng;
use sigverify_transaction::{MAX_LEGACY_SIZE, Version};

use message::least_size;
use plan::Plan;
pub use profile::{Profile, Signers, Sizes};
use signing::{KeyPair, KeyPairs};

/// Every fifth percentile of the sizes of the transactions other than votes in
/// mainnet block 361,774,429.
const MAINNET_SIZES: [usize; 21] = [
    215, 354, 363, 363, 407, 424, 450, 484, 587, 632, 694, 746, 777, 813, 872, 906, 960, 1018,
    1060, 1109, 1229,
];
/// The keys of a pool's busiest signers are derived once.
const CACHED_KEYS: usize = 1 << 16;

/// Encoding a point takes a field inversion, which this many packets share. Their points still
/// fit the L2 cache.
const GROUP: usize = 256;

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
    pub fn new(profile: &Profile) -> anyhow::Result<Self> {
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

    /// The packet at `index`. [`Self::iter`] and [`Self::batch`] take far less time for each.
    pub fn packet(&self, index: u64) -> Generated {
        self.group([index].into_iter()).remove(0)
    }

    /// All packets, from the first.
    pub fn iter(&self) -> impl Iterator<Item = Generated> + '_ {
        self.packets(0..u64::MAX)
    }

    /// The packets at `indexes`, made on all cores.
    pub fn batch(&self, indexes: Range<u64>) -> Vec<Generated> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let end = indexes.end;
        let share = indexes.size_hint().0.div_ceil(threads).max(64);
        let make = |start: u64| {
            let end = end.min(start.saturating_add(share as u64));
            self.packets(start..end).collect::<Vec<_>>()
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

    fn packets(&self, indexes: Range<u64>) -> impl Iterator<Item = Generated> + '_ {
        let end = indexes.end;
        indexes
            .step_by(GROUP)
            .flat_map(move |start| self.group((start..end).take(GROUP)))
    }

    /// Plans the packets, derives all their keys and nonces at once, and then signs them.
    fn group(&self, indexes: impl Iterator<Item = u64>) -> Vec<Generated> {
        let mut key_numbers = Vec::new();
        let plans: Vec<_> = indexes
            .map(|index| self.plan(index, &mut key_numbers))
            .collect();
        let keys = self.keys(&key_numbers);
        let nonces = self.nonces.get(plans.iter().flat_map(Plan::numbers));
        let mut used = 0;
        let build = |plan: Plan| {
            let slots = used..used + plan.signatures;
            used = slots.end;
            plan.build(&keys[slots.clone()], &nonces[slots])
        };
        plans.into_iter().map(build).collect()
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

    /// Plans the packet at `index`, and appends the number of each signer's key to `key_numbers`.
    fn plan(&self, mut index: u64, key_numbers: &mut Vec<u64>) -> Plan {
        let (fate, mut rng) = self.fate(index);
        if fate == Fate::Repeat {
            index = self.original(&mut rng, index);
            (_, rng) = self.fate(index);
        }
        let size = self.size(&mut rng);
        let signatures = self.signature_count(&mut rng, size);
        let size = size.max(least_size(signatures));
        let version = self.version(&mut rng, size);
        let mut plan = Plan {
            fate,
            index,
            rng,
            size,
            version,
            signatures,
        };
        match self.profile.signers {
            Signers::Pool { .. } => self.draw_from_pool(&mut plan.rng, signatures, key_numbers),
            Signers::AlwaysNew => key_numbers.extend(plan.numbers()),
        }
        plan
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

    /// Appends `count` different ranks to `ranks`.
    fn draw_from_pool(&self, rng: &mut Rng, count: usize, ranks: &mut Vec<u64>) {
        let (weights, start) = (&self.pool_weights, ranks.len());
        for _ in 0..count {
            let draw = rng.f64() * weights[weights.len() - 1];
            let mut rank = weights.partition_point(|&total| total < draw) as u64;
            while ranks[start..].contains(&rank) {
                rank = (rank + 1) % weights.len() as u64;
            }
            ranks.push(rank);
        }
    }

    /// The keys with these numbers. Those that are not cached are derived together.
    fn keys(&self, numbers: &[u64]) -> Vec<KeyPair> {
        let slot = |number: u64| self.pool_keys.get(usize::try_from(number).ok()?);
        let with_cached = |&number: &u64| (number, slot(number).and_then(OnceLock::get));
        let cached: Vec<_> = numbers.iter().map(with_cached).collect();
        let missing = cached.iter().filter(|(_, key)| key.is_none());
        let mut derived = self
            .keys
            .get(missing.map(|&(number, _)| number))
            .into_iter();
        let key = |(number, cached): (u64, Option<&KeyPair>)| {
            let key = cached.copied().or_else(|| derived.next())?;
            Some(slot(number).map_or(key, |slot| *slot.get_or_init(|| key)))
        };
        cached.into_iter().filter_map(key).collect()
    }
}

/// Draws through `u32`, so that a seed means the same whatever the width of `usize`.
fn between(rng: &mut Rng, least: usize, most: usize) -> usize {
    rng.u32(least as u32..=most as u32) as usize
}

fn below(rng: &mut Rng, limit: usize) -> usize {
    between(rng, 0, limit - 1)
}
