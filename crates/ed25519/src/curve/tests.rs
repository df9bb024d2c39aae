//! Field arithmetic against big integers, with limbs at their extremes.

use std::prelude::rust_2024::*;
use std::vec;

use num_bigint::BigUint;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::{FieldElement, batch_invert};
use crate::backend::model::Model;
use crate::backend::portable::U64x1;
use crate::tests::cases::{Cases, prime, to_bytes};
use crate::vector::{Vector, load_words};

fn value<V: Vector>(element: &FieldElement<V>) -> BigUint {
    let limbs = element.0.map(|limb| limb.to_array()[0]);
    limbs
        .iter()
        .rev()
        .fold(BigUint::ZERO, |value, &limb| (value << 51) + limb)
        % prime()
}

pub(crate) fn matches_big_integers<V: Vector>() {
    const FULL: u64 = (1 << 51) - 1;
    let (mut random, p) = (Cases::new(12, 0).random, prime());
    let mut element = || {
        // The same choice in most limbs, to land on and beside 0, p / 2, p and 2p.
        let high = [
            0,
            FULL / 2,
            FULL / 2 + 1,
            FULL,
            2 * FULL,
            random.random_range(0..2 * FULL),
        ];
        let usual = *high.choose(&mut random).unwrap();
        let low = [
            0,
            1,
            FULL / 2,
            FULL / 2 + 1,
            FULL - 19,
            FULL - 18,
            FULL - 17,
            FULL,
            2 * FULL - 37,
            2 * FULL - 36,
        ];
        FieldElement(std::array::from_fn(|i| {
            V::splat(match (i, random.random_ratio(1, 6)) {
                (0, false) => *low.choose(&mut random).unwrap(),
                (0, true) => random.random_range(0..FULL),
                (_, false) => usual,
                (_, true) => *high.choose(&mut random).unwrap(),
            })
        }))
    };
    for _ in 0..3000 {
        let (a, b) = (element(), element());
        let (x, y) = (value(&a), value(&b));
        assert_eq!(value(&a.times(&b)), &x * &y % &p);
        let mut squares = [a, b];
        FieldElement::square_each(&mut squares, 1);
        assert_eq!(squares.each_ref().map(value), [&x * &x % &p, &y * &y % &p]);
        assert_eq!(value(&a.plus(&b)), (&x + &y) % &p);
        assert_eq!(value(&a.minus(&b)), (&x + &p - &y) % &p);
        assert_eq!(a.is_zero() & 1 == 1, x == BigUint::ZERO);
        assert_eq!(a.equals(&b) & 1 == 1, x == y);
        assert_eq!(a.sign_differs(&[V::splat(0); 4]) & 1 == 1, x.bit(0));
        if x != BigUint::ZERO {
            let mut quotient = [a];
            batch_invert(&b, |_| &a, &mut quotient);
            assert_eq!(value(&quotient[0]) * &x % &p, y);
        }
    }
}

/// Powers of two and their neighbours give the longest runs of halvings, and the largest weights.
pub(crate) fn inverses_differ_by_lane<V: Vector>() {
    let (p, mut random) = (prime(), Cases::new(13, 0).random);
    let mut values: Vec<BigUint> = Vec::new();
    for bit in 0..255 {
        let power = BigUint::from(1u8) << bit;
        let any = BigUint::from_bytes_le(&random.random::<[u8; 32]>()) >> bit | BigUint::from(1u8);
        values.extend([
            &p - &power,
            &power + 1u8,
            &power * 2u8 - 1u8,
            any % &p,
            power,
        ]);
    }
    let element = |values: &[BigUint]| {
        let bytes: Vec<_> = values.iter().map(to_bytes).collect();
        FieldElement::<V>::from_words(&load_words(|lane| &bytes[lane % bytes.len()]))
    };
    // Alone among ones, so that it is the very value inverted; and with different neighbours.
    let alone = values.iter().map(|value| {
        let mut lanes = vec![BigUint::from(1u8); V::LANES];
        lanes[random.random_range(0..V::LANES)] = value.clone();
        element(&lanes)
    });
    for value in alone.chain(values.chunks(V::LANES).map(element)) {
        let (one, mut inverse) = (FieldElement::small(1), [value]);
        batch_invert(&one, |_| &value, &mut inverse);
        assert_eq!(inverse[0].times(&value).equals(&one), V::ALL);
    }
}

#[test]
fn portable_field() {
    matches_big_integers::<U64x1>();
}

#[test]
fn ifma_field() {
    matches_big_integers::<Model>();
    inverses_differ_by_lane::<Model>();
}
