//! The proof that products, squares and carries are right modulo p, and that the point formulas
//! are the group law.
//!
//! The real code runs on symbols, so each result is a polynomial in the inputs, and must equal the
//! polynomial that defines the operation. The inputs span their types' bounds, which `bounds`
//! shows to cover every value that occurs. Products are proved first, limb by limb, and the point
//! formulas then rely on that.

use std::panic::catch_unwind;

use num_bigint::BigUint;

use super::bounds::Bounded;
use super::field::{Factor, Unreduced};
use super::{
    CachedPoint, CompletedPoint, ExtendedPoint, FieldElement, Limbs, NielsPoint, ParallelPoint,
    fma, ifma, serial,
};
use crate::tests::cases::prime;
use crate::tests::interval::{FMA, IFMA, Interval, SERIAL};
use crate::tests::polynomial::{Polynomial, Variable};
use crate::tests::symbol::{CONSTANTS, Symbol, WRONG_CONSTANT};
use crate::vector::Mask;

/// The variables for projective denominators, none of which is zero.
const SCALES: [char; 4] = ['f', 'g', 'z', 'w'];
/// A mask under which lane 1 is negated and lane 0 is not.
const LANE_1: Mask = 0b10;

#[track_caller]
fn assert_congruent(found: Polynomial, expected: Polynomial) {
    let difference = (found - expected).modulo_p();
    assert!(difference.0.is_empty(), "a result is wrong modulo p");
}

fn element<const M: u8>(value: Polynomial) -> FieldElement<Symbol<M>> {
    FieldElement(Symbol::limbs_for(FieldElement::any().0, |_| value.clone()))
}

fn unreduced<const M: u8>(value: impl Fn(usize) -> Polynomial) -> Unreduced<Symbol<M>> {
    Unreduced(Symbol::limbs_for(Unreduced::any().0, value))
}

fn factor<const M: u8>(value: impl Fn(usize) -> Polynomial) -> Factor<Symbol<M>> {
    let raised = |lane| value(lane) + Symbol::<M>::factor_offset();
    Factor(Symbol::limbs_for(Factor::any().0, raised))
}

fn value<const M: u8>(limbs: &Limbs<Symbol<M>>) -> Polynomial {
    Symbol::value(limbs, 0)
}

fn factor_value<const M: u8>(factor: &Factor<Symbol<M>>) -> Polynomial {
    Symbol::factor_value(&factor.0, 0)
}

type Multiply<V> = fn(&Limbs<V>, &Limbs<V>) -> Limbs<V>;

fn products<const M: u8>(
    multiply: Multiply<Symbol<M>>,
    square: fn(&Limbs<Symbol<M>>) -> Limbs<Symbol<M>>,
) {
    let [a, b] = [(); 2].map(|()| Factor(Factor::<Interval<M>>::any().0.map(Symbol::any)));
    let (a_value, b_value) = (factor_value(&a), factor_value(&b));
    assert_congruent(value(&multiply(&a.0, &b.0)), a_value.clone() * b_value);
    assert_congruent(value(&square(&a.0)), a_value.clone() * a_value);
}

/// The carries, the conversions between the types, and the operations of `FieldElement`.
fn field<const M: u8>() {
    let (a, b) = (|| Polynomial::variable('a'), || Polynomial::variable('b'));
    let sum = unreduced::<M>(|_| a());
    assert_congruent(factor_value(&sum.reduce()), a());
    assert_congruent(value(&sum.element().0), a());
    assert_congruent(value(&factor::<M>(|_| a()).element().0), a());

    let mut both = [element::<M>(a()), element(b())];
    let [first, second] = both;
    assert_congruent(factor_value(&first.factor()), a());
    assert_congruent(value(&first.plus(&second).0), a() + b());
    assert_congruent(value(&first.minus(&second).0), a() - b());
    assert_congruent(value(&first.times(&second).0), a() * b());
    FieldElement::square_each(&mut both, 2);
    assert_congruent(value(&both[0].0), a() * a() * a() * a());
    assert_congruent(value(&both[1].0), b() * b() * b() * b());
}

fn inverse(value: u32) -> Polynomial {
    Polynomial::constant(BigUint::from(value).modpow(&(prime() - 2u8), &prime()))
}

/// The curve's d, from its definition in RFC 8032 and not from the code's constants.
fn d() -> Polynomial {
    Polynomial::constant(-121_665) * inverse(121_666)
}

/// The variables for a point's x and y.
type Names = [char; 2];
const FIRST: Names = ['x', 'y'];
const SECOND: Names = ['u', 'v'];

