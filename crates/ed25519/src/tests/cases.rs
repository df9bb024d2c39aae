//! Seeded signatures, valid and adversarial, and the reference verifiers for
//! them.

use std::fmt;
use std::prelude::rust_2024::*;
use std::vec;

use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use num_bigint::BigUint;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha512};

use crate::{Item, Rule};

#[derive(Clone)]
pub(crate) struct Case {
    pub key: [u8; 32],
    pub signature: [u8; 64],
    pub message: Vec<u8>,
}

impl Case {
    pub(crate) fn item(&self) -> Item<'_> {
        Item {
            public_key: &self.key,
            signature: &self.signature,
            message: &self.message,
        }
    }

    pub(crate) fn oracle(&self, rule: Rule) -> bool {
        match rule {
            Rule::Strict => ed25519_dalek::VerifyingKey::from_bytes(&self.key).is_ok_and(|key| {
                key.verify_strict(&self.message, &self.signature.into())
                    .is_ok()
            }),
            Rule::Simd0376 => solana_ed25519::ed_sigs::VerificationKey::try_from(self.key)
                .is_ok_and(|key| {
                    key.verify_simd0376(&self.signature.into(), &self.message)
                        .is_ok()
                }),
        }
    }

    /// The same signature on another message.
    pub(crate) fn forged(mut self) -> Self {
        self.message.push(0);
        self
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let parts = [&self.key[..], &self.signature, &self.message].map(hex::encode);
        write!(formatter, "{parts:?}")
    }
}

/// A key or a nonce: an encoding, and the secret that signing uses for it.
#[derive(Clone, Copy)]
pub(crate) struct Secret {
    pub scalar: Scalar,
    pub encoding: [u8; 32],
}

impl Secret {
    /// [scalar]B plus one of the eight points of small order; 0 adds nothing.
    pub(crate) fn new(scalar: Scalar, torsion: usize) -> Self {
        let point = EdwardsPoint::mul_base(&scalar) + EIGHT_TORSION[torsion];
        Self {
            scalar,
            encoding: point.compress().0,
        }
    }

    fn with_sign_flipped(mut self) -> Self {
        self.encoding[31] ^= 0x80;
        self
    }
}

pub(crate) fn order() -> BigUint {
    BigUint::from_bytes_le((-Scalar::ONE).as_bytes()) + 1u8
}

pub(crate) fn prime() -> BigUint {
    (BigUint::from(1u8) << 255) - 19u8
}

pub(crate) fn to_bytes(value: &BigUint) -> [u8; 32] {
    let mut bytes = value.to_bytes_le();
    bytes.resize(32, 0);
    bytes.try_into().unwrap()
}

pub(crate) struct Cases {
    pub random: ChaCha8Rng,
    /// Keys and nonces recur, as making them would take longer than verifying.
    prime_order: Vec<Secret>,
    mixed_order: Vec<Secret>,
    /// The small-order points and every y from p up, each with both signs.
    edge_encodings: Vec<[u8; 32]>,
}

