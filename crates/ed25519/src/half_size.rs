//! Replaces the challenge k with two scalars of half its size.
//!
//! Let d = c k modulo 8L, the order of the whole curve, with c odd and below L.
//! Then [S]B - R - [k]A is the identity exactly if its multiple [cS]B - [c]R -
//! [d]A is, and that takes half the doublings. The method is from Antipa et
//! al., "Accelerated Verification of ECDSA Signatures" (SAC 2005), and was
//! applied to EdDSA by Pornin (ePrint 2020/454). Working modulo 8L instead of L
//! keeps it exact for points of mixed order.
//!
//! c and d come from the extended Euclidean algorithm in the form of Lehmer,
//! "Euclid's Algorithm for Large Numbers" (1938), in floating point. The result
//! is checked in integers, and a lane that fails the check gets c = 1 and d =
//! k.

use core::ops::{Add, Div, Mul, Sub};

use crate::scalar::{ORDER, RADIX, Scalar};
use crate::vector::{CacheLine, FloatOp, Mask, Vector};

/// An odd `c` below L, and `d` with c k = d modulo 8L, or -d in the lanes of
/// `negative`.
#[derive(Clone, Copy)]
pub(crate) struct HalfSizeScalars<V> {
    pub c: Scalar<V>,
    pub d: Scalar<V>,
    pub negative: Mask,
}

/// One lane of [`HalfSizeScalars`] in memory.
pub(crate) type Stored = [CacheLine; 2];

/// `k` must be below L.
#[inline(always)]
pub(crate) fn split<V: Vector>(k: &Scalar<V>) -> HalfSizeScalars<V> {
    search(k).verified_or_full_size(k)
}

impl<V: Vector> HalfSizeScalars<V> {
    /// The bits of the longest scalar in any lane.
    #[inline(always)]
    pub(crate) fn length(&self) -> u32 {
        Scalar(unrolled!(i in 0..5 => self.c.0[i] | self.d.0[i])).longest()
    }

    /// Calls `store(lane, i, line)` for each line `i` of each lane's [`Stored`].
    #[inline(always)]
    pub(crate) fn scatter(&self, mut store: impl FnMut(usize, usize, CacheLine)) {
        let [d0, d1, d2, d3, d4] = self.d.0;
        let sign = V::select(self.negative, V::splat(1), V::splat(0));
        self.c.scatter(|lane, line| store(lane, 0, line));
        V::scatter([d0, d1, d2, d3, d4, sign, sign, sign], |lane, line| {
            store(lane, 1, line)
        });
    }

    #[inline(always)]
    pub(crate) fn gather<'a>(stored: impl Fn(usize) -> &'a Stored) -> Self {
        let [d @ .., sign, _, _] = V::gather(|lane| &stored(lane)[1]);
        Self {
            c: Scalar::gather(|lane| &stored(lane)[0]),
            d: Scalar(d),
            negative: !sign.is_zero(),
        }
    }

    /// Checks that c is odd and c k = ±d, and sets c = 1 and d = k in the lanes
    /// where that fails. `c` and `d` must be below 2^156.
    #[inline(always)]
    pub(crate) fn verified_or_full_size(&self, k: &Scalar<V>) -> Self {
        let right = self.c.product(k).is_congruent(&self.d, self.negative) & !self.c.is_even();
        Self {
            c: Scalar::select(right, &self.c, &Scalar::constant([1, 0, 0, 0])),
            d: Scalar::select(right, &self.d, k),
            negative: self.negative & right,
        }
    }
}

/// The square root of 8L, where remainder and cofactor are equally long.
const HALF_SIZE: f64 = (1u128 << 127) as f64 * core::f64::consts::SQRT_2;
/// How far a round may shrink the remainder while its estimate stays good.
const ROUND_GAIN: f64 = 1.0 / (1 << 25) as f64;
/// Five rounds nearly always suffice, and a step gains at least a bit.
const MAX_ROUNDS: usize = 8;
const MAX_STEPS: usize = 26;

