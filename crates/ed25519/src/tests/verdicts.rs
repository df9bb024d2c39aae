//! One verdict for a signature, on every path, backend, lane and batch size.

use std::collections::HashSet;
use std::prelude::rust_2024::*;
use std::{fs, thread, vec};

use super::cases::{Case, Cases, Secret};
use super::{
    RULES, assert_verdicts, backends, large_keys, verdicts, verifier, verifier_with_large_tables,
};
use crate::backend::portable::U64x1;
use crate::{Backend, Rejection, Rule, Verifier, check_encoding, explain, half_size, sha512};

fn oracle(cases: &[Case], rule: Rule) -> Vec<bool> {
    cases.iter().map(|case| case.oracle(rule)).collect()
}

fn keys(cases: &[Case]) -> Vec<[u8; 32]> {
    cases.iter().map(|case| case.key).collect()
}

/// Checks the cases as new keys, without a verifier, with small and large tables, and just after
/// an eviction.
fn assert_on_every_path(backend: Backend, rule: Rule, cases: &[Case], expected: &[bool]) {
    let mut cold = verifier(backend, rule, 0);
    assert_verdicts(&mut cold, cases, expected);
    assert_in_sparse_groups(backend, &mut cold, cases, expected);
    assert_eq!(cold.stats().hits, 0);
    if rule == Rule::Strict {
        assert_without_a_verifier(backend, cases, expected);
    }

    let mut hot = verifier(backend, rule, cases.len());
    hot.preload(&keys(cases));
    assert_verdicts(&mut hot, cases, expected);
    assert!(hot.stats().hits >= expected.iter().filter(|&&valid| valid).count() as u64);
    assert_in_sparse_groups(backend, &mut hot, cases, expected);

    // Large tables are slow to build in the model, so only some keys of a long list get them.
    let mut distinct = HashSet::new();
    let (some_cases, some_expected): (Vec<_>, Vec<_>) = (cases.iter().zip(expected))
        .filter(|(case, _)| {
            distinct.contains(&case.key) || distinct.len() < 100 && distinct.insert(case.key)
        })
        .map(|(case, &valid)| (case.clone(), valid))
        .unzip();
    let mut large = verifier_with_large_tables(backend, rule, &keys(&some_cases));
    assert_verdicts(&mut large, &some_cases, &some_expected);
    assert_in_sparse_groups(backend, &mut large, &some_cases, &some_expected);

    // Another key takes the only slot, and its tables overwrite those of the
    // first key.
    let Some(key) = cases
        .iter()
        .zip(expected)
        .find_map(|(case, &valid)| valid.then_some(case.key))
    else {
        return;
    };
    let mut evicted = verifier(backend, rule, 1);
    assert_eq!(evicted.preload(&[key]), 1);
    let mut source = Cases::new(99, 1);
    verdicts(
        &mut evicted,
        &(0..64).map(|_| source.valid(8)).collect::<Vec<_>>(),
    );
    assert_eq!(evicted.stats().evictions, 1);
    assert_verdicts(&mut evicted, cases, expected);
}

/// Checks the cases a few at a time, which a backend with lanes does on paths of their own.
fn assert_in_sparse_groups(
    backend: Backend,
    verifier: &mut Verifier,
    cases: &[Case],
    expected: &[bool],
) {
    let step = match backend.lanes() {
        1 => return,
        4 => 1,
        // The model and the emulator are slow, so they get a sample of a long list.
        _ => cases.len().div_ceil(150),
    };
    for size in [1, 2, 4] {
        for (cases, expected) in cases.chunks(size).zip(expected.chunks(size)).step_by(step) {
            assert_verdicts(verifier, cases, expected);
        }
    }
}

/// Checks [`Backend::verify`] on all the cases together, and on a few at a time.
fn assert_without_a_verifier(backend: Backend, cases: &[Case], expected: &[bool]) {
    let items: Vec<_> = cases.iter().map(Case::item).collect();
    // The model and the emulator are slow, so eight lanes get a sample of a long list.
    let step = if backend.lanes() == 8 {
        cases.len().div_ceil(150)
    } else {
        1
    };
    for size in [1, 2, 3, cases.len()] {
        for (items, expected) in items.chunks(size).zip(expected.chunks(size)).step_by(step) {
            let mut verdicts: Vec<_> = expected.iter().map(|valid| !valid).collect();
            backend.verify(items, &mut verdicts);
            assert_eq!(verdicts, expected, "{backend:?} {items:?}");
        }
    }
}

