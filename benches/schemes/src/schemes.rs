//! Each scheme's signing and verifying, from its usual crate. Verifying starts from raw bytes, so
//! it pays for decoding the key.

use anyhow::{Result, anyhow};
use ed25519_dalek::Signer as _;
use ml_dsa::{Keypair as _, MlDsa44, Signer as _, Verifier as _};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{self as p256, EcdsaKeyPair, KeyPair as _, UnparsedPublicKey};
use secp256k1::{Message, PublicKey, SecretKey, XOnlyPublicKey, ecdsa, schnorr};
use sigverify_ed25519::{Config, Item, Verifier};
use slh_dsa::Sha2_128s;

#[derive(Clone)]
pub struct Signed {
    pub key: Vec<u8>,
    pub signature: Vec<u8>,
    pub message: Vec<u8>,
}

/// Counts the valid ones.
pub type Verify = Box<dyn FnMut(&[Signed]) -> usize + Send>;

/// Signs a message with the key of a seed, and gives the public key and the signature.
type Sign = fn(&[u8; 32], &[u8]) -> Result<[Vec<u8>; 2]>;

pub struct Scheme {
    pub name: &'static str,
    pub package: &'static str,
    /// How many signatures, each with its own key, a thread goes through again and again.
    pub pool: usize,
    pub sign: Sign,
    /// Makes one thread's verifier for that pool.
    pub verifier: fn(&[Signed]) -> Verify,
}

/// What every rate is divided by.
const BASELINE: Scheme = Scheme {
    name: "ed25519",
    package: "ed25519-dalek",
    pool: 1024,
    sign: sign_ed25519,
    verifier: |_| one_by_one(verify_ed25519),
};

/// The baseline comes first.
pub const SCHEMES: [Scheme; 8] = [
    BASELINE,
    Scheme {
        name: "ed25519-ours-new",
        package: "sigverify-ed25519",
        // Without a cache, a key is new however often the pool repeats it.
        verifier: |_| ours(Config::default().with_hot_key_memory(0), &[]),
        ..BASELINE
    },
    Scheme {
        name: "ed25519-ours-hot",
        package: "sigverify-ed25519",
        verifier: |pool| ours(Config::default(), pool),
        ..BASELINE
    },
    Scheme {
        name: "bip340",
        package: "secp256k1",
        sign: sign_bip340,
        verifier: |_| one_by_one(verify_bip340),
        ..BASELINE
    },
    Scheme {
        name: "ecdsa-secp256k1",
        package: "secp256k1",
        sign: sign_secp256k1,
        verifier: |_| one_by_one(verify_secp256k1),
        ..BASELINE
    },
    Scheme {
        name: "ecdsa-p256",
        package: "ring",
        sign: sign_p256,
        verifier: |_| one_by_one(verify_p256),
        ..BASELINE
    },
    Scheme {
        name: "ml-dsa-44",
        package: "ml-dsa",
        sign: sign_ml_dsa,
        verifier: |_| one_by_one(verify_ml_dsa),
        ..BASELINE
    },
    Scheme {
        name: "slh-dsa-sha2-128s",
        package: "slh-dsa",
        // Each signature takes seconds to make.
        pool: 2,
        sign: sign_slh_dsa,
        verifier: |_| one_by_one(verify_slh_dsa),
    },
];

fn one_by_one(verify: fn(&Signed) -> Option<()>) -> Verify {
    Box::new(move |batch| batch.iter().filter_map(verify).count())
}

fn ours(config: Config, hot: &[Signed]) -> Verify {
    let mut verifier = Verifier::new(config);
    let keys: Vec<_> = hot
        .iter()
        .filter_map(|signed| array(&signed.key).copied())
        .collect();
    assert_eq!(verifier.preload(&keys), hot.len(), "every key gets tables");
    Box::new(move |batch| {
        let items: Vec<_> = batch
            .iter()
            .filter_map(|signed| {
                Some(Item {
                    public_key: array(&signed.key)?,
                    signature: array(&signed.signature)?,
                    message: &signed.message,
                })
            })
            .collect();
        let mut verdicts = vec![false; items.len()];
        verifier.verify(&items, &mut verdicts);
        verdicts.into_iter().filter(|&valid| valid).count()
    })
}

fn array<const N: usize>(bytes: &[u8]) -> Option<&[u8; N]> {
    bytes.try_into().ok()
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    *array(digest(&SHA256, bytes).as_ref()).expect("32 bytes")
}