impl Cases {
    pub(crate) fn new(seed: u64, pool: usize) -> Self {
        let small = EIGHT_TORSION.map(|point| point.compress().0);
        let high = (0..19u8).map(|excess| to_bytes(&(prime() + excess)));
        let edges = small.into_iter().cycle().take(24).chain(high);
        let mut cases = Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            prime_order: vec![],
            mixed_order: vec![],
            edge_encodings: edges.collect(),
        };
        for i in 0..pool {
            let (prime_order, mixed_order) = (cases.new_secret(0), cases.new_secret(1 + i % 7));
            cases.prime_order.push(prime_order);
            cases.mixed_order.push(mixed_order);
        }
        cases
    }

    pub(crate) fn scalar(&mut self) -> Scalar {
        Scalar::from_bytes_mod_order_wide(&std::array::from_fn(|_| self.random.random()))
    }

    pub(crate) fn new_secret(&mut self, torsion: usize) -> Secret {
        Secret::new(self.scalar(), torsion)
    }

    fn plain(&mut self) -> Secret {
        *self.prime_order.choose(&mut self.random).unwrap()
    }

    fn mixed(&mut self) -> Secret {
        *self.mixed_order.choose(&mut self.random).unwrap()
    }

    fn plain_or_mixed(&mut self) -> Secret {
        if self.random.random() {
            self.plain()
        } else {
            self.mixed()
        }
    }

    /// A small-order point has the secret 0, so its equation often holds.
    fn edge(&mut self) -> Secret {
        let encoding = *self.edge_encodings.choose(&mut self.random).unwrap();
        let secret = Secret {
            scalar: Scalar::ZERO,
            encoding,
        };
        if self.random.random() {
            secret.with_sign_flipped()
        } else {
            secret
        }
    }

    fn junk(&mut self) -> Secret {
        Secret {
            scalar: Scalar::ZERO,
            encoding: self.random.random(),
        }
    }

    pub(crate) fn sign(&mut self, key: &Secret, length: usize) -> Case {
        let nonce = self.plain();
        self.sign_with(key, &nonce, length)
    }

    fn sign_with(&mut self, key: &Secret, nonce: &Secret, length: usize) -> Case {
        let mut message = vec![0; length];
        self.random.fill(&mut message[..]);
        Self::sign_message(key, nonce, message)
    }

    pub(crate) fn sign_message(key: &Secret, nonce: &Secret, message: Vec<u8>) -> Case {
        let hash = Sha512::new()
            .chain_update(nonce.encoding)
            .chain_update(key.encoding);
        let k = Scalar::from_bytes_mod_order_wide(&hash.chain_update(&message).finalize().into());
        let s = nonce.scalar + k * key.scalar;
        let signature = [nonce.encoding, s.to_bytes()].concat().try_into().unwrap();
        Case {
            key: key.encoding,
            signature,
            message,
        }
    }

    pub(crate) fn valid(&mut self, length: usize) -> Case {
        let key = self.plain();
        self.sign(&key, length)
    }

    pub(crate) const KINDS: usize = 16;

    /// A case of one of `KINDS` kinds. Only the oracle knows its verdict.
    pub(crate) fn hard(&mut self, kind: usize) -> Case {
        let (key, nonce) = match kind {
            0 => (self.mixed(), self.plain()),
            1 => (self.plain(), self.mixed()),
            2 | 3 => (self.mixed(), self.mixed()),
            4 => (self.edge(), self.plain_or_mixed()),
            5 => (self.plain_or_mixed(), self.edge()),
            6 => (self.edge(), self.edge()),
            // The computed point has R's y, but the other x.
            7 => (self.plain(), self.plain().with_sign_flipped()),
            8 => (self.plain().with_sign_flipped(), self.plain()),
            9 => (self.junk(), self.plain()),
            10 => (self.plain(), self.junk()),
            _ => (self.plain(), self.plain()),
        };
        let length = match self.random.random_range(0..8) {
            0 => self.random.random_range(0..1300),
            1 | 2 => 128 * self.random.random_range(0..3) + self.random.random_range(45..67),
            _ => self.random.random_range(0..200),
        };
        let mut case = self.sign_with(&key, &nonce, length);
        match kind {
            11 => self.replace_s(&mut case),
            12 => {
                case.signature[self.random.random_range(0..64)] ^=
                    1 << self.random.random_range(0..8)
            }
            13 => case = case.forged(),
            _ => {}
        }
        case
    }

    /// The same S modulo L, or an S at some boundary.
    fn replace_s(&mut self, case: &mut Case) {
        let one = BigUint::from(1u8);
        let boundaries = [
            BigUint::from(2u8),
            order(),
            &one << 252,
            &one << 253,
            (&one << 256) - 3u8,
        ];
        let s = if self.random.random() {
            BigUint::from_bytes_le(&case.signature[32..])
                + order() * self.random.random_range(1..15u8)
        } else {
            boundaries.choose(&mut self.random).unwrap() + self.random.random_range(0..5u8) - 2u8
        };
        case.signature[32..].copy_from_slice(&to_bytes(&s));
    }

    pub(crate) fn any(&mut self) -> Case {
        let kind = self.random.random_range(0..Self::KINDS);
        self.hard(kind)
    }
}