fn assert_explained(rule: Rule, cases: &[Case], expected: &[bool]) {
    for (case, &valid) in cases.iter().zip(expected) {
        let explained = explain(&case.item(), rule);
        assert_eq!(explained.is_ok(), valid, "{rule:?} {case:?}");
        let but_for_mismatch = explained.err().filter(|&why| why != Rejection::Mismatch);
        assert_eq!(check_encoding(&case.item(), rule).err(), but_for_mismatch);
    }
}

#[test]
fn public_vectors() {
    let Some(folder) = sigverify_testkit::public_data("vectors") else {
        return;
    };
    let backends = backends();
    for (name, rows) in [
        ("cctv", 914),
        ("speccheck", 12),
        ("zip215", 196),
        ("sign_input", 1024),
        ("rfc8032", 5),
    ] {
        let text = fs::read_to_string(folder.join(name).with_extension("tsv")).unwrap();
        let table: Vec<Vec<_>> = text
            .lines()
            .skip(1)
            .map(|line| line.split('\t').collect())
            .collect();
        assert_eq!(table.len(), rows);
        let case = |row: &Vec<&str>| Case {
            key: hex::decode(row[1]).unwrap().try_into().unwrap(),
            signature: hex::decode(row[2]).unwrap().try_into().unwrap(),
            message: hex::decode(row[3]).unwrap(),
        };
        let cases: Vec<_> = table.iter().map(case).collect();
        for (rule, column) in RULES.into_iter().zip(4..) {
            let expected: Vec<_> = table.iter().map(|row| row[column] == "1").collect();
            assert_explained(rule, &cases, &expected);
            for &backend in &backends {
                assert_on_every_path(backend, rule, &cases, &expected);
            }
        }
    }
}

#[test]
fn hard_cases() {
    let mut source = Cases::new(1, 21);
    let cases: Vec<_> = (0..1200).map(|_| source.any()).collect();
    let expected = RULES.map(|rule| oracle(&cases, rule));
    assert_ne!(
        expected[0], expected[1],
        "the cases must tell the rules apart"
    );
    for (rule, expected) in RULES.into_iter().zip(expected) {
        assert_explained(rule, &cases, &expected);
        for backend in backends() {
            assert_on_every_path(backend, rule, &cases, &expected);
        }
    }
}

#[test]
fn hard_cases_reach_every_reason_and_valid_mixed_orders() {
    let mut source = Cases::new(1, 21);
    let reasons: HashSet<_> = (0..1200)
        .map(|_| explain(&source.any().item(), Rule::Simd0376))
        .collect();
    assert_eq!(reasons.len(), 9, "{reasons:?}");
    for kind in [0, 2] {
        assert!((0..100).any(|_| source.hard(kind).oracle(Rule::Strict)));
    }
}

#[test]
fn each_kind_in_each_lane_beside_valid_items() {
    let mut source = Cases::new(2, 8);
    let honest: Vec<_> = (0..8).map(|_| source.valid(20)).collect();
    let mut groups = vec![];
    for (kind, lane) in (0..Cases::KINDS).flat_map(|kind| (0..8).map(move |lane| (kind, lane))) {
        let mut group = honest.clone();
        group[lane] = source.hard(kind);
        groups.push(group);
    }
    for rule in RULES {
        let expected: Vec<_> = groups.iter().map(|group| oracle(group, rule)).collect();
        for (backend, hot_keys) in backends()
            .into_iter()
            .flat_map(|backend| [(backend, 0), (backend, 64)])
        {
            let mut verifier = verifier(backend, rule, hot_keys);
            verifier.preload(&keys(&groups.concat()));
            for (group, expected) in groups.iter().zip(&expected) {
                assert_verdicts(&mut verifier, group, expected);
            }
        }
    }
}

#[test]
fn every_batch_size_with_hot_and_new_keys_mixed() {
    let mut source = Cases::new(3, 16);
    let cases: Vec<_> = (0..200).map(|_| source.any()).collect();
    for rule in RULES {
        let expected = oracle(&cases, rule);
        for backend in backends() {
            let mut verifier = verifier(backend, rule, 16);
            verifier.preload(&keys(&cases));
            for size in (0..=66).chain([127, 128, 129]) {
                let batch = size % 67..size % 67 + size;
                assert_verdicts(&mut verifier, &cases[batch.clone()], &expected[batch]);
            }
            let stats = verifier.stats();
            assert!(stats.hits > 500 && stats.misses > 500, "{stats:?}");
        }
    }
}

