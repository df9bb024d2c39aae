//! A [`Vector`] that holds every value of a range at once.
//!
//! Running the real arithmetic on it covers all inputs in those ranges. It
//! panics wherever some input could overflow a sum or a product, take a
//! difference below zero, or put more than 52 bits into an IFMA.

use std::cell::Cell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

use crate::curve::serial::{self, Word};
use crate::curve::{Limbs, ifma};
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

/// With `IFMA` it stands for the AVX-512 backend, else for the portable one.
#[derive(Clone, Copy, Debug)]
pub struct Interval<const IFMA: bool> {
    pub min: u64,
    pub max: u64,
}

std::thread_local! {
    /// Counts down at each carry; the one that finds it at 0 is left out.
    pub static CARRIES_BEFORE_FAULT: Cell<i64> = const { Cell::new(-1) };
}

const IFMA_MAX: u64 = (1 << 52) - 1;

impl<const IFMA: bool> Interval<IFMA> {
    pub fn up_to(max: u64) -> Self {
        Self { min: 0, max }
    }

    fn exact(self) -> Option<u64> {
        (self.min == self.max).then_some(self.min)
    }

    /// A bitwise operation sets no bit above the highest of `max`.
    fn bitwise(self, other: Self, op: fn(u64, u64) -> u64, max: u64) -> Self {
        match (self.exact(), other.exact()) {
            (Some(a), Some(b)) => Self::splat(op(a, b)),
            _ => Self::up_to(max),
        }
    }

    fn spread(self, other: Self) -> u64 {
        u64::MAX.unbounded_shr((self.max | other.max).leading_zeros())
    }

    fn ifma_product(self, other: Self) -> u128 {
        assert!(
            self.max <= IFMA_MAX && other.max <= IFMA_MAX,
            "an IFMA factor may exceed 52 bits"
        );
        self.product(other).0
    }
}

macro_rules! interval_operators {
    ($($trait:ident::$method:ident($a:ident, $b:ident: $right:ty) => $body:expr;)*) => {
        $(impl<const IFMA: bool> $trait<$right> for Interval<IFMA> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, $b: $right) -> Self {
                let $a = self;
                $body
            }
        })*
    };
}

interval_operators! {
    Add::add(a, b: Self) => Self {
        max: a.max.checked_add(b.max).expect("a sum may overflow"),
        min: a.min + b.min,
    };
    Sub::sub(a, b: Self) => Self {
        min: a.min.checked_sub(b.max).expect("a difference may go below zero"),
        max: a.max - b.min,
    };
    BitAnd::bitand(a, b: Self) => a.bitwise(b, u64::bitand, a.max.min(b.max));
    BitOr::bitor(a, b: Self) => a.bitwise(b, u64::bitor, a.spread(b));
    BitXor::bitxor(a, b: Self) => a.bitwise(b, u64::bitxor, a.spread(b));
    Shr::shr(a, bits: u32) => Self { min: a.min >> bits, max: a.max >> bits };
    // Only repacking shifts left, and it means to lose the top bits.
    Shl::shl(a, bits: u32) => match a.exact() {
        Some(value) => Self::splat(value << bits),
        None => Self::up_to(a.max.saturating_mul(1 << bits)),
    };
}

impl<const IFMA: bool> Vector for Interval<IFMA> {
    const LANES: usize = 1;
    const BIAS_SHIFT: u32 = if IFMA {
        ifma::BIAS_SHIFT
    } else {
        serial::BIAS_SHIFT
    };

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    fn splat(value: u64) -> Self {
        Self {
            min: value,
            max: value,
        }
    }

    /// No code under proof branches on a mask, and `select` ignores it.
    fn equals(self, _: Self) -> Mask {
        0
    }

    fn less_than(self, _: Self) -> Mask {
        0
    }

    fn select(_: Mask, a: Self, b: Self) -> Self {
        Self {
            min: a.min.min(b.min),
            max: a.max.max(b.max),
        }
    }

    #[inline(never)]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        self + Self::up_to(a.ifma_product(b).min(IFMA_MAX.into()) as u64)
    }

    #[inline(never)]
    fn add_product_high(self, a: Self, b: Self) -> Self {
        self + Self::up_to((a.ifma_product(b) >> 52) as u64)
    }

    fn times_19(self) -> Self {
        Self {
            max: self.max.checked_mul(19).expect("a product may overflow"),
            min: self.min * 19,
        }
    }

    #[inline(never)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        if IFMA {
            ifma::multiply(a, b)
        } else {
            serial::multiply(a, b)
        }
    }

    #[inline(never)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        if IFMA {
            ifma::square(a)
        } else {
            serial::square(a)
        }
    }

    #[inline(never)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        let left_out = CARRIES_BEFORE_FAULT.replace(CARRIES_BEFORE_FAULT.get() - 1) == 0;
        match (IFMA, left_out) {
            (_, true) => *a,
            (true, _) => ifma::carry(a),
            (false, _) => serial::reduce(a),
        }
    }

    // The arithmetic under proof needs none of the rest.

    fn from_fn(_: impl Fn(usize) -> u64) -> Self {
        unreachable!()
    }

    fn to_array(self) -> [u64; MAX_LANES] {
        unreachable!()
    }

    fn gather<'a>(_: impl Fn(usize) -> &'a CacheLine) -> [Self; 8] {
        unreachable!()
    }

    fn scatter(_: [Self; 8], _: impl FnMut(usize, CacheLine)) {
        unreachable!()
    }

    fn rotate_right(self, _: u32) -> Self {
        unreachable!()
    }

    fn swap_bytes(self) -> Self {
        unreachable!()
    }

    fn float(self, _: FloatOp, _: Self) -> Self {
        unreachable!()
    }
}

/// The most that a double word can hold.
#[derive(Clone, Copy)]
pub struct DoubleBound(u128);

impl Add for DoubleBound {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.checked_add(other.0).expect("a column may overflow"))
    }
}

impl<const IFMA: bool> Word for Interval<IFMA> {
    type Double = DoubleBound;

    fn widen(self) -> DoubleBound {
        DoubleBound(self.max.into())
    }

    fn product(self, other: Self) -> DoubleBound {
        DoubleBound(self.widen().0 * other.widen().0)
    }

    fn split(column: DoubleBound) -> (Self, Self) {
        let rest = u64::try_from(column.0 >> 51).expect("a carry may overflow");
        (Self::up_to((1 << 51) - 1), Self::up_to(rest))
    }
}
