//! The proof that no limb overflows, no IFMA factor exceeds 52 bits, and every
//! floating-point product is split exactly.
//!
//! It is an induction. Each type has a bound on its limbs. Every function that
//! computes on limbs is run here on intervals that span its arguments' bounds,
//! and must give results within theirs. Other modules, `invert` too, make
//! elements only through these functions, so every sequence of them is covered.
//!
//! The sums, differences and negations of `Unreduced` and `Minuend` are the
//! exception. They are proved only inside their callers, so a new caller must be
//! listed here.

use std::panic::catch_unwind;

use super::field::{Factor, P, Unreduced};
use super::fma::CENTRE;
use super::{
    CachedPoint, CompletedPoint, ExtendedPoint, FieldElement, Limbs, NielsPoint, ParallelPoint,
    decompress,
};
use crate::half_size::HalfSizeScalars;
use crate::scalar::{Scalar, WideScalar};
use crate::tests::interval::{CARRIES_BEFORE_FAULT, FMA, IFMA, Interval, SERIAL};

/// A type with a bound on its limbs.
pub(super) trait Bounded: Sized {
    /// Every value within the bound.
    fn any() -> Self;
    fn check(&self);
}

fn check_limbs<const METHOD: u8>(
    limbs: &Limbs<Interval<METHOD>>,
    bounds: &Limbs<Interval<METHOD>>,
) {
    for (limb, bound) in limbs.iter().zip(bounds) {
        assert!(
            limb.max <= bound.max,
            "a result may exceed its type's bound"
        );
    }
}

macro_rules! bounded_limbs {
    ($($type:ident: $bounds:expr;)*) => {
        $(impl<const METHOD: u8> Bounded for $type<Interval<METHOD>> {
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
    Factor: [match METHOD { IFMA => (1 << 52) - 1, FMA => (1 << 51) + (1 << 18), _ => (1 << 54) - 1 }; 5];
    Unreduced: [match METHOD { IFMA => u64::MAX, FMA => u64::MAX - CENTRE, _ => (1 << 54) - 1 }; 5];
    Scalar: [52, 52, 52, 52, 48].map(|bits| (1u64 << bits) - 1);
}

macro_rules! bounded_fields {
    ($($type:ident { $($field:ident)* })*) => {
        $(impl<const METHOD: u8> Bounded for $type<Interval<METHOD>> {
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

fn field<const METHOD: u8>() {
    let a = FieldElement::<Interval<METHOD>>::any();
    let words = [Interval::<METHOD>::up_to(u64::MAX); 4];

    let mut squares = [a; 2];
    FieldElement::square_each(&mut squares, 2);
    let results = [
        FieldElement::from_words(&words),
        Unreduced([Interval::up_to(u64::MAX); 5]).element(),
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
fn formulas<const METHOD: u8>() -> [fn(); 5] {
    [
        || {
            CompletedPoint::<Interval<METHOD>>::any()
                .add(NielsPoint::any, 0, |_| ())
                .check()
        },
        || CompletedPoint::<Interval<METHOD>>::any().double().check(),
        || CompletedPoint::<Interval<METHOD>>::any().extended().check(),
        || {
            ExtendedPoint::<Interval<METHOD>>::any()
                .add(&ExtendedPoint::any())
                .check()
        },
        || ExtendedPoint::<Interval<METHOD>>::any().double().check(),
    ]
}

fn points<const METHOD: u8>() {
    formulas::<METHOD>().iter().for_each(|formula| formula());
    let (a, point) = (
        FieldElement::<Interval<METHOD>>::any(),
        CompletedPoint::<Interval<METHOD>>::any(),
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
    let portable = NielsPoint {
        sum: Factor(a.0),
        difference: Factor(a.0),
        product: Factor(a.0),
    };
    NielsPoint::from_portable_words(portable.to_words()).check();
    // Table memory holds only zeros and what `to_words` gave.
    NielsPoint::from_words(ExtendedPoint::any().niels(&a).to_words()).check();
    CompletedPoint::<Interval<METHOD>>::from_niels(&NielsPoint::any(), 0).check();
}

fn parallel_points<const METHOD: u8>() {
    let point = ParallelPoint::<Interval<METHOD>>(Bounded::any());
    point.add(&CachedPoint(Bounded::any()), 1).0.check();
    point.double().0.check();
    point.cached().0.check();
    point.completed().check();
    ParallelPoint::<Interval<METHOD>>::from_affine(&ExtendedPoint::any(), 0)
        .0
        .check();
    CachedPoint::<Interval<METHOD>>::from_niels(&NielsPoint::any())
        .0
        .check();
}

#[test]
fn the_ifma_arithmetic_stays_in_bounds() {
    field::<IFMA>();
    points::<IFMA>();
    parallel_points::<IFMA>();
}

#[test]
fn the_fma_arithmetic_stays_in_bounds() {
    field::<FMA>();
    points::<FMA>();
    parallel_points::<FMA>();
}

#[test]
fn the_portable_arithmetic_stays_in_bounds() {
    field::<SERIAL>();
    points::<SERIAL>();
}

/// All backends share this code.
#[test]
fn the_scalar_arithmetic_stays_in_bounds() {
    let word = Interval::<IFMA>::up_to(u64::MAX);
    let any = Scalar::<Interval<IFMA>>::any();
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
    for formula in formulas::<IFMA>() {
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
#[should_panic(expected = "may go below zero")]
fn the_proof_fails_when_an_fma_difference_has_too_many_terms() {
    let any = Factor::<Interval<FMA>>::any();
    let product = any.product(&any);
    let _ = product - (product + product + product + product);
}

#[test]
#[should_panic(expected = "may leave its binade")]
fn the_proof_fails_for_fma_factors_that_are_not_centred() {
    let wide = Factor([Interval::<FMA>::up_to(CENTRE + (1 << 51)); 5]);
    wide.product(&wide);
}

#[test]
#[should_panic(expected = "may overflow")]
fn the_proof_fails_for_portable_factors_with_one_more_bit() {
    let wide = Factor([Interval::<SERIAL>::up_to(1 << 55); 5]);
    wide.product(&wide);
}