/// A point's x and y, each as a numerator and a denominator.
#[derive(Clone)]
struct Fractions([[Polynomial; 2]; 2]);

impl Fractions {
    fn of(point: Names) -> Self {
        Self(point.map(|name| [Polynomial::variable(name), Polynomial::constant(1)]))
    }

    /// The addition law of RFC 8032, section 3, with a = -1.
    fn sum(first: Names, second: Names) -> Self {
        let [x, y, u, v] = [first[0], first[1], second[0], second[1]]
            .map(|name| move || Polynomial::variable(name));
        let (one, product) = (Polynomial::constant(1), d() * x() * y() * u() * v());
        Self([
            [x() * v() + y() * u(), one.clone() + product.clone()],
            [y() * v() + x() * u(), one - product],
        ])
    }

    /// The sum of a point and itself, simplified by the curve's equation.
    fn double(point: Names) -> Self {
        let [x, y] = point.map(|name| move || Polynomial::variable(name));
        let zero = y() * y() - x() * x() - Polynomial::constant(1) - d() * x() * x() * y() * y();
        let Self([[e, g], [h, f]]) = Self::sum(point, point);
        Self([[e, g + zero.clone()], [h, f - zero]])
    }

    fn negated(self) -> Self {
        let Self([[e, g], y]) = self;
        Self([[-e, g], y])
    }

    #[track_caller]
    fn assert_in<const M: u8>(self, point: &CompletedPoint<Symbol<M>>, lane: usize) {
        let Self([x, y]) = self;
        let [e, h] = [point.e, point.h].map(|numerator| Symbol::value(&numerator.0, lane));
        let [g, f] =
            [point.g, point.f].map(|denominator| Symbol::factor_value(&denominator.0, lane));
        assert_same_fraction([e, g], x);
        assert_same_fraction([h, f], y);
    }
}

/// Cross-multiplying would let 0 / 0 pass. So `found` must be `expected` with both its parts
/// multiplied by one term that cannot be zero: a constant times some of the `SCALES`.
#[track_caller]
fn assert_same_fraction(found: [Polynomial; 2], expected: [Polynomial; 2]) {
    let [found, expected] = [found, expected].map(|fraction| fraction.map(Polynomial::modulo_p));
    let (monomial, coefficient) = found[1].0.first_key_value().expect("a denominator is zero");
    let is_scale = |variable: &Variable| SCALES.map(Variable::from).contains(variable);
    let (scales, rest) = monomial.iter().copied().partition(is_scale);
    let divisor = expected[1]
        .0
        .get(&rest)
        .expect("a result is wrong modulo p");
    let divisor = Polynomial::constant(divisor.clone());
    let multiplier: Polynomial = [(scales, coefficient.clone())].into_iter().collect();
    for (found, expected) in found.into_iter().zip(expected) {
        assert_congruent(found * divisor.clone(), expected * multiplier.clone());
    }
}

/// A point's e, h, f and g.
fn completed_coordinates(point: Names) -> [Polynomial; 4] {
    let [x, y, f, g] = [point[0], point[1], 'f', 'g'].map(Polynomial::variable);
    [x * g.clone(), y * f.clone(), f, g]
}

fn extended<const M: u8>(point: Names, z: char) -> ExtendedPoint<Symbol<M>> {
    let [x, y, z] = [point[0], point[1], z].map(|name| move || Polynomial::variable(name));
    let [x, y, z, t] = [x() * z(), y() * z(), z(), x() * y() * z()].map(element);
    ExtendedPoint { x, y, z, t }
}

/// The sum, the difference and the product that a table holds for the point (x, y).
fn niels_coordinates([x, y]: [Polynomial; 2]) -> [Polynomial; 3] {
    let halves = [y.clone() + x.clone(), y.clone() - x.clone()];
    let [sum, difference] = halves.map(|twice| twice * inverse(2));
    [sum, difference, d() * x * y]
}

fn niels<const M: u8>(point: Names) -> NielsPoint<Symbol<M>> {
    let [sum, difference, product] =
        niels_coordinates(point.map(Polynomial::variable)).map(|value| factor(|_| value.clone()));
    NielsPoint {
        sum,
        difference,
        product,
    }
}

