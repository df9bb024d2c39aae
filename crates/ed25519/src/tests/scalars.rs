//! Values of S and k that no real hash gives, injected after the hashing step.

use std::prelude::rust_2024::*;
use std::vec;

use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::{EdwardsPoint, Scalar as DalekScalar};
use num_bigint::BigUint;

use super::backends;
use super::cases::{Case, Cases, order, to_bytes};
use crate::Rule;
use crate::backend::model::Model;
use crate::backend::portable::U64x1;
use crate::engine::{AdmittedKey, CHUNK, Chunk};
use crate::half_size::split;
use crate::precheck::words;
use crate::scalar::{Scalar, WideScalar};
use crate::tables::{COPIES, Comb, TableMemory, build_base};
use crate::vector::{Vector, load_words};

/// Below L: the extremes, powers of two and their neighbours, and fractions of
/// 8L, which give Euclid's algorithm huge quotients.
fn edge_scalars() -> Vec<BigUint> {
    let mut edges: Vec<_> = (0..4u8)
        .flat_map(|i| [BigUint::from(i), order() - 1u8 - i])
        .collect();
    for bit in [
        10, 11, 26, 51, 52, 53, 104, 127, 128, 129, 156, 208, 230, 242, 251, 252,
    ] {
        let power = BigUint::from(1u8) << bit;
        edges.extend([&power - 1u8, &power + 1u8, power]);
    }
    for denominator in [9u128, 10, 16, 1 << 20, 3 << 24, 1 << 40, 6 << 100, 1 << 120] {
        let fraction = order() * 8u8 / denominator;
        edges.extend([&fraction + (BigUint::from(5u8) << 100), fraction]);
    }
    edges
}

fn lane_value<V: Vector>(scalar: &Scalar<V>, lane: usize) -> BigUint {
    scalar.0.iter().rev().fold(BigUint::ZERO, |value, limb| {
        (value << 52) + limb.to_array()[lane]
    })
}

#[test]
fn extreme_scalars_verify_on_both_paths() {
    let (edges, mut source) = (edge_scalars(), Cases::new(6, 0));
    // Of order 8L, so that k must be right modulo 8 too.
    let key = source.new_secret(1).encoding;
    let key_point = CompressedEdwardsY(key).decompress().unwrap();
    let dalek = |value| DalekScalar::from_canonical_bytes(to_bytes(value)).unwrap();
    let mut cases = vec![];
    for (i, k) in edges.iter().enumerate() {
        for s in [
            &edges[(i + 1) % edges.len()],
            &edges[(i * 7 + 3) % edges.len()],
        ] {
            let r = EdwardsPoint::mul_base(&dalek(s)) - key_point * dalek(k);
            let signature = [r.compress().0, to_bytes(s)].concat().try_into().unwrap();
            let case = Case {
                key,
                signature,
                message: vec![],
            };
            cases.extend([
                (case.clone(), k.clone(), true),
                (case, (k + 1u8) % order(), false),
            ]);
        }
    }
    for (backend, base_comb) in backends()
        .into_iter()
        .flat_map(|backend| [(backend, Comb::BASE), (backend, Comb::STATELESS_BASE)])
    {
        let mut engine = backend.engine(base_comb);
        let mut admitted: [_; COPIES] = std::array::from_fn(|copy| {
            let memory = TableMemory::new(Comb::KEY.len());
            AdmittedKey { key, copy, memory }
        });
        engine.build(&mut admitted);
        let copies = admitted.map(|admitted| admitted.memory);
        let mut base = TableMemory::new(COPIES * base_comb.len());
        build_base(&mut base, base_comb);
        engine.import(&mut base);
        let (sizes, has_hot_path) = ([&copies[..1], &copies], base_comb == Comb::BASE);
        for (cases, tables) in cases
            .chunks(CHUNK)
            .flat_map(|cases| sizes.map(|tables| (cases, tables)))
        {
            let items: Vec<_> = cases.iter().map(|case| case.0.item()).collect();
            let (mut challenges, mut expected) = ([[0; 64]; CHUNK], 0);
            for (i, (_, k, valid)) in cases.iter().enumerate() {
                Scalar::<U64x1>::constant(words(&to_bytes(k)))
                    .scatter(|_, line| challenges[i] = line);
                expected |= u64::from(*valid) << i;
            }
            let chunk = Chunk {
                items: &items,
                rule: Rule::Strict,
                challenges: &mut challenges,
                base: &base,
                key_tables: [tables; CHUNK],
            };
            let all: Vec<_> = (0..items.len() as u8).collect();
            // In full groups, and in sparse ones where the backend treats those apart.
            let sparse = [1, 2, 4]
                .into_iter()
                .filter(|&size| engine.lanes_run(size) < backend.lanes());
            for size in Vec::from_iter(sparse.chain([CHUNK])) {
                let (mut hot, mut cold) = (0, 0);
                for picked in all.chunks(size) {
                    if has_hot_path {
                        hot |= engine.verify_hot(&chunk, picked);
                    }
                    cold |= engine.verify_cold(&chunk, &mut picked.to_vec());
                }
                assert_eq!(cold, expected, "{backend:?}, {size} at a time");
                assert!(!has_hot_path || hot == expected, "{backend:?}, {size}");
            }
        }
    }
}

