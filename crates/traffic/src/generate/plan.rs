//! One packet, from its plan to its bytes.

use fastrand::Rng;
use sigverify_transaction::{MAX_LEGACY_SIZE, MAX_SIGNATURES, MAX_SIZE, Transaction, Version};

use super::message::{self, append_random};
use super::signing::{self, KeyPair};
use super::{Fate, Generated, below, between};
use crate::UNFRAGMENTED_SIZE;

/// What is decided about a packet before its keys and nonces are derived.
pub(super) struct Plan {
    pub(super) fate: Fate,
    /// For a repeat, the index and the fields below are the original's.
    pub(super) index: u64,
    pub(super) rng: Rng,
    pub(super) size: usize,
    pub(super) version: Version,
    pub(super) signatures: usize,
}

impl Plan {
    /// A number for each signature, which no other packet's signatures have.
    pub(super) fn numbers(&self) -> impl Iterator<Item = u64> + use<> {
        let first = self.index.wrapping_mul(MAX_SIGNATURES as u64);
        (0..self.signatures as u64).map(move |slot| first.wrapping_add(slot))
    }

    pub(super) fn build(mut self, keys: &[KeyPair], nonces: &[KeyPair]) -> Generated {
        let (fate, rng) = (self.fate, &mut self.rng);
        let message = message::build(rng, self.version, keys, self.size, self.index);

        // A forgery is a real signature of other bytes, so it fails only at the last step.
        let forged_slot = (fate == Fate::Forged).then(|| below(rng, keys.len()));
        let mut signatures = [[0; 64]; MAX_SIGNATURES];
        for (slot, (key, nonce)) in keys.iter().zip(nonces).enumerate() {
            let skipped = usize::from(forged_slot == Some(slot));
            signatures[slot] = signing::sign(key, nonce, &message[skipped..]);
        }
        let mut bytes = message::assemble(self.version, &signatures[..keys.len()], message);
        if fate == Fate::Malformed {
            bytes = corrupt(bytes, rng);
        }
        Generated { bytes, fate }
    }
}

/// Breaks a transaction in one of the ways that packets arrive broken. The result
/// still differs from every other packet, so that it is not taken for a repeat.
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
