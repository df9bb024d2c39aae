//! A [`Vector`] whose lanes hold polynomials in the unknown inputs.
//!
//! Each symbol has an [`Interval`] too, which panics if an operation could overflow. So a lane's
//! polynomial is its exact value as an integer. An operation that is no polynomial, such as a
//! shift, brings in a new variable for its quotient. Nothing more is assumed of that variable, so
//! an identity that holds for all its values holds for the true one.

use std::array;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};
use std::prelude::rust_2024::*;

use super::cases::prime;
use super::interval::{DoubleBound, FMA, Interval, carries_by_method, unneeded_by_the_proofs};
use super::polynomial::{Polynomial, Variable};
use crate::curve::Limbs;
use crate::curve::fma::{CENTRE, Fused, HIGH_ZERO, LOW_ZERO, Term};
use crate::curve::serial::Word;
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

std::thread_local! {
    /// The variables below this first value are the letters that a proof names itself.
    static NEXT_VARIABLE: Cell<Variable> = const { Cell::new(128) };
    static QUOTIENTS: RefCell<HashMap<(Polynomial, u32), Polynomial>> = RefCell::default();
    /// Every constant that the code under proof has used.
    pub static CONSTANTS: RefCell<BTreeSet<u64>> = RefCell::default();
    /// A constant that the code under proof gets with its lowest bit flipped.
    pub static WRONG_CONSTANT: Cell<Option<u64>> = const { Cell::new(None) };
}

fn unknown() -> Polynomial {
    Polynomial::variable(NEXT_VARIABLE.replace(NEXT_VARIABLE.get() + 1))
}

/// The variable for `dividend` / 2^`bits`, rounded down. The same division gives the same one.
fn quotient(dividend: Polynomial, bits: u32) -> Polynomial {
    QUOTIENTS.with_borrow_mut(|known| {
        known
            .entry((dividend, bits))
            .or_insert_with(unknown)
            .clone()
    })
}

/// A vector must be `Copy`, so its polynomials are leaked.
type Lanes = &'static [Polynomial; 4];

fn lanes(value: impl FnMut(usize) -> Polynomial) -> Lanes {
    Box::leak(Box::new(array::from_fn(value)))
}

/// Four lanes, which make one quad. Like its range, the polynomial of a float is that of its
/// value plus `CENTRE`.
#[derive(Clone, Copy)]
pub(crate) struct Symbol<const METHOD: u8> {
    range: Interval<METHOD>,
    lanes: Lanes,
}

impl<const METHOD: u8> Symbol<METHOD> {
    fn new(range: Interval<METHOD>, value: impl FnMut(usize) -> Polynomial) -> Self {
        let lanes = match range.exact() {
            Some(only) => lanes(|_| Polynomial::constant(only)),
            None => lanes(value),
        };
        Self { range, lanes }
    }

    /// Any value in `range`.
    pub(crate) fn any(range: Interval<METHOD>) -> Self {
        Self::new(range, |_| unknown())
    }

    fn lane(self, lane: usize) -> Polynomial {
        self.lanes[lane].clone()
    }

    /// The number that `limbs` stand for in `lane`, modulo p.
    pub(crate) fn value(limbs: &Limbs<Self>, lane: usize) -> Polynomial {
        for limb in limbs {
            limb.range.unwrapped();
        }
        weighted(|i| limbs[i].lane(lane)).modulo_p()
    }

    /// The number that the limbs of a factor stand for in `lane`, modulo p.
    pub(crate) fn factor_value(limbs: &Limbs<Self>, lane: usize) -> Polynomial {
        Self::value(limbs, lane) - Self::factor_offset()
    }

    pub(crate) fn factor_offset() -> Polynomial {
        weighted(|_| Polynomial::constant(if METHOD == FMA { CENTRE } else { 0 }))
    }

    /// Any limbs in `ranges` that stand for `value(lane)` modulo p. The upper four are unknown,
    /// and the lowest makes up the difference, with an unknown multiple of p.
    pub(crate) fn limbs_for(
        ranges: Limbs<Interval<METHOD>>,
        value: impl Fn(usize) -> Polynomial,
    ) -> Limbs<Self> {
        let mut limbs = ranges.map(Self::any);
        limbs[0] = Self::new(ranges[0], |lane| {
            let upper = weighted(|i| limbs[i].lane(lane)) - limbs[0].lane(lane);
            value(lane) + unknown() * Polynomial::constant(prime()) - upper
        });
        limbs
    }

