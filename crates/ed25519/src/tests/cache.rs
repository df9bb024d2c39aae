//! Admission and eviction, under honest traffic and under floods.

use std::collections::HashSet;
use std::prelude::rust_2024::*;
use std::thread;

use rand::Rng;

use super::BYTES_PER_KEY;
use super::cases::{Cases, Secret};
use super::{backends, config, large_keys, verdicts, verifier};
use crate::cache::{ADMISSION_COUNT, BUILD_COST, LARGE_COUNT, MIN_KEYS_FOR_LARGE};
use crate::tables::store::Reader;
use crate::{Backend, Config, Rule, SharedTables, Verifier};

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

fn shared(backend: Backend, hot_keys: usize) -> SharedTables {
    SharedTables::new(config(backend, Rule::Strict, hot_keys))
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
        let picks: Vec<_> = (0..2500)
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
            (50, if backend == Backend::MODEL { 100 } else { 50 })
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
    for (count, times) in [(9000, 1), (2000, ADMISSION_COUNT - 1)] {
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
fn a_busy_key_earns_large_tables_unless_the_cache_is_small() {
    for (capacity, large) in [(MIN_KEYS_FOR_LARGE - 1, 0), (MIN_KEYS_FOR_LARGE, 1)] {
        let mut traffic = Traffic::new(Backend::best(), capacity);
        let keys = traffic.new_keys(2);
        traffic.sign(&keys, LARGE_COUNT - 1);
        assert_eq!(large_keys(&traffic.verifier), 0);
        traffic.sign(&keys[..1], LARGE_COUNT);
        assert_eq!(large_keys(&traffic.verifier), large);
        traffic.assert_hot(&keys);
        assert_eq!(traffic.verifier.stats().evictions, 0);
    }
}

#[test]
fn large_tables_give_way_to_keys_that_have_none() {
    let mut traffic = Traffic::new(Backend::best(), MIN_KEYS_FOR_LARGE);
    let keys = traffic.new_keys(MIN_KEYS_FOR_LARGE);
    traffic.sign(&keys[..40], 2 * LARGE_COUNT);
    assert_eq!(large_keys(&traffic.verifier), 40);
    (0..LARGE_COUNT).for_each(|_| traffic.sign(&keys, 1));
    traffic.assert_hot(&keys);
    assert_eq!(large_keys(&traffic.verifier), 0);
}

#[test]
fn a_key_that_loses_large_tables_keeps_its_count_and_gets_small_ones() {
    let mut traffic = Traffic::new(Backend::portable(), MIN_KEYS_FOR_LARGE);
    let (busy, others) = (traffic.new_keys(1), traffic.new_keys(MIN_KEYS_FOR_LARGE));
    traffic.sign(&busy, LARGE_COUNT + 40);
    assert_eq!(large_keys(&traffic.verifier), 1);
    // The keys that find no room sample the cache until one finds the large tables.
    let mut rounds = 0..100;
    while large_keys(&traffic.verifier) == 1 && rounds.next().is_some() {
        traffic.sign(&others, 1);
    }
    assert_eq!(traffic.verifier.stats().evictions, 1);
    (0..40).for_each(|_| traffic.sign(&busy, 1));
    let mut hot = traffic.verifier.hot_keys();
    let key = hot.find(|key| key.public_key == busy[0].encoding).unwrap();
    assert_eq!(key.uses, LARGE_COUNT + 80);
}

#[test]
fn a_very_busy_key_takes_memory_from_idle_ones() {
    let mut traffic = Traffic::new(Backend::best(), MIN_KEYS_FOR_LARGE);
    let keys = traffic.new_keys(MIN_KEYS_FOR_LARGE);
    let encodings: Vec<_> = keys.iter().map(|key| key.encoding).collect();
    assert_eq!(traffic.verifier.preload(&encodings), keys.len());
    traffic.sign(&keys[..1], 2 * LARGE_COUNT);
    assert_eq!(large_keys(&traffic.verifier), 0);
    traffic.sign(&keys[..1], 8 * LARGE_COUNT);
    assert_eq!(large_keys(&traffic.verifier), 1);
    assert_eq!(traffic.verifier.stats().evictions, 3);
}

#[test]
fn keys_that_just_qualify_are_held_to_the_budget() {
    let (capacity, keys) = (1000, 200_000);
    let tables = shared(Backend::best(), capacity);
    let (mut random, mut built) = (Cases::new(11, 0).random, 0);
    tables.store.write(|store, policy| {
        for _ in 0..keys {
            let key = random.random();
            (0..ADMISSION_COUNT).for_each(|_| policy.record(&key, None));
            built += policy.admit(store, |_| ()).built as usize;
        }
    });
    let earned = keys * ADMISSION_COUNT as usize / BUILD_COST;
    assert!(
        built > 2 * capacity && built <= 2 * capacity + earned,
        "{built}"
    );
}

#[test]
fn verifiers_that_share_tables_learn_a_key_once() {
    let tables = shared(Backend::best(), 16);
    let mut source = Cases::new(17, 8);
    let mut verifiers = [(); 3].map(|()| tables.verifier());
    let keys: Vec<_> = (0..8).map(|_| source.new_secret(0)).collect();
    // No verifier alone sees enough signatures to admit a key.
    for round in 0..ADMISSION_COUNT as usize + 3 {
        let cases: Vec<_> = keys.iter().map(|key| source.sign(key, 10)).collect();
        assert_eq!(verdicts(&mut verifiers[round % 3], &cases), [true; 8]);
    }
    let stats = verifiers.map(|verifier| verifier.stats());
    assert_eq!(stats.iter().map(|stats| stats.tables_built).sum::<u64>(), 8);
    assert_eq!(stats.map(|stats| (stats.hits, stats.hot_keys)), [(8, 8); 3]);
    assert_eq!(tables.hot_keys().count(), 8);
}

#[test]
fn a_pinned_reader_delays_the_reuse_of_a_slot_and_nothing_else() {
    let tables = shared(Backend::portable(), 2);
    let mut traffic = Traffic {
        verifier: tables.verifier(),
        cases: Cases::new(18, 4),
    };
    let (old, new) = (traffic.new_keys(2), traffic.new_keys(1));
    traffic
        .verifier
        .preload(&[old[0].encoding, old[1].encoding]);
    Reader::new(tables.store.clone()).pinned(|store| {
        let key = &old[0].encoding;
        let entries = &store.find(key, tables.hasher.hash(key)).unwrap().1.copies()[0];
        let before = entries.to_vec();
        (0..10).for_each(|_| traffic.sign(&new, 10));
        traffic.assert_hot(&old[1..]);
        assert!(**entries == before);
    });
    // The slot goes to the key that it was freed for, not to the next one that qualifies.
    let other = traffic.new_keys(1);
    traffic.sign(&other, ADMISSION_COUNT);
    traffic.assert_hot(&[old[1], new[0]]);
}

#[test]
fn verdicts_hold_while_threads_evict_each_others_keys() {
    let tables = shared(Backend::best(), 4);
    let evictions = |seed| {
        let (mut verifier, mut source) = (tables.verifier(), Cases::new(seed, 4));
        // Each key signs more than the last, so that it can evict one.
        for times in (1..8).map(|step| 3 << step) {
            let valid = {
                let key = source.new_secret(0);
                source.sign(&key, 10)
            };
            let pair = [valid.clone(), valid.forged()];
            for _ in 0..times / 3 {
                assert_eq!(
                    verdicts(&mut verifier, pair.iter().cycle().take(6)),
                    [true, false].repeat(3)
                );
            }
        }
        verifier.stats().evictions
    };
    let total: u64 = thread::scope(|scope| {
        let threads = [19, 20, 21].map(|seed| scope.spawn(move || evictions(seed)));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert!(total > 0 && tables.hot_key_count() <= 4, "{total}");
}
