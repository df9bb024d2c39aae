//! The differential campaign: mixed cases in batches of random sizes, through
//! caches small enough to keep evicting, and through large tables. Its size is up to the caller:
//!
//! ```sh
//! SIGVERIFYD_CAMPAIGN=0..4000 cargo test --release -p sigverify-ed25519 --lib campaign -- --nocapture
//! ```
//!
//! Each number in the range seeds a round of 5,000 cases.

use std::prelude::rust_2024::*;
use std::sync::Mutex;
use std::{env, println, thread};

use rand::Rng;

use super::cases::Cases;
use super::{RULES, assert_verdicts, backends, verifier, verifier_with_large_tables};
use crate::Backend;

const ROUND: usize = 5_000;

/// Returns the valid cases, hits, misses and evictions.
fn round(seed: u64, backends: &[Backend]) -> [u64; 4] {
    let rule = RULES[seed as usize % 2];
    let mut verifiers: Vec<_> = backends
        .iter()
        .map(|&backend| verifier(backend, rule, 24))
        .collect();
    let (mut done, mut valid) = (0, 0);
    while done < ROUND {
        // New signers now and then, to displace the old.
        let mut source = Cases::new(seed << 32 | done as u64, 16);
        let signers: Vec<_> = (0..16).map(|_| source.valid(0).key).collect();
        let with_large_tables = |&backend| verifier_with_large_tables(backend, rule, &signers);
        let mut large: Vec<_> = backends.iter().map(with_large_tables).collect();
        let until = (done + ROUND / 4).min(ROUND);
        while done < until {
            // Half of the batches are small, as those take paths of their own.
            let most = if source.random.random() { 150 } else { 7 };
            let size = source.random.random_range(1..=most).min(until - done);
            let cases: Vec<_> = (0..size).map(|_| source.any()).collect();
            let expected: Vec<_> = cases.iter().map(|case| case.oracle(rule)).collect();
            for verifier in verifiers.iter_mut().chain(&mut large) {
                assert_verdicts(verifier, &cases, &expected);
            }
            valid += expected.iter().filter(|&&valid| valid).count() as u64;
            done += size;
        }
    }
    let stats = verifiers[0].stats();
    [valid, stats.hits, stats.misses, stats.evictions]
}

#[test]
fn campaign() {
    let range = env::var("SIGVERIFYD_CAMPAIGN").unwrap_or("0..2".into());
    let (first, end) = range
        .split_once("..")
        .expect("SIGVERIFYD_CAMPAIGN is FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let (cases, backends) = (seeds.clone().count() * ROUND, backends());

    let (seeds, totals) = (Mutex::new(seeds), Mutex::new([0; 4]));
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let counts = round(seed, &backends);
                    totals
                        .lock()
                        .unwrap()
                        .iter_mut()
                        .zip(counts)
                        .for_each(|(total, count)| *total += count);
                }
            });
        }
    });

    let totals = totals.into_inner().unwrap();
    let [valid, hits, misses, evictions] = totals;
    let names: Vec<_> = backends.iter().map(|backend| backend.name()).collect();
    println!(
        "{cases} cases agree on {names:?}: {valid} valid, {hits} hits, {misses} misses, {evictions} evictions"
    );
    assert!(!totals.contains(&0), "a path was never taken");
}
