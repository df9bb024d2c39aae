//! Admission and eviction, under honest traffic and under floods.

use std::collections::HashSet;
use std::prelude::rust_2024::*;

use rand::Rng;

use super::BYTES_PER_KEY;
use super::cases::{Cases, Secret};
use super::{backends, verdicts, verifier};
use crate::cache::{ADMISSION_COUNT, BUILD_COST, Cache};
use crate::{Backend, Config, Rule, Verifier};

struct Traffic {
    verifier: Verifier,
    cases: Cases,
}

impl Traffic {
    fn new(backend: Backend, hot_keys: usize) -> Self {
        Self {
            verifier: verifier(backend, Rule::Strict, hot_keys),
            cases: Cases::new(10, 4),
        }
    }

    fn new_keys(&mut self, count: usize) -> Vec<Secret> {
        (0..count).map(|_| self.cases.new_secret(0)).collect()
    }

    fn sign<'a>(&mut self, keys: impl IntoIterator<Item = &'a Secret>, times: u32) {
        let keys = keys
            .into_iter()
            .flat_map(|key| (0..times).map(move |_| key));
        let cases: Vec<_> = keys.map(|key| self.cases.sign(key, 10)).collect();
        assert!(!verdicts(&mut self.verifier, &cases).contains(&false));
    }

    fn assert_hot(&self, keys: &[Secret]) {
        let hot: HashSet<_> = self.verifier.hot_keys().map(|key| key.public_key).collect();
        assert_eq!(
            hot,
            keys.iter().map(|key| key.encoding).collect(),
            "{:?}",
            self.verifier
        );
    }
}

#[test]
fn the_default_holds_4096_keys() {
    let mut traffic = Traffic::new(Backend::portable(), 0);
    let keys: Vec<_> = traffic
        .new_keys(4300)
        .iter()
        .map(|key| key.encoding)
        .collect();
    let mut verifier = Verifier::new(Config::default());
    let loaded = verifier.preload(&keys);
    assert!((4096..4300).contains(&loaded));
    assert_eq!(
        verifier.preload(&keys[..loaded]),
        loaded,
        "the earlier keys win"
    );
    assert_eq!(
        verifier.stats().memory_bytes,
        (loaded * BYTES_PER_KEY) as u64
    );
    assert!(loaded * BYTES_PER_KEY <= Config::DEFAULT_HOT_KEY_MEMORY);
}

#[test]
fn preloading_passes_over_useless_keys_and_repeats() {
    let mut traffic = Traffic::new(Backend::portable(), 4);
    let good = traffic.new_keys(1);
    let off_curve = std::array::from_fn(|i| if i == 0 { 2 } else { 0 });
    assert_eq!(
        traffic
            .verifier
            .preload(&[[0; 32], good[0].encoding, off_curve, good[0].encoding]),
        2
    );
    traffic.assert_hot(&good);
    assert_eq!(traffic.verifier.stats().tables_built, 1);
}

#[test]
fn a_full_set_in_random_order_is_learned() {
    for backend in backends() {
        let mut traffic = Traffic::new(backend, 100);
        let keys = traffic.new_keys(100);
        let picks: Vec<_> = (0..2000)
            .map(|_| &keys[traffic.cases.random.random_range(0..100)])
            .collect();
        traffic.sign(picks, 1);
        traffic.assert_hot(&keys);
        assert_eq!(traffic.verifier.stats().tables_built, 100);
    }
}

#[test]
fn a_lone_signer_is_learned_one_signature_at_a_time() {
    for backend in backends() {
        let mut traffic = Traffic::new(backend, 8);
        let key = traffic.new_keys(1);
        (0..50).for_each(|_| traffic.sign(&key, 1));
        let stats = traffic.verifier.stats();
        assert!(stats.hits >= 10, "{stats:?}");
        assert_eq!(
            (stats.lanes_used, stats.lanes_run),
            (50, 50 * backend.lanes() as u64)
        );
    }
}

#[test]
fn floods_of_forgeries_and_passing_keys_evict_nothing() {
    let mut traffic = Traffic::new(Backend::best(), 16);
    let hot = traffic.new_keys(16);
    traffic.sign(&hot, 8);

    let forgers = traffic.new_keys(20);
    let forged: Vec<_> = (0..2000)
        .map(|i| traffic.cases.sign(&forgers[i % 20], 10).forged())
        .collect();
    assert!(!verdicts(&mut traffic.verifier, &forged).contains(&true));
    // Longer than the aging period, so that the hot keys look idle.
    for (count, times) in [(9000, 1), (3000, ADMISSION_COUNT - 1)] {
        let passing = traffic.new_keys(count);
        traffic.sign(&passing, times);
    }
    traffic.assert_hot(&hot);
    assert_eq!(traffic.verifier.stats().tables_built, 16);
}

#[test]
fn busier_keys_take_over() {
    for backend in backends() {
        let mut traffic = Traffic::new(backend, 24);
        let (old, new) = (traffic.new_keys(24), traffic.new_keys(24));
        traffic.sign(&old, 8);
        traffic.assert_hot(&old);
        (0..8).for_each(|_| traffic.sign(&new, 5));
        traffic.assert_hot(&new);
        assert_eq!(traffic.verifier.stats().evictions, 24);
    }
}

#[test]
fn keys_that_just_qualify_are_held_to_the_budget() {
    let (capacity, keys) = (1000, 200_000);
    let mut cache = Cache::new(capacity, 8, [1; 32]);
    let (mut random, mut built) = (Cases::new(11, 0).random, 0);
    for _ in 0..keys {
        let key = random.random();
        (0..ADMISSION_COUNT).for_each(|_| cache.record(&key, None));
        built += cache.admit().len();
    }
    let earned = keys * ADMISSION_COUNT as usize / BUILD_COST;
    assert!(
        built > 2 * capacity && built <= 2 * capacity + earned,
        "{built}"
    );
}