fn sign_ed25519(seed: &[u8; 32], message: &[u8]) -> Result<[Vec<u8>; 2]> {
    let secret = ed25519_dalek::SigningKey::from_bytes(seed);
    Ok([
        secret.verifying_key().to_bytes().into(),
        secret.sign(message).to_vec(),
    ])
}

fn verify_ed25519(signed: &Signed) -> Option<()> {
    let key = ed25519_dalek::VerifyingKey::from_bytes(array(&signed.key)?).ok()?;
    let signature = ed25519_dalek::Signature::from_slice(&signed.signature).ok()?;
    key.verify_strict(&signed.message, &signature).ok()
}

fn sign_bip340(seed: &[u8; 32], message: &[u8]) -> Result<[Vec<u8>; 2]> {
    let pair = SecretKey::from_secret_bytes(*seed)?.keypair();
    let signature = schnorr::sign_no_aux_rand(message, &pair);
    Ok([
        pair.x_only_public_key().0.to_byte_array().into(),
        signature.to_byte_array().into(),
    ])
}

fn verify_bip340(signed: &Signed) -> Option<()> {
    let key = XOnlyPublicKey::from_byte_array(*array(&signed.key)?).ok()?;
    let signature = schnorr::Signature::from_byte_array(*array(&signed.signature)?);
    signature.verify(&signed.message, &key).ok()
}

fn sign_secp256k1(seed: &[u8; 32], message: &[u8]) -> Result<[Vec<u8>; 2]> {
    let secret = SecretKey::from_secret_bytes(*seed)?;
    let signature = ecdsa::sign(Message::from_digest(sha256(message)), &secret);
    Ok([
        secret.public_key().serialize().into(),
        signature.serialize_compact().into(),
    ])
}

fn verify_secp256k1(signed: &Signed) -> Option<()> {
    let key = PublicKey::from_slice(&signed.key).ok()?;
    let signature = ecdsa::Signature::from_compact(&signed.signature).ok()?;
    signature
        .verify(Message::from_digest(sha256(&signed.message)), &key)
        .ok()
}

/// ring makes no key from a seed, so these are random.
fn sign_p256(_: &[u8; 32], message: &[u8]) -> Result<[Vec<u8>; 2]> {
    let (algorithm, random) = (&p256::ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
    let sign = || {
        let secret = EcdsaKeyPair::generate_pkcs8(algorithm, &random).ok()?;
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, secret.as_ref(), &random).ok()?;
        let signature = pair.sign(&random, message).ok()?;
        Some([pair.public_key().as_ref().into(), signature.as_ref().into()])
    };
    sign().ok_or_else(|| anyhow!("ring got no random bytes"))
}

fn verify_p256(signed: &Signed) -> Option<()> {
    let key = UnparsedPublicKey::new(&p256::ECDSA_P256_SHA256_FIXED, &signed.key);
    key.verify(&signed.message, &signed.signature).ok()
}

fn sign_ml_dsa(seed: &[u8; 32], message: &[u8]) -> Result<[Vec<u8>; 2]> {
    let secret = ml_dsa::SigningKey::<MlDsa44>::from_seed(seed.into());
    Ok([
        secret.verifying_key().encode().to_vec(),
        secret.sign(message).encode().to_vec(),
    ])
}

fn verify_ml_dsa(signed: &Signed) -> Option<()> {
    let key = ml_dsa::VerifyingKey::<MlDsa44>::decode(signed.key[..].try_into().ok()?);
    let signature = signed.signature[..].try_into().ok()?;
    key.verify(&signed.message, &signature).ok()
}

fn sign_slh_dsa(seed: &[u8; 32], message: &[u8]) -> Result<[Vec<u8>; 2]> {
    let (secret_seed, prf_key) = seed.split_at(16);
    let secret = slh_dsa::SigningKey::<Sha2_128s>::slh_keygen_internal(
        secret_seed,
        prf_key,
        &sha256(seed)[..16],
    );
    Ok([
        secret.verifying_key().to_vec(),
        secret.sign(message).to_vec(),
    ])
}

fn verify_slh_dsa(signed: &Signed) -> Option<()> {
    let key = slh_dsa::VerifyingKey::<Sha2_128s>::try_from(&signed.key[..]).ok()?;
    let signature = signed.signature[..].try_into().ok()?;
    key.verify(&signed.message, &signature).ok()
}
