//! Polynomials in any number of variables, with integer coefficients.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Neg, Sub};
use std::prelude::rust_2024::*;
use std::vec;

use num_bigint::BigInt;

use super::cases::prime;

pub(crate) type Variable = u32;

/// Maps each monomial, as its variables in order, to a coefficient other than zero.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Polynomial(pub BTreeMap<Vec<Variable>, BigInt>);

impl Polynomial {
    pub(crate) fn constant(value: impl Into<BigInt>) -> Self {
        [(vec![], value.into())].into_iter().collect()
    }

    pub(crate) fn power_of_two(exponent: u32) -> Self {
        Self::constant(BigInt::from(1) << exponent)
    }

    pub(crate) fn variable(name: impl Into<Variable>) -> Self {
        [(vec![name.into()], 1.into())].into_iter().collect()
    }

    /// The same polynomial modulo p. If it has no terms, its value is a multiple of p for all
    /// values of the variables.
    pub(crate) fn modulo_p(self) -> Self {
        let p = BigInt::from(prime());
        self.0
            .into_iter()
            .map(|(monomial, coefficient)| (monomial, coefficient % &p))
            .collect()
    }
}

/// The sum of the terms.
impl FromIterator<(Vec<Variable>, BigInt)> for Polynomial {
    fn from_iter<I: IntoIterator<Item = (Vec<Variable>, BigInt)>>(terms: I) -> Self {
        let mut sum = BTreeMap::<_, BigInt>::new();
        for (mut monomial, coefficient) in terms {
            monomial.sort_unstable();
            *sum.entry(monomial).or_default() += coefficient;
        }
        sum.retain(|_, coefficient| *coefficient != BigInt::ZERO);
        Self(sum)
    }
}

impl Add for Polynomial {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.0.into_iter().chain(other.0).collect()
    }
}

impl Neg for Polynomial {
    type Output = Self;

    fn neg(self) -> Self {
        self * Self::constant(-1)
    }
}

impl Sub for Polynomial {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Polynomial {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let mut terms = vec![];
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                terms.push(([&left[..], right].concat(), a * b));
            }
        }
        terms.into_iter().collect()
    }
}