#[test]
fn every_message_length_beside_other_lengths() {
    let mut source = Cases::new(4, 4);
    let lengths = (0..450)
        .map(|i| i * 157 % 450)
        .chain([1232, 4032, 4096, 70_000]);
    let mut cases = vec![];
    for length in lengths {
        let valid = source.valid(length);
        let mut last_byte_changed = valid.clone();
        match last_byte_changed.message.last_mut() {
            Some(byte) => *byte ^= 0x80,
            None => last_byte_changed.message.push(0x80),
        }
        cases.extend([valid, last_byte_changed]);
    }
    let expected: Vec<_> = (0..cases.len()).map(|i| i % 2 == 0).collect();
    assert_eq!(oracle(&cases, Rule::Strict), expected);
    for backend in backends() {
        assert_verdicts(&mut verifier(backend, Rule::Strict, 4), &cases, &expected);
    }
}

#[test]
fn a_challenge_without_half_size_scalars_changes_no_verdict() {
    // With A = R = B, the search finds no half-size scalars for this message's
    // k.
    let one = Secret::new(1u8.into(), 0);
    let ground = Cases::sign_message(&one, &one, 292_325u64.to_le_bytes().into());
    let item = ground.item();
    let k = sha512::challenge::<U64x1>(|_| &item);
    assert!(half_size::split(&k).d.longest() > 200);
    let mut wrong_s = ground.clone();
    wrong_s.signature[32] ^= 1;
    let valid = Cases::new(13, 1).valid(8);
    // Enough that the slow ones are gathered from several groups.
    let cases = [[valid.clone(), ground, valid.forged(), wrong_s].as_slice(); 5].concat();
    let expected = [true, true, false, false].repeat(5);
    for (backend, rule) in backends()
        .into_iter()
        .flat_map(|backend| RULES.map(|rule| (backend, rule)))
    {
        let mut verifier = verifier(backend, rule, 0);
        assert_verdicts(&mut verifier, &cases, &expected);
        assert_in_sparse_groups(backend, &mut verifier, &cases, &expected);
        assert_without_a_verifier(backend, &cases, &expected);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_callers_floating_point_mode_changes_no_verdict_and_is_kept() {
    use crate::backend::float_mode::mxcsr;

    let mut source = Cases::new(16, 4);
    let cases: Vec<_> = (0..100).map(|_| source.any()).collect();
    let expected = oracle(&cases, Rule::Strict);
    // Round down, up and towards zero; flush denormals; trap on every exception.
    let changes = [0x2000, 0x4000, 0x6000, 0x8040, mxcsr::DEFAULT];
    for backend in backends() {
        for mode in changes.map(|change| mxcsr::DEFAULT ^ change) {
            mxcsr::with_mode(mode, || {
                let mut verifier = verifier(backend, Rule::Strict, 3);
                verifier.preload(&keys(&cases));
                assert_verdicts(&mut verifier, &cases, &expected);
                assert_without_a_verifier(backend, &cases[..20], &expected[..20]);
                assert_eq!(mxcsr::read() >> 6, mode >> 6);
            });
        }
    }
}

#[test]
fn the_one_call_gives_the_strict_verdict_on_any_thread_and_keeps_no_memory() {
    let mut source = Cases::new(17, 21);
    let cases: Vec<_> = (0..600).map(|_| source.any()).collect();
    let expected = oracle(&cases, Rule::Strict);
    assert_ne!(expected, oracle(&cases, Rule::Simd0376));
    let check = || {
        for (case, &valid) in cases.iter().zip(&expected) {
            let verdict = crate::verify(&case.key, &case.signature, &case.message);
            assert_eq!(verdict, valid, "{case:?}");
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(check);
        }
    });
    assert_eq!(allocation_counter::measure(check).bytes_current, 0);
}

#[test]
fn verifying_allocates_nothing() {
    let mut source = Cases::new(5, 40);
    let cases: Vec<_> = (0..2000)
        .map(|i| {
            if i < 1000 {
                source.any()
            } else {
                source.valid(i)
            }
        })
        .collect();
    let items: Vec<_> = cases.iter().map(Case::item).collect();
    let mut verdicts = vec![false; items.len()];
    for backend in backends() {
        let [mut crowded, mut roomy] =
            [30, 300].map(|keys| verifier(backend, Rule::Simd0376, keys));
        let allocations = allocation_counter::measure(|| {
            crowded.verify(&items, &mut verdicts);
            roomy.verify(&[items[1000]; 400], &mut verdicts[..400]);
        });
        assert_eq!(allocations.count_total, 0);
        let stats = crowded.stats();
        assert!(stats.hits > 0 && stats.evictions > 0, "{stats:?}");
        assert_eq!(large_keys(&roomy), 1);
    }
}

#[test]
#[should_panic(expected = "each item needs one verdict")]
fn too_many_verdicts_are_refused() {
    verifier(Backend::portable(), Rule::Strict, 0).verify(&[], &mut [true]);
}
