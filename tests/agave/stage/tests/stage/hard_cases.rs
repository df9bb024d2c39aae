//! Transactions at the edges of the signature rule and of the formats. Only Agave knows their
//! verdicts.

use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use sha2::{Digest, Sha512};
use sigverify_transaction::Transaction;

use crate::random::{mutate, near_the_limits};

/// A key or a nonce: its encoding, and the secret that signing uses for it.
type Secret = ([u8; 32], Scalar);

/// The keys recur, so that those with valid signatures get tables on the way.
pub fn signatures(random: &mut StdRng, count: usize) -> Vec<Vec<u8>> {
    let (keys, nonces) = (secrets(random), secrets(random));
    let transaction = |_| {
        let (key, nonce) = (keys.choose(random).unwrap(), nonces.choose(random).unwrap());
        // One signer, one key, a blockhash and no instructions.
        let message = [
            &[1, 0, 0, 1][..],
            &key.0,
            &random.random::<[u8; 32]>(),
            &[0],
        ]
        .concat();
        let s = sign(key, nonce, &message);
        let s = if random.random_ratio(1, 8) {
            plus_order(s)
        } else {
            s.to_bytes()
        };
        [&[1][..], &nonce.0, &s, &message].concat()
    };
    (0..count).map(transaction).collect()
}

/// Whatever our parser accepts is properly signed, so that it would pass the patched stage even
/// if this version of Agave had a stricter parser.
pub fn formats(count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let [key, nonce] = [2_u8, 3]
        .map(Scalar::from)
        .map(|secret| (EdwardsPoint::mul_base(&secret).compress().0, secret));
    let transaction = |_| {
        let mut bytes = near_the_limits(&mut random).encode();
        if random.bool() {
            mutate(&mut random, &mut bytes);
        }
        let original = bytes.clone();
        let Ok(parsed) = Transaction::parse(&original) else {
            return bytes;
        };
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - original.as_ptr().addr();
            start..start + part.len()
        };
        // Most would otherwise be dropped as repeats.
        random.fill(&mut bytes[place(parsed.body().blockhash())]);
        for signer in parsed.signers() {
            bytes[place(signer)].copy_from_slice(&key.0);
        }
        let s = sign(&key, &nonce, &bytes[place(parsed.message())]);
        for signature in parsed.signatures() {
            bytes[place(signature)].copy_from_slice(&[nonce.0, s.to_bytes()].concat());
        }
        bytes
    };
    (0..count).map(transaction).collect()
}

/// Returns the signature's S.
fn sign(key: &Secret, nonce: &Secret, message: &[u8]) -> Scalar {
    let hash = Sha512::digest([&nonce.0, &key.0, message].concat());
    nonce.1 + Scalar::from_bytes_mod_order_wide(&hash.into()) * key.1
}

/// Points of prime, mixed and small order, encodings that are not canonical, and random bytes.
fn secrets(random: &mut StdRng) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for (number, torsion) in (0..).zip(EIGHT_TORSION) {
        let scalar = Scalar::from_bytes_mod_order(random.random());
        let point = EdwardsPoint::mul_base(&scalar);
        let small = torsion.compress().0;
        // The y of this one is the field's prime plus `number`.
        let mut high = [0xff; 32];
        (high[0], high[31]) = (0xed + number, 0x7f);
        secrets.extend([(point.compress().0, scalar); 3]);
        secrets.extend([((point + torsion).compress().0, scalar); 3]);
        secrets.push((other_sign(point.compress().0), scalar));
        let odd = [small, other_sign(small), high, random.random()];
        secrets.extend(odd.map(|encoding| (encoding, Scalar::ZERO)));
    }
    secrets
}

fn other_sign(mut encoding: [u8; 32]) -> [u8; 32] {
    encoding[31] ^= 0x80;
    encoding
}

/// The same number modulo the group's order, which the rule forbids.
fn plus_order(s: Scalar) -> [u8; 32] {
    let (s, order_less_one) = (s.to_bytes(), (-Scalar::ONE).to_bytes());
    let mut carry = 1;
    std::array::from_fn(|i| {
        let sum = u16::from(s[i]) + u16::from(order_less_one[i]) + carry;
        carry = sum >> 8;
        sum as u8
    })
}
