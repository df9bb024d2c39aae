//! A seeded hash of public keys.

use crate::precheck::words;

/// Multiply-shift hashing of a vector (Dietzfelbinger, 1996; see Thorup, "High
/// Speed Hashing for Integers and Strings"). It is pairwise independent, so a
/// sender who lacks the seed cannot choose keys that collide.
#[derive(Clone, Copy)]
pub(crate) struct KeyHasher([u128; 5]);

impl KeyHasher {
    pub(crate) fn new(seed: [u8; 32]) -> Self {
        let (seed, mut state) = (words(&seed), 0u64);
        let mut seed_words = seed.iter().cycle();
        let mut next = || {
            // Expand the seed with SplitMix64, mixing in one word of it at each step.
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15) ^ seed_words.next().unwrap_or(&0);
            state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            u128::from(state ^ state >> 31)
        };
        Self(core::array::from_fn(|_| next() << 64 | next()))
    }

    #[inline]
    pub(crate) fn hash(&self, key: &[u8; 32]) -> u64 {
        let [offset, factors @ ..] = self.0;
        let terms = factors
            .iter()
            .zip(words(key))
            .map(|(factor, word)| factor.wrapping_mul(word.into()));
        (terms.fold(offset, u128::wrapping_add) >> 64) as u64
    }
}

/// Maps the high half of a hash to `0..count` without a division.
#[inline]
pub(crate) fn place(hash: u64, count: usize) -> usize {
    (((hash >> 32) * count as u64) >> 32) as usize
}
