//! One lane, in an ordinary register, for any CPU.

use core::hint::select_unpredictable;

use crate::curve::Limbs;
use crate::curve::serial::{self, Word};
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

#[derive(Clone, Copy)]
pub(crate) struct U64x1(pub u64);

operators!(U64x1 {
    Add::add(a, b: Self) => Self(a.0.wrapping_add(b.0));
    Sub::sub(a, b: Self) => Self(a.0.wrapping_sub(b.0));
    BitAnd::bitand(a, b: Self) => Self(a.0 & b.0);
    BitOr::bitor(a, b: Self) => Self(a.0 | b.0);
    BitXor::bitxor(a, b: Self) => Self(a.0 ^ b.0);
    Shl::shl(a, bits: u32) => Self(a.0 << bits);
    Shr::shr(a, bits: u32) => Self(a.0 >> bits);
});

/// MULX and RORX need fewer moves between registers than the older instructions.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(never)]
#[target_feature(enable = "bmi1,bmi2")]
fn with_bmi<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline(never)]
fn plain<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Vector for U64x1 {
    const LANES: usize = 1;
    const BIAS_SHIFT: u32 = serial::BIAS_SHIFT;

    #[inline(always)]
    #[allow(unsafe_code)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if super::cpuid::has_bmi() {
            // SAFETY: the CPU has the features.
            return unsafe { with_bmi(body) };
        }
        plain(body)
    }

    #[inline(always)]
    fn splat(value: u64) -> Self {
        Self(value)
    }

    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> u64) -> Self {
        Self(lane(0))
    }

    #[inline(always)]
    fn to_array(self) -> [u64; MAX_LANES] {
        [self.0, 0, 0, 0, 0, 0, 0, 0]
    }

    #[inline(always)]
    fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> [Self; 8] {
        let words = line(0).as_chunks().0;
        unrolled!(i in 0..8 => Self(u64::from_le_bytes(words[i])))
    }

    #[inline(always)]
    fn scatter(words: [Self; 8], mut store: impl FnMut(usize, CacheLine)) {
        let mut line = [0; 64];
        for (bytes, word) in line.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.0.to_le_bytes();
        }
        store(0, line);
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        Self(self.0.rotate_right(bits))
    }

    #[inline(always)]
    fn swap_bytes(self) -> Self {
        Self(self.0.swap_bytes())
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Mask {
        Mask::from(self.0 == other.0)
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> Mask {
        Mask::from(self.0 < other.0)
    }

    #[inline(always)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        Self(select_unpredictable(mask & 1 == 1, if_set.0, if_clear.0))
    }

    #[inline(always)]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        self + Self(a.0.wrapping_mul(b.0)).low_bits(52)
    }

    #[inline(always)]
    fn add_product_high(self, a: Self, b: Self) -> Self {
        self + Self((a.product(b) >> 52) as u64)
    }

    #[inline(always)]
    fn times_19(self) -> Self {
        Self(self.0.wrapping_mul(19))
    }

    #[inline(always)]
    fn float(self, op: FloatOp, other: Self) -> Self {
        let (a, b) = (f64::from_bits(self.0), f64::from_bits(other.0));
        Self(f64::to_bits(match op {
            FloatOp::Add => a + b,
            FloatOp::Sub => a - b,
            FloatOp::Mul => a * b,
            FloatOp::Div => a / b,
        }))
    }

    #[inline(always)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        serial::multiply(a, b)
    }

    #[inline(always)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        serial::square(a)
    }

    #[inline(always)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        serial::reduce(a)
    }
}

impl Word for U64x1 {
    type Double = u128;

    #[inline(always)]
    fn widen(self) -> u128 {
        self.0.into()
    }

    #[inline(always)]
    fn product(self, other: Self) -> u128 {
        self.widen() * other.widen()
    }

    #[inline(always)]
    fn split(column: u128) -> (Self, Self) {
        (
            Self(column as u64).low_bits(51),
            Self((column >> 51) as u64),
        )
    }
}
