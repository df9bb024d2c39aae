//! What a verifier is made with.

use core::fmt;

use crate::Backend;

/// Which signatures count as valid.
///
/// Under both rules S is below the group order L, R's encoding is canonical,
/// and R and the key A are points of the curve that don't have small order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// `[S]B - [k]A = R`. Solana's validators apply this rule, which is that of
    /// ed25519-dalek's `verify_strict`.
    #[default]
    Strict,
    /// `[8]([S]B - [k]A - R)` is the identity, and A's encoding is canonical
    /// too. SIMD-0376 proposes this rule.
    Simd0376,
}

impl Rule {
    /// `"strict"` or `"simd0376"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Strict => "strict",
            Self::Simd0376 => "simd0376",
        }
    }
}

/// A verifier's settings. The default is the strict rule, the best backend for
/// this CPU, and room for 4,096 hot keys.
#[derive(Clone, Copy)]
#[must_use]
pub struct Config {
    pub(crate) rule: Rule,
    pub(crate) backend: Backend,
    pub(crate) hot_key_memory: usize,
    seed: Option<[u8; 32]>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rule: Rule::Strict,
            backend: Backend::best(),
            hot_key_memory: Self::DEFAULT_HOT_KEY_MEMORY,
            seed: None,
        }
    }
}

impl Config {
    /// The default limit of the hot-key cache, in bytes.
    pub const DEFAULT_HOT_KEY_MEMORY: usize = 66 << 20;

    /// Sets the rule.
    pub const fn with_rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    /// Sets the backend.
    pub const fn with_backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Limits the hot-key cache to `bytes`, at about 16.4 KiB a key; 0 turns it
    /// off, and more than a million keys' worth goes unused. The memory is
    /// reserved at once and touched as keys arrive. In a cache for 256 keys or more,
    /// the busiest take three times their share, until other signers need it. A
    /// verifier needs about 2 MiB besides, or 4 MiB with such a cache.
    pub const fn with_hot_key_memory(self, bytes: usize) -> Self {
        Self {
            hot_key_memory: bytes,
            ..self
        }
    }

    /// Sets the secret that keeps senders from choosing keys that collide in
    /// the cache. With the `std` feature each verifier draws its own. Without
    /// it the default is fixed, so pass random bytes. No verdict depends on it.
    pub const fn with_seed(self, seed: [u8; 32]) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    pub(crate) fn seed(&self) -> [u8; 32] {
        self.seed.unwrap_or_else(default_seed)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Config")
            .field("rule", &self.rule)
            .field("backend", &self.backend.name())
            .field("hot_key_memory", &self.hot_key_memory)
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "std")]
fn default_seed() -> [u8; 32] {
    use std::hash::{BuildHasher, RandomState};

    let (random, mut seed) = (RandomState::new(), [0; 32]);
    for (i, word) in seed.as_chunks_mut().0.iter_mut().enumerate() {
        *word = random.hash_one(i).to_le_bytes();
    }
    seed
}

#[cfg(not(feature = "std"))]
fn default_seed() -> [u8; 32] {
    [0; 32]
}
