//! A [`Vector`] that holds every value of a range at once.
//!
//! Running the real arithmetic on it covers all inputs in those ranges. It
//! panics wherever some input could overflow a sum or a product, take a
//! difference below zero, put more than 52 bits into an IFMA, or push a fused
//! multiply-add out of the binade in which it is exact.

use std::cell::Cell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

use crate::curve::fma::{self, CENTRE, Fused, HIGH_ZERO, LOW_ZERO, Term};
use crate::curve::serial::{self, Word};
use crate::curve::{Limbs, ifma};
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

// The field multiplications of the AVX-512, the AVX2 and the portable backend.
pub(crate) const IFMA: u8 = 0;
pub(crate) const FMA: u8 = 1;
pub(crate) const SERIAL: u8 = 2;

/// `METHOD` is one of the three multiplications.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval<const METHOD: u8> {
    pub min: u64,
    pub max: u64,
}

std::thread_local! {
    /// Counts down at each carry; the one that finds it at 0 is left out.
    pub static CARRIES_BEFORE_FAULT: Cell<i64> = const { Cell::new(-1) };
}

const IFMA_MAX: u64 = (1 << 52) - 1;

impl<const METHOD: u8> Interval<METHOD> {
    pub(crate) fn up_to(max: u64) -> Self {
        Self { min: 0, max }
    }

    /// After wrapping sums, requires that all values wrapped equally often. The
    /// result then differs from the true sum by one constant for all inputs.
    pub(crate) fn unwrapped(self) -> Self {
        assert!(self.min <= self.max, "a column may go below zero");
        self
    }

    pub(crate) fn exact(self) -> Option<u64> {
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
        $(impl<const METHOD: u8> $trait<$right> for Interval<METHOD> {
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

/// The carries and conversions of [`Vector`], as the backend of `METHOD` chooses them.
macro_rules! carries_by_method {
    () => {
        #[inline(never)]
        fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
            use $crate::curve::{fma, ifma, serial};
            use $crate::tests::interval::{CARRIES_BEFORE_FAULT, IFMA};

            let left_out = CARRIES_BEFORE_FAULT.replace(CARRIES_BEFORE_FAULT.get() - 1) == 0;
            match METHOD {
                _ if left_out => *a,
                IFMA => ifma::carry(a),
                FMA => fma::reduce(a),
                _ => serial::reduce(a),
            }
        }

        #[inline(never)]
        fn carry_product(a: &Limbs<Self>) -> Limbs<Self> {
            match METHOD {
                FMA => $crate::curve::ifma::carry(a),
                _ => Self::reduce(a),
            }
        }

        #[inline(never)]
        fn element_to_factor(a: &Limbs<Self>) -> Limbs<Self> {
            if METHOD == FMA { Self::reduce(a) } else { *a }
        }

        #[inline(never)]
        fn factor_to_integers(a: &Limbs<Self>) -> Limbs<Self> {
            if METHOD == FMA {
                $crate::curve::fma::to_integers(a)
            } else {
                *a
            }
        }
    };
}
pub(crate) use carries_by_method;

/// The methods of [`Vector`] that the arithmetic under proof never calls.
macro_rules! unneeded_by_the_proofs {
    () => {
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
    };
}
pub(crate) use unneeded_by_the_proofs;

impl<const METHOD: u8> Vector for Interval<METHOD> {
    const LANES: usize = 1;
    const MINUEND_IS_BIASED: bool = METHOD == IFMA;
    const BIAS_SHIFT: u32 = match METHOD {
        IFMA => ifma::BIAS_SHIFT,
        FMA => fma::BIAS_SHIFT,
        _ => serial::BIAS_SHIFT,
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

    /// The range already covers every lane.
    fn permute(self, _: impl Fn(usize) -> usize) -> Self {
        self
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
        match METHOD {
            IFMA => ifma::multiply::<_, false>(a, b),
            FMA => fma::multiply::<_, false>(a, b).map(Self::unwrapped),
            _ => serial::multiply(a, b),
        }
    }

    #[inline(never)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        match METHOD {
            IFMA => ifma::square::<_, false>(a),
            FMA => fma::square::<_, false>(a).map(Self::unwrapped),
            _ => serial::square(a),
        }
    }

    #[inline(never)]
    fn multiply_minuend(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        if METHOD == IFMA {
            ifma::multiply::<_, true>(a, b)
        } else {
            Self::multiply(a, b)
        }
    }

    #[inline(never)]
    fn square_minuend(a: &Limbs<Self>) -> Limbs<Self> {
        if METHOD == IFMA {
            ifma::square::<_, true>(a)
        } else {
            Self::square(a)
        }
    }

    carries_by_method!();
    unneeded_by_the_proofs!();
}

/// The most that a double word can hold.
#[derive(Clone, Copy)]
pub(crate) struct DoubleBound(u128);

impl Add for DoubleBound {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.checked_add(other.0).expect("a column may overflow"))
    }
}

impl<const METHOD: u8> Word for Interval<METHOD> {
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

/// The range of a float is kept as that of its value plus `CENTRE`.
impl<const METHOD: u8> Fused for Interval<METHOD> {
    fn to_signed_float(self) -> Self {
        assert!(self.max <= IFMA_MAX, "a limb may not fit a float");
        self
    }

    fn to_unsigned_integer(self) -> Self {
        self.to_signed_float()
    }

    #[inline(never)]
    fn split_sum(first: Term<Self>, second: Option<Term<Self>>) -> [Self; 2] {
        let size =
            |limb: Self| u128::from(limb.min.abs_diff(CENTRE).max(limb.max.abs_diff(CENTRE)));
        let (mut sum, mut error) = (0u128, 0);
        for term in [first].into_iter().chain(second) {
            sum += (size(term.left) * size(term.right)) << u8::from(term.doubled);
            error += 1 << 50;
        }
        let high = (sum + error) >> 51;
        assert!(high < 1 << 51, "a sum of products may leave its binade");
        [(HIGH_ZERO, high), (LOW_ZERO, error)].map(|(zero, size)| Self {
            min: zero.to_bits() - size as u64,
            max: zero.to_bits() + size as u64,
        })
    }

    /// The range goes upwards from `min` to `max` modulo 2^64.
    #[inline(never)]
    fn wrapping_add(self, other: Self) -> Self {
        let width = |range: Self| range.max.wrapping_sub(range.min);
        let width = width(self).checked_add(width(other));
        let min = self.min.wrapping_add(other.min);
        Self {
            min,
            max: min.wrapping_add(width.expect("a column may overflow")),
        }
    }

    fn wrapping_times_19(self) -> Self {
        (0..19).fold(Self::splat(0), |sum, _| sum.wrapping_add(self))
    }
}