    /// Stands in for a multiplication with its own proof, which keeps the polynomials small.
    fn proved_product(
        ranges: Limbs<Interval<METHOD>>,
        a: &Limbs<Self>,
        b: &Limbs<Self>,
    ) -> Limbs<Self> {
        Self::limbs_for(ranges, |lane| {
            Self::factor_value(a, lane) * Self::factor_value(b, lane)
        })
    }

    fn ranges(limbs: &Limbs<Self>) -> Limbs<Interval<METHOD>> {
        limbs.map(|limb| limb.range)
    }

    /// The bits of a product from the 52nd on, which are a constant if the ranges say so.
    fn high_half(a: Self, b: Self) -> Self {
        let range = Interval::splat(0).add_product_high(a.range, b.range);
        Self::new(range, |lane| quotient(a.lane(lane) * b.lane(lane), 52))
    }

    fn from_constants(range: Interval<METHOD>) -> Self {
        Self::new(range, |_| {
            unreachable!("a bitwise operation is no polynomial")
        })
    }
}

fn weighted(limb: impl Fn(usize) -> Polynomial) -> Polynomial {
    (0..5).fold(Polynomial::default(), |sum, i| {
        sum + limb(i) * Polynomial::power_of_two(51 * i as u32)
    })
}

macro_rules! symbol_operators {
    ($($trait:ident::$method:ident($a:ident, $b:ident: $right:ty) => $body:expr;)*) => {
        $(impl<const METHOD: u8> $trait<$right> for Symbol<METHOD> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, $b: $right) -> Self {
                let $a = self;
                $body
            }
        })*
    };
}

symbol_operators! {
    Add::add(a, b: Self) => Self::new(a.range + b.range, |lane| a.lane(lane) + b.lane(lane));
    Sub::sub(a, b: Self) => Self::new(a.range - b.range, |lane| a.lane(lane) - b.lane(lane));
    Shr::shr(a, bits: u32) => Self::new(a.range >> bits, |lane| quotient(a.lane(lane), bits));
    Shl::shl(a, bits: u32) => Self::from_constants(a.range << bits);
    BitAnd::bitand(a, b: Self) => Self::from_constants(a.range & b.range);
    BitOr::bitor(a, b: Self) => Self::from_constants(a.range | b.range);
    BitXor::bitxor(a, b: Self) => Self::from_constants(a.range ^ b.range);
}

impl<const METHOD: u8> Vector for Symbol<METHOD> {
    const LANES: usize = 4;
    const MINUEND_IS_BIASED: bool = Interval::<METHOD>::MINUEND_IS_BIASED;
    const BIAS_SHIFT: u32 = Interval::<METHOD>::BIAS_SHIFT;

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(never)]
    fn splat(value: u64) -> Self {
        CONSTANTS.with_borrow_mut(|constants| constants.insert(value));
        let is_wrong = WRONG_CONSTANT.get() == Some(value);
        Self::from_constants(Interval::splat(value ^ u64::from(is_wrong)))
    }

    fn equals(self, _: Self) -> Mask {
        unreachable!("a comparison is no polynomial")
    }

    fn less_than(self, _: Self) -> Mask {
        unreachable!("a comparison is no polynomial")
    }

    #[inline(never)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        Self::new(
            Interval::select(mask, if_set.range, if_clear.range),
            |lane| [if_clear, if_set][usize::from(mask >> lane & 1)].lane(lane),
        )
    }

    fn permute(self, source: impl Fn(usize) -> usize) -> Self {
        Self::new(self.range, |lane| self.lane(source(lane) % Self::LANES))
    }

    #[inline(never)]
    fn low_bits(self, count: u32) -> Self {
        let rest = self >> count;
        Self::new(self.range.low_bits(count), |lane| {
            self.lane(lane) - rest.lane(lane) * Polynomial::power_of_two(count)
        })
    }

    #[inline(never)]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        let high = Self::high_half(a, b);
        Self::new(self.range.add_product_low(a.range, b.range), |lane| {
            self.lane(lane) + a.lane(lane) * b.lane(lane)
                - high.lane(lane) * Polynomial::power_of_two(52)
        })
    }

    fn add_product_high(self, a: Self, b: Self) -> Self {
        self + Self::high_half(a, b)
    }

    #[inline(never)]
    fn times_19(self) -> Self {
        Self::new(self.range.times_19(), |lane| {
            self.lane(lane) * Polynomial::constant(19)
        })
    }

    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        Self::proved_product(Interval::multiply(&Self::ranges(a), &Self::ranges(b)), a, b)
    }

    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        Self::proved_product(Interval::square(&Self::ranges(a)), a, a)
    }

    fn multiply_minuend(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        Self::proved_product(
            Interval::multiply_minuend(&Self::ranges(a), &Self::ranges(b)),
            a,
            b,
        )
    }

    fn square_minuend(a: &Limbs<Self>) -> Limbs<Self> {
        Self::proved_product(Interval::square_minuend(&Self::ranges(a)), a, a)
    }

    carries_by_method!();
    unneeded_by_the_proofs!();
}

