//! Tests of the whole verifier against its oracles. They live in the crate so
//! that they can use the eight-lane model, on CPUs without AVX-512 too.

#![forbid(unsafe_code)]

mod cache;
mod campaign;
pub mod cases;
pub mod interval;
mod scalars;
mod verdicts;

use std::prelude::rust_2024::*;
use std::{env, vec};

use crate::cache::bytes_per_key;
use crate::tables::Layout;
use crate::{Backend, Config, Rule, Verifier};
use cases::Case;

const BYTES_PER_KEY: usize = bytes_per_key(Layout::DEFAULT);
const RULES: [Rule; 2] = [Rule::Strict, Rule::Simd0376];

/// Every backend that this CPU can run, or the one that
/// `SIGVERIFYD_TEST_BACKEND` names.
fn backends() -> Vec<Backend> {
    let mut all = vec![Backend::portable(), Backend::MODEL];
    all.extend(Backend::avx2());
    all.extend(Backend::avx512());
    if let Ok(name) = env::var("SIGVERIFYD_TEST_BACKEND") {
        all.retain(|backend| backend.name() == name);
        assert!(!all.is_empty(), "this CPU has no backend {name}");
    } else if Backend::avx512().is_none() {
        sigverify_testkit::say_skipped("its avx512 part, as this CPU lacks AVX-512 IFMA");
    }
    all
}

fn verifier(backend: Backend, rule: Rule, hot_keys: usize) -> Verifier {
    let config = Config::default()
        .with_backend(backend)
        .with_rule(rule)
        .with_seed([1; 32]);
    Verifier::new(config.with_hot_key_memory(hot_keys * BYTES_PER_KEY))
}

fn verdicts<'a>(verifier: &mut Verifier, cases: impl IntoIterator<Item = &'a Case>) -> Vec<bool> {
    let items: Vec<_> = cases.into_iter().map(Case::item).collect();
    // Both starting values, so that a verdict left unwritten shows.
    let mut verdicts: Vec<_> = (0..items.len()).map(|i| i % 2 == 0).collect();
    verifier.verify(&items, &mut verdicts);
    verdicts
}

#[track_caller]
fn assert_verdicts(verifier: &mut Verifier, cases: &[Case], expected: &[bool]) {
    for (i, verdict) in verdicts(verifier, cases).into_iter().enumerate() {
        assert_eq!(
            verdict,
            expected[i],
            "item {i} of {}: {:?} in {verifier:?}",
            cases.len(),
            cases[i]
        );
    }
}
