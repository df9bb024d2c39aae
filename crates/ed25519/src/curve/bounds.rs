//! The proof that no limb overflows and no IFMA factor exceeds 52 bits.
//!
//! It is an induction. Each type has a bound on its limbs. Every function that
//! computes on limbs is run here on intervals that span its arguments' bounds,
//! and must give results within theirs. Other modules, `invert` too, make
//! elements only through these functions, so every sequence of them is covered.
//!
//! The sums, differences and negations of `Unreduced` are the exception. They are
//! proved only inside their callers, so a new caller must be listed here.

use std::panic::catch_unwind;

use super::field::{Factor, P, Unreduced};
use super::{CompletedPoint, ExtendedPoint, FieldElement, Limbs, NielsPoint, decompress};
use crate::half_size::HalfSizeScalars;
use crate::scalar::{Scalar, WideScalar};
use crate::tests::interval::{CARRIES_BEFORE_FAULT, Interval};

/// A type with a bound on its limbs.
trait Bounded: Sized {
    /// Every value within the bound.
    fn any() -> Self;
    fn check(&self);
}

fn check_limbs<const IFMA: bool>(limbs: &Limbs<Interval<IFMA>>, bounds: &Limbs<Interval<IFMA>>) {
    for (limb, bound) in limbs.iter().zip(bounds) {
        assert!(
            limb.max <= bound.max,
            "a result may exceed its type's bound"
        );
    }
}

macro_rules! bounded_limbs {
    ($($type:ident: $bounds:expr;)*) => {
        $(impl<const IFMA: bool> Bounded for $type<Interval<IFMA>> {
            fn any() -> Self {
                Self($bounds.map(Interval::up_to))
            }

            fn check(&self) {
                check_limbs(&self.0, &Self::any().0);
            }
        })*
    };
}

bounded_limbs! {
    FieldElement: P.map(|limb| 2 * limb);
    Factor: [(1 << if IFMA { 52 } else { 54 }) - 1; 5];
    Unreduced: [if IFMA { u64::MAX } else { (1 << 54) - 1 }; 5];
    Scalar: [52, 52, 52, 52, 48].map(|bits| (1u64 << bits) - 1);
}

macro_rules! bounded_fields {
    ($($type:ident { $($field:ident)* })*) => {
        $(impl<const IFMA: bool> Bounded for $type<Interval<IFMA>> {
            fn any() -> Self {
                Self { $($field: Bounded::any()),* }
            }

            fn check(&self) {
                $(self.$field.check();)*
            }
        })*
    };
}

bounded_fields! {
    CompletedPoint { e f g h }
    ExtendedPoint { x y z t }
    NielsPoint { sum difference product }
}

fn field<const IFMA: bool>() {
    let a = FieldElement::<Interval<IFMA>>::any();
    let words = [Interval::<IFMA>::up_to(u64::MAX); 4];

    let mut squares = [a; 2];
    FieldElement::square_each(&mut squares, 2);
    let results = [
        FieldElement::from_words(&words),
        a.plus(&a),
        a.minus(&a),
        a.negated_in(0),
        a.times(&a),
        squares[0],
        squares[1],
    ];
    results.iter().for_each(Bounded::check);
    a.factor().check();
    a.equals(&a);
    a.is_zero();
    a.sign_differs(&words);
    decompress(&[words; 2])
        .iter()
        .for_each(|(point, _)| point.check());
}

/// The formulas that carry by hand. Each result is multiplied next.
fn formulas<const IFMA: bool>() -> [fn(); 5] {
    [
        || {
            CompletedPoint::<Interval<IFMA>>::any()
                .add(NielsPoint::any, 0)
                .check()
        },
        || CompletedPoint::<Interval<IFMA>>::any().double().check(),
        || CompletedPoint::<Interval<IFMA>>::any().extended().check(),
        || {
            ExtendedPoint::<Interval<IFMA>>::any()
                .add(&ExtendedPoint::any())
                .check()
        },
        || ExtendedPoint::<Interval<IFMA>>::any().double().check(),
    ]
}

fn points<const IFMA: bool>() {
    formulas::<IFMA>().iter().for_each(|formula| formula());
    let (a, point) = (
        FieldElement::<Interval<IFMA>>::any(),
        CompletedPoint::<Interval<IFMA>>::any(),
    );
    let (numerator, denominator) = point.x_fraction();
    numerator.check();
    denominator.check();
    point.has_y(&a);
    point.has_small_order();
    for extended in [
        ExtendedPoint::identity(),
        ExtendedPoint::from_affine(&a, &a),
        ExtendedPoint::any().negated_in(0),
    ] {
        extended.check();
    }
    // Table memory holds only zeros and what `to_words` gave.
    NielsPoint::from_words(ExtendedPoint::any().niels(&a).to_words()).check();
    CompletedPoint::<Interval<IFMA>>::from_niels(&NielsPoint::any(), 0).check();
}

#[test]
fn the_ifma_arithmetic_stays_in_bounds() {
    field::<true>();
    points::<true>();
}

#[test]
fn the_portable_arithmetic_stays_in_bounds() {
    field::<false>();
    points::<false>();
}

/// Both backends share this code.
#[test]
fn the_scalar_arithmetic_stays_in_bounds() {
    let word = Interval::<true>::up_to(u64::MAX);
    let any = Scalar::<Interval<true>>::any();
    Scalar::from_words(&[word; 4]).check();
    WideScalar::from_words(&[word; 8]).reduced().check();
    any.product(&any).reduced().check();
    any.odd_or_negated().0.check();
    let half_size = HalfSizeScalars {
        c: any,
        d: any,
        negative: 0,
    }
    .verified_or_full_size(&any);
    half_size.c.check();
    half_size.d.check();
}

#[test]
fn the_proof_fails_without_any_one_carry() {
    let mut carries = 0;
    for formula in formulas::<true>() {
        for carry in 0.. {
            CARRIES_BEFORE_FAULT.set(carry);
            let proved = catch_unwind(formula).is_ok();
            if CARRIES_BEFORE_FAULT.get() >= 0 {
                break;
            }
            assert!(!proved, "carry {carry} was left out unnoticed");
            carries += 1;
        }
    }
    assert_eq!(carries, 7 + 8 + 6 + 7 + 3);
}

#[test]
#[should_panic(expected = "may overflow")]
fn the_proof_fails_for_portable_factors_with_one_more_bit() {
    let wide = Factor([Interval::<false>::up_to(1 << 55); 5]);
    wide.product(&wide);
}
