//! `contender VERIFIER [CACHE_BYTES]` answers requests on standard input until it closes. The
//! verifier is ours or one of its peers.

use std::env;

use anyhow::{Context, Result, bail};
use contender::{Verify, one_by_one, serve};
use sigverify_ed25519::{Backend, Config, Item, Rule, Verifier};
use solana_ed25519::ed_sigs::VerificationKey;

fn main() -> Result<()> {
    let name = env::args()
        .nth(1)
        .context("usage: contender VERIFIER [CACHE_BYTES]")?;
    let avx512 = || Backend::avx512().context("this CPU has no AVX-512 IFMA");
    let avx2 = || Backend::avx2().context("this CPU has no AVX2");
    serve(match name.as_str() {
        "avx512" => ours(avx512()?, Rule::Strict)?,
        "avx512-simd0376" => ours(avx512()?, Rule::Simd0376)?,
        "avx2" => ours(avx2()?, Rule::Strict)?,
        "avx2-simd0376" => ours(avx2()?, Rule::Simd0376)?,
        "portable" => ours(Backend::portable(), Rule::Strict)?,
        "portable-simd0376" => ours(Backend::portable(), Rule::Simd0376)?,
        "one-call" => one_by_one(one_call),
        "one-call-avx2" => {
            let backend = avx2()?;
            Box::new(move |items, verdicts| backend.verify(items, verdicts))
        }
        "ed25519-dalek" => one_by_one(dalek),
        "solana-ed25519" => one_by_one(solana),
        "solana-ed25519-simd0376" => one_by_one(solana_simd0376),
        #[cfg(target_feature = "avx512ifma")]
        "ed25519-simd" => simd(ed25519_simd::NullKeyCache),
        // Room for as many keys as our default cache has.
        #[cfg(target_feature = "avx512ifma")]
        "ed25519-simd-cached" => simd(ed25519_simd::HotKeyCache::with_capacity(4096)),
        _ => bail!("this build has no verifier {name:?}; run benches/verifier/build on this CPU"),
    })
}

fn ours(backend: Backend, rule: Rule) -> Result<Verify> {
    let config = Config::default().with_backend(backend).with_rule(rule);
    let mut verifier = Verifier::new(match env::args().nth(2) {
        Some(memory) => config.with_hot_key_memory(memory.parse()?),
        None => config,
    });
    Ok(Box::new(move |items, verdicts| {
        verifier.verify(items, verdicts)
    }))
}

fn one_call(item: &Item) -> bool {
    sigverify_ed25519::verify(item.public_key, item.signature, item.message)
}

fn dalek(item: &Item) -> bool {
    ed25519_dalek::VerifyingKey::from_bytes(item.public_key)
        .and_then(|key| key.verify_strict(item.message, &item.signature.into()))
        .is_ok()
}

fn solana(item: &Item) -> bool {
    VerificationKey::try_from(*item.public_key)
        .and_then(|key| key.verify_dalek(&item.signature.into(), item.message))
        .is_ok()
}

fn solana_simd0376(item: &Item) -> bool {
    VerificationKey::try_from(*item.public_key)
        .and_then(|key| key.verify_simd0376(&item.signature.into(), item.message))
        .is_ok()
}

#[cfg(target_feature = "avx512ifma")]
fn simd(cache: impl ed25519_simd::KeyCache + 'static) -> Verify {
    let mut verifier = ed25519_simd::DalekVerifier::with_cache(cache);
    Box::new(move |items, verdicts| {
        let inputs = items.iter().map(|item| ed25519_simd::VerifyInput {
            public_key: *item.public_key,
            signature: *item.signature,
            message: item.message,
        });
        verifier.verify_batch(&inputs.collect::<Vec<_>>(), verdicts);
    })
}