fn points<const M: u8>() {
    let [e, h, f, g] = completed_coordinates(FIRST);
    let [e, h] = [e, h].map(|value| unreduced::<M>(|_| value.clone()));
    let [f, g] = [f, g].map(|value| factor(|_| value.clone()));
    let (point, sum) = (CompletedPoint { e, f, g, h }, Fractions::sum(FIRST, SECOND));
    for (expected, found) in [
        (sum.clone(), point.add(|| niels(SECOND), LANE_1, |_| ())),
        (
            Fractions::of(FIRST),
            CompletedPoint::from_niels(&niels(FIRST), LANE_1),
        ),
    ] {
        expected.clone().assert_in(&found, 0);
        expected.negated().assert_in(&found, 1);
    }
    Fractions::double(FIRST).assert_in(&point.double(), 0);

    let (first, second) = (extended::<M>(FIRST, 'z'), extended(SECOND, 'w'));
    sum.clone().assert_in(&first.add(&second), 0);
    sum.negated()
        .assert_in(&first.negated_in(1).add(&second.negated_in(1)), 0);
    Fractions::double(FIRST).assert_in(&first.double(), 0);

    let [x, y] = FIRST.map(|name| move || Polynomial::variable(name));
    for found in [
        point.extended(),
        ExtendedPoint::from_affine(&element(x()), &element(y())),
    ] {
        for (coordinate, expected) in [(found.x, x()), (found.y, y()), (found.t, x() * y())] {
            let found = [value(&coordinate.0), value(&found.z.0)];
            assert_same_fraction(found, [expected, Polynomial::constant(1)]);
        }
    }

    // With i for the inverse of z, the affine point is (x z i, y z i).
    let [z, i] = ['z', 'i'].map(|name| move || Polynomial::variable(name));
    let entry = first.niels(&ExtendedPoint::niels_scale().times(&element(i())));
    let expected = niels_coordinates([x() * z() * i(), y() * z() * i()]);
    for (found, expected) in [entry.sum, entry.difference, entry.product]
        .iter()
        .zip(expected)
    {
        assert_congruent(factor_value(found), expected);
    }
}

fn parallel_points<const M: u8>() {
    let coordinates = completed_coordinates(FIRST);
    let point = ParallelPoint(unreduced::<M>(|lane| coordinates[lane].clone()));
    Fractions::double(FIRST).assert_in(&point.double().completed(), 0);

    let [u, v] = SECOND.map(|name| element(Polynomial::variable(name)));
    let second = ParallelPoint::from_affine(&ExtendedPoint::from_affine(&u, &v), 0);
    let sum = Fractions::sum(FIRST, SECOND);
    for entry in [second.cached(), CachedPoint::from_niels(&niels(SECOND))] {
        sum.clone().assert_in(&point.add(&entry, 0).completed(), 0);
        sum.clone()
            .negated()
            .assert_in(&point.add(&entry, 1).completed(), 0);
    }
    // Here the cached point is the one whose z is not 1.
    sum.assert_in(&second.add(&point.cached(), 0).completed(), 0);
}

const IFMA_PROOFS: [fn(); 5] = [
    || products::<IFMA>(ifma::multiply::<_, false>, ifma::square::<_, false>),
    || products::<IFMA>(ifma::multiply::<_, true>, ifma::square::<_, true>),
    field::<IFMA>,
    points::<IFMA>,
    parallel_points::<IFMA>,
];
const FMA_PROOFS: [fn(); 4] = [
    || products::<FMA>(fma::multiply::<_, false>, fma::square::<_, false>),
    field::<FMA>,
    points::<FMA>,
    parallel_points::<FMA>,
];
const PORTABLE_PROOFS: [fn(); 3] = [
    || products::<SERIAL>(serial::multiply, serial::square),
    field::<SERIAL>,
    points::<SERIAL>,
];

#[test]
fn the_ifma_arithmetic_is_right() {
    IFMA_PROOFS.iter().for_each(|proof| proof());
}

#[test]
fn the_fma_arithmetic_is_right() {
    FMA_PROOFS.iter().for_each(|proof| proof());
}

#[test]
fn the_portable_arithmetic_is_right() {
    PORTABLE_PROOFS.iter().for_each(|proof| proof());
}

#[test]
fn the_proof_fails_with_any_one_constant_wrong() {
    let mut planted = 0;
    for proof in [&IFMA_PROOFS[..], &FMA_PROOFS, &PORTABLE_PROOFS].concat() {
        CONSTANTS.take();
        WRONG_CONSTANT.set(None);
        proof();
        for constant in CONSTANTS.take() {
            WRONG_CONSTANT.set(Some(constant));
            assert!(catch_unwind(proof).is_err(), "{constant:#x} went unnoticed");
            planted += 1;
        }
    }
    assert!(planted > 100, "only {planted} constants were tried");
}