#[derive(Clone, Copy)]
pub(crate) struct DoubleSymbol(DoubleBound, Lanes);

impl Add for DoubleSymbol {
    type Output = Self;

    #[inline(never)]
    fn add(self, other: Self) -> Self {
        Self(
            self.0 + other.0,
            lanes(|lane| self.1[lane].clone() + other.1[lane].clone()),
        )
    }
}

impl<const METHOD: u8> Word for Symbol<METHOD> {
    type Double = DoubleSymbol;

    fn widen(self) -> DoubleSymbol {
        DoubleSymbol(self.range.widen(), self.lanes)
    }

    #[inline(never)]
    fn product(self, other: Self) -> DoubleSymbol {
        let product = lanes(|lane| self.lane(lane) * other.lane(lane));
        DoubleSymbol(self.range.product(other.range), product)
    }

    fn split(DoubleSymbol(bound, column): DoubleSymbol) -> (Self, Self) {
        let (low, rest) = Interval::split(bound);
        let rest = Self::any(rest);
        let low = Self::new(low, |lane| {
            column[lane].clone() - rest.lane(lane) * Polynomial::power_of_two(51)
        });
        (low, rest)
    }
}

impl<const METHOD: u8> Fused for Symbol<METHOD> {
    fn to_signed_float(self) -> Self {
        Self {
            range: self.range.to_signed_float(),
            ..self
        }
    }

    fn to_unsigned_integer(self) -> Self {
        self.to_signed_float()
    }

    #[inline(never)]
    fn split_sum(first: Term<Self>, second: Option<Term<Self>>) -> [Self; 2] {
        let ranges = |term: Term<Self>| Term {
            left: term.left.range,
            right: term.right.range,
            doubled: term.doubled,
        };
        let [high, low] = Interval::split_sum(ranges(first), second.map(ranges));
        let high = Self::any(high);
        let low = Self::new(low, |lane| {
            let signed = |limb: Self| limb.lane(lane) - Polynomial::constant(CENTRE);
            let sum = [first]
                .into_iter()
                .chain(second)
                .fold(Polynomial::default(), |sum, term| {
                    sum + signed(term.left)
                        * signed(term.right)
                        * Polynomial::power_of_two(term.doubled.into())
                });
            let high = high.lane(lane) - Polynomial::constant(HIGH_ZERO.to_bits());
            sum - high * Polynomial::power_of_two(51) + Polynomial::constant(LOW_ZERO.to_bits())
        });
        [high, low]
    }

    /// The polynomial wraps when the range's minimum does, so it stays within the range's width
    /// above that minimum. It is the lane's value again once the range no longer straddles 2^64.
    #[inline(never)]
    fn wrapping_add(self, other: Self) -> Self {
        let (_, wraps) = self.range.min.overflowing_add(other.range.min);
        Self::new(self.range.wrapping_add(other.range), |lane| {
            self.lane(lane) + other.lane(lane) - Polynomial::constant(u128::from(wraps) << 64)
        })
    }

    fn wrapping_times_19(self) -> Self {
        (1..19).fold(self, |sum, _| sum.wrapping_add(self))
    }
}
