//! The instructions against wide integers. The bounds proof relies on what
//! these operations promise.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::*;
use crate::curve::tests::{inverses_differ_by_lane, matches_big_integers};
use crate::tests::cases::Cases;

fn supported() -> bool {
    let supported = Avx2::detect().is_some();
    if !supported {
        sigverify_testkit::say_skipped("this CPU lacks AVX2 or FMA");
    }
    supported
}

#[test]
fn field() {
    if supported() {
        matches_big_integers::<U64x4>();
        inverses_differ_by_lane::<U64x4>();
    }
}

/// Limbs at the ends of their range, and pairs whose products are ties in the rounding.
#[test]
fn sums_of_products_split_exactly() {
    if !supported() {
        return;
    }
    const CENTRE: i64 = fma::CENTRE as i64;
    const MOST: i64 = CENTRE + (1 << 18);
    let mut random = Cases::new(14, 0).random;
    let mut limb = || {
        let (any, odd) = (
            random.random_range(-CENTRE..MOST),
            random.random_range(-99..99) | 1,
        );
        let limbs = [
            -CENTRE,
            1 - CENTRE,
            -1,
            0,
            1,
            CENTRE,
            MOST,
            odd,
            odd << 25,
            any,
            any,
        ];
        let value = *limbs.choose(&mut random).unwrap();
        let unsigned = U64x4::splat((value + CENTRE) as u64);
        let float = unsigned.to_signed_float();
        assert_eq!(f64::from_bits(float.to_array()[3]), value as f64);
        assert_eq!(float.to_unsigned_integer().equals(unsigned), U64x4::ALL);
        (float, i128::from(value))
    };
    for round in 0..100_000 {
        let [first, second] = [round % 2 == 1, false].map(|doubled| {
            let ((left, a), (right, b)) = (limb(), limb());
            (
                Term {
                    left,
                    right,
                    doubled,
                },
                (a * b) << u8::from(doubled),
            )
        });
        for (other, sum) in [(None, first.1), (Some(second.0), first.1 + second.1)] {
            let [high, low] = U64x4::split_sum(first.0, other).map(|bits| bits.to_array()[3]);
            let high = i128::from(high) - i128::from(HIGH_ZERO.to_bits());
            let low = i128::from(low) - i128::from(LOW_ZERO.to_bits());
            assert_eq!((high << 51) + low, sum);
            assert!(low.abs() <= 1 << (50 + u8::from(other.is_some())));
        }
    }
}

#[test]
fn products_of_52_bits_are_exact() {
    if !supported() {
        return;
    }
    const FULL: u64 = (1 << 52) - 1;
    let mut random = Cases::new(15, 0).random;
    for _ in 0..10_000 {
        let [a, b] = [(); 2].map(|()| {
            let values = [
                0,
                1,
                FULL,
                FULL >> 26,
                FULL << 26 & FULL,
                random.random::<u64>() & FULL,
            ];
            *values.choose(&mut random).unwrap()
        });
        let halves = U64x4::splat(a).product_52(U64x4::splat(b));
        let product = u128::from(a) * u128::from(b);
        let expected = [product as u64 & FULL, (product >> 52) as u64];
        assert_eq!(halves.map(|half| half.to_array()[3]), expected);
    }
}