#[inline(always)]
fn search<V: Vector>(k: &Scalar<V>) -> HalfSizeScalars<V> {
    outlined!(V, {
        let (zero, one) = (Float::splat(0.0), Float::splat(1.0));
        let modulus = FloatInteger::from_scalar(&Scalar::constant(ORDER), 8.0);
        let mut previous = LatticeVector {
            remainder: modulus,
            cofactor: FloatInteger::small(zero),
        };
        let mut current = LatticeVector {
            remainder: FloatInteger::from_scalar(k, 1.0),
            cofactor: FloatInteger::small(one),
        };

        for _ in 0..MAX_ROUNDS {
            let estimates = (previous.remainder.estimate(), current.remainder.estimate());
            let Some([first, second]) = euclid_round(estimates.0, estimates.1) else {
                break;
            };
            (previous, current) = (
                previous.combine(&current, first),
                previous.combine(&current, second),
            );
        }

        // c must be odd. Consecutive cofactors are coprime, so where the last one
        // is even, the one before is odd. It stays odd when that vector is
        // shortened by a multiple of the last, as in Lagrange's reduction.
        let (r0, t0) = (previous.remainder.estimate(), previous.cofactor.estimate());
        let (r1, t1) = (current.remainder.estimate(), current.cofactor.estimate());
        let multiple = ((r0 * r1 + t0 * t1) / (r1 * r1 + t1 * t1)).round_to(1.0);
        let even = current.cofactor.0[0].to_integer().is_even();
        let weights = [
            Float::select(even, one, zero),
            Float::select(even, zero - multiple, one),
        ];
        let best = previous.combine(&current, weights);

        let (c, c_negative) = best.cofactor.to_magnitude();
        let (d, d_negative) = best.remainder.to_magnitude();
        HalfSizeScalars {
            c,
            d,
            negative: c_negative ^ d_negative,
        }
    })
}

/// Runs Euclid's algorithm on approximations of two remainders. Returns the
/// matrix that maps the two lattice vectors to their successors, or `None` if
/// every lane has finished.
#[inline(always)]
fn euclid_round<V: Vector>(a: Float<V>, b: Float<V>) -> Option<[[Float<V>; 2]; 2]> {
    let (zero, one) = (Float::splat(0.0), Float::splat(1.0));
    let (precise, balance) = (
        (a * Float::splat(ROUND_GAIN)).abs(),
        Float::splat(HALF_SIZE),
    );
    let floor = Float::select(balance.is_smaller(precise), precise, balance);
    let (mut previous, mut current) = ([a, one, zero], [b, zero, one]);
    for step in 0..MAX_STEPS {
        let active = floor.is_smaller(current[0]);
        match (active & V::ALL, step) {
            (0, 0) => return None,
            (0, _) => break,
            _ => {}
        }
        let quotient = (previous[0] / current[0]).round_to(1.0);
        unrolled!(i in [0 1 2] => {
            let next = previous[i] - quotient * current[i];
            previous[i] = Float::select(active, current[i], previous[i]);
            current[i] = Float::select(active, next, current[i]);
        });
    }
    Some([[previous[1], previous[2]], [current[1], current[2]]])
}

/// A lattice point: `remainder = cofactor * k` modulo 8L.
#[derive(Clone, Copy)]
struct LatticeVector<V> {
    remainder: FloatInteger<V, 10>,
    cofactor: FloatInteger<V, 6>,
}

impl<V: Vector> LatticeVector<V> {
    #[inline(always)]
    fn combine(&self, other: &Self, weights: [Float<V>; 2]) -> Self {
        outlined!(
            V,
            Self {
                remainder: self.remainder.combine(&other.remainder, weights),
                cofactor: self.cofactor.combine(&other.cofactor, weights),
            }
        )
    }
}

/// A signed integer in radix 2^26, with limbs of at most 2^25 in absolute
/// value. With weights up to 2^26, a sum of two products is exact in an `f64`.
#[derive(Clone, Copy)]
struct FloatInteger<V, const N: usize>([Float<V>; N]);

