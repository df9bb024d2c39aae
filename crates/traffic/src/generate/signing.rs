//! Ed25519 signing for keys that protect nothing.
//!
//! Keys and nonces follow from the seed, so neither is secret, and both come
//! from table look-ups instead of a scalar multiplication. Encoding a point takes
//! a field inversion, which many points share by Montgomery's trick ("Speeding the
//! Pollard and Elliptic Curve Methods of Factorization", 1987). The signatures
//! are ordinary ones, each with its own R, and cost a verifier the usual work.

use std::iter::successors;

use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::{EdwardsPoint, Scalar};
use fastrand::Rng;
use sha2::{Digest, Sha512};

/// A scalar and the encoding of that multiple of the base point: a key or a nonce.
#[derive(Clone, Copy)]
pub(super) struct KeyPair {
    scalar: Scalar,
    pub(super) point: [u8; 32],
}

/// A different [`KeyPair`] for every 64-bit number.
pub(super) struct KeyPairs {
    /// A table for each byte of the number.
    tables: [Vec<(Scalar, EdwardsPoint)>; 8],
}

impl KeyPairs {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let tables = std::array::from_fn(|_| {
            let mut bytes = [0; 64];
            rng.fill(&mut bytes);
            let scalar = Scalar::from_bytes_mod_order_wide(&bytes);
            let point = EdwardsPoint::mul_base(&scalar);
            successors(Some((scalar, point)), |(s, p)| {
                Some((s + scalar, p + point))
            })
            .take(256)
            .collect()
        });
        Self { tables }
    }

    /// The pair for each of `numbers`: the sum of the entries for its eight bytes.
    pub(super) fn get(&self, numbers: impl Iterator<Item = u64>) -> Vec<KeyPair> {
        // `sums[i]` covers the bytes from `i` up. Numbers that follow each other differ
        // mostly in their lowest byte, so the other sums are kept.
        let mut sums = [(Scalar::ZERO, EdwardsPoint::default()); 9];
        let mut previous = None;
        let sum = |number: u64| {
            let changed = previous.replace(number).map_or(!0, |last| last ^ number);
            let changed_bytes = 8 - changed.leading_zeros() as usize / 8;
            for index in (0..changed_bytes).rev() {
                let entry = &self.tables[index][usize::from(number.to_le_bytes()[index])];
                let above = &sums[index + 1];
                sums[index] = (above.0 + entry.0, above.1 + entry.1);
            }
            sums[0]
        };
        let (scalars, points): (Vec<_>, Vec<_>) = numbers.map(sum).unzip();
        if points.is_empty() {
            return Vec::new();
        }
        let pair = |(scalar, point): (_, CompressedEdwardsY)| KeyPair {
            scalar,
            point: point.0,
        };
        let encoded = EdwardsPoint::compress_batch_alloc(&points);
        scalars.into_iter().zip(encoded).map(pair).collect()
    }
}

pub(super) fn sign(key: &KeyPair, nonce: &KeyPair, message: &[u8]) -> [u8; 64] {
    let hash = Sha512::new()
        .chain_update(nonce.point)
        .chain_update(key.point)
        .chain_update(message)
        .finalize();
    let challenge = Scalar::from_bytes_mod_order_wide(&hash.into());
    let mut signature = [0; 64];
    signature[..32].copy_from_slice(&nonce.point);
    signature[32..].copy_from_slice((challenge * key.scalar + nonce.scalar).as_bytes());
    signature
}