#[test]
fn wide_values_reduce_exactly() {
    let top = BigUint::from(1u8) << 512;
    let last_multiple = &top / order() * order();
    let mut values = vec![
        &top - 1u8,
        &last_multiple - 1u8,
        &last_multiple + 1u8,
        last_multiple,
    ];
    for edge in edge_scalars() {
        values.extend([
            &edge << 259,
            &edge * order(),
            &edge * order() + &edge,
            order() + edge,
        ]);
    }
    for value in values {
        let digits = value.to_u64_digits();
        let words = std::array::from_fn(|i| Model::splat(digits.get(i).copied().unwrap_or(0)));
        assert_eq!(
            lane_value(&WideScalar::from_words(&words).reduced(), 0),
            value % order()
        );
    }
}

/// Checks the halves of eight challenges, and returns the longest's bits.
fn check_half_size(challenges: &[[u8; 32]]) -> u32 {
    let k = Scalar::<Model>::from_words(&load_words(|lane| &challenges[lane % challenges.len()]));
    let half_size = split(&k);
    let modulus = order() * 8u8;
    for lane in 0..8 {
        let [c, d, k] = [half_size.c, half_size.d, k].map(|scalar| lane_value(&scalar, lane));
        assert!(c.bit(0) && c < order());
        let d = if half_size.negative >> lane & 1 == 1 {
            (&modulus - d) % &modulus
        } else {
            d
        };
        assert_eq!(c * k % &modulus, d);
    }
    half_size.c.longest().max(half_size.d.longest())
}

#[test]
fn half_size_scalars_are_right_and_nearly_always_short() {
    let edges: Vec<_> = edge_scalars().iter().map(to_bytes).collect();
    assert!(
        edges.chunks(8).map(check_half_size).max() > Some(200),
        "some edge must fall back to full size"
    );

    let mut source = Cases::new(7, 0);
    let mut random_group = || check_half_size(&[(); 8].map(|()| source.scalar().to_bytes()));
    let lengths: Vec<_> = (0..1000).map(|_| random_group()).collect();
    assert!(lengths.iter().all(|&bits| bits <= 140));
    assert!(lengths.iter().sum::<u32>() < 130 * 1000);
}

#[test]
fn wrong_half_size_scalars_are_replaced() {
    let k = Scalar::<Model>::constant(words(&Cases::new(8, 0).scalar().to_bytes()));
    let right = split(&k);
    let doubled =
        |scalar: &Scalar<Model>| Scalar::constant(words(&to_bytes(&(lane_value(scalar, 0) * 2u8))));
    let mut wrong = [right; 4];
    wrong[0].negative ^= 0xff;
    wrong[1].d.0[2] = right.d.0[2] ^ Model::splat(1);
    // Congruent, but an even c would hide a difference of order 2.
    (wrong[2].c, wrong[2].d) = (doubled(&right.c), doubled(&right.d));
    // Right modulo L, but not modulo 8.
    wrong[3].d = Scalar::constant(words(&to_bytes(&(lane_value(&right.d, 0) + order()))));
    assert!(right.c.longest() > 100);
    for half_size in wrong {
        let checked = half_size.verified_or_full_size(&k);
        let values = (
            lane_value(&checked.c, 0),
            lane_value(&checked.d, 0),
            checked.negative,
        );
        assert_eq!(values, (BigUint::from(1u8), lane_value(&k, 0), 0));
    }
}
