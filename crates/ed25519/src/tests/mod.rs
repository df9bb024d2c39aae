//! Tests of the whole verifier against its oracles. They live in the crate so
//! that they can use the eight-lane model, on CPUs without AVX-512 too.

#![forbid(unsafe_code)]

mod cache;
mod campaign;
pub(crate) mod cases;
pub(crate) mod interval;
pub(crate) mod polynomial;
mod scalars;
pub(crate) mod symbol;
mod verdicts;

use std::prelude::rust_2024::*;
use std::{env, vec};

use crate::cache::{BYTES_PER_KEY, LARGE_COUNT};
use crate::tables::{COPIES, Comb};
use crate::{Backend, Config, Rule, SharedTables, Verifier};
use cases::Case;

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
    Verifier::new(config(backend, rule, hot_keys))
}

/// A verifier in which those of `keys` that can sign have large tables.
fn verifier_with_large_tables(backend: Backend, rule: Rule, keys: &[[u8; 32]]) -> Verifier {
    let tables = SharedTables::new(config(backend, rule, 4096));
    let (mut verifier, mut engine) = (tables.verifier(), backend.engine(Comb::BASE));
    verifier.preload(keys);
    tables.store.write(|store, policy| {
        for key in keys {
            if let Some(slot) = store.slot_of(key, tables.hasher.hash(key)) {
                (0..2 * LARGE_COUNT).for_each(|_| policy.record(key, Some(slot)));
                policy.admit(store, |keys| engine.build(keys));
            }
        }
    });
    assert_eq!(large_keys(&verifier), tables.hot_key_count());
    verifier
}

fn large_keys(verifier: &Verifier) -> u64 {
    let stats = verifier.stats();
    (stats.memory_bytes / BYTES_PER_KEY as u64 - stats.hot_keys) / (COPIES as u64 - 1)
}

fn config(backend: Backend, rule: Rule, hot_keys: usize) -> Config {
    let config = Config::default()
        .with_backend(backend)
        .with_rule(rule)
        .with_seed([1; 32]);
    config.with_hot_key_memory(hot_keys * BYTES_PER_KEY)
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
