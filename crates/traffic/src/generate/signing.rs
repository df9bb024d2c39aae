//! Ed25519 signing for keys that protect nothing.
//!
//! Keys and nonces follow from the seed, so neither is secret, and both come
//! from eight table look-ups instead of a scalar multiplication. The signatures
//! are ordinary ones, each with its own R, and cost a verifier the usual work.

use std::iter::successors;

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

    pub(super) fn get(&self, number: u64) -> KeyPair {
        let (mut scalar, mut point) = (Scalar::ZERO, EdwardsPoint::default());
        for (table, byte) in self.tables.iter().zip(number.to_le_bytes()) {
            let entry = &table[usize::from(byte)];
            scalar += &entry.0;
            point += &entry.1;
        }
        KeyPair {
            scalar,
            point: point.compress().to_bytes(),
        }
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