const LONG_RADIX: u32 = RADIX / 2;
const LONG_BASE: f64 = (1 << LONG_RADIX) as f64;

impl<V: Vector, const N: usize> FloatInteger<V, N> {
    #[inline(always)]
    fn small(value: Float<V>) -> Self {
        let mut limbs = [Float::splat(0.0); N];
        limbs[0] = value;
        Self(limbs)
    }

    #[inline(always)]
    fn from_scalar(scalar: &Scalar<V>, factor: f64) -> Self {
        let mut limbs = [Float::splat(factor); N];
        unrolled!(i in 0..10 => if i < N {
            limbs[i] = limbs[i] * Float::from_integer(scalar.bits(LONG_RADIX * i as u32, LONG_RADIX));
        });
        Self::carried(limbs)
    }

    #[inline(always)]
    fn combine(&self, other: &Self, weights: [Float<V>; 2]) -> Self {
        let mut limbs = self.0;
        unrolled!(i in 0..10 => if i < N {
            limbs[i] = weights[0] * self.0[i] + weights[1] * other.0[i];
        });
        Self::carried(limbs)
    }

    #[inline(always)]
    fn carried(mut limbs: [Float<V>; N]) -> Self {
        unrolled!(i in 0..10 => if i + 1 < N {
            let excess = limbs[i].round_to(LONG_BASE);
            limbs[i] = limbs[i] - excess;
            limbs[i + 1] = limbs[i + 1] + excess * Float::splat(1.0 / LONG_BASE);
        });
        Self(limbs)
    }

    #[inline(always)]
    fn estimate(&self) -> Float<V> {
        let (mut sum, mut weight) = (self.0[0], 1.0);
        for &limb in &self.0[1..] {
            weight *= LONG_BASE;
            sum = sum + limb * Float::splat(weight);
        }
        sum
    }

    /// The low 156 bits of the absolute value, and the negative lanes.
    #[inline(always)]
    fn to_magnitude(self) -> (Scalar<V>, Mask) {
        let zero = V::splat(0);
        let negative = !(self.estimate().0 >> 63).is_zero();
        let (mut limbs, mut borrow) = ([zero; 5], zero);
        for (limb, pair) in limbs[..3].iter_mut().zip(self.0.as_chunks::<2>().0) {
            let value = pair[0].to_integer() + (pair[1].to_integer() << LONG_RADIX);
            let value = V::select(negative, zero - value, value) - borrow;
            (*limb, borrow) = (value.low_bits(RADIX), value >> 63);
        }
        (Scalar(limbs), negative)
    }
}

/// An `f64` in each lane.
#[derive(Clone, Copy)]
struct Float<V>(V);

/// Adding this constant rounds an `f64` to an integer, which then stands in the
/// low bits of the significand.
const ROUNDER: f64 = (3u64 << 51) as f64;

impl<V: Vector> Float<V> {
    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self(V::splat(value.to_bits()))
    }

    #[inline(always)]
    fn from_integer(value: V) -> Self {
        Self(value + Self::splat(ROUNDER).0) - Self::splat(ROUNDER)
    }

    /// In two's complement.
    #[inline(always)]
    fn to_integer(self) -> V {
        (self + Self::splat(ROUNDER)).0 - Self::splat(ROUNDER).0
    }

    /// The nearest multiple of `unit`, a power of two.
    #[inline(always)]
    fn round_to(self, unit: f64) -> Self {
        self + Self::splat(ROUNDER * unit) - Self::splat(ROUNDER * unit)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.low_bits(63))
    }

    /// Compares absolute values, which order as their bits do.
    #[inline(always)]
    fn is_smaller(self, other: Self) -> Mask {
        self.abs().0.less_than(other.abs().0)
    }

    #[inline(always)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        Self(V::select(mask, if_set.0, if_clear.0))
    }
}

macro_rules! float_operators {
    ($($op:ident::$method:ident),*) => {
        $(impl<V: Vector> $op for Float<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.float(FloatOp::$op, other.0))
            }
        })*
    };
}

float_operators!(Add::add, Sub::sub, Mul::mul, Div::div);
