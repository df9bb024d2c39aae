//! Four lanes in a 256-bit register, multiplied with floating-point FMA.
//!
//! Only [`Avx2::engine`] and the AVX-512 backend name [`U64x4`]. So code on a
//! `U64x4` runs only after one of them has found AVX2 and FMA.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use crate::curve::fma::{self, CENTRE, Fused, HIGH_ZERO, LOW_ZERO, Term};
use crate::curve::{Limbs, ifma};
use crate::engine::{Engine, VectorEngine};
use crate::tables::Comb;
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

/// Proof that the CPU and the operating system support this backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        super::cpuid::has_avx2().then_some(Self(()))
    }

    pub(crate) fn engine(self, base: Comb) -> Box<dyn Engine> {
        Box::new(VectorEngine::<U64x4>::new(base))
    }
}

#[derive(Clone, Copy)]
pub(super) struct U64x4(pub(super) __m256i);

/// Calls intrinsics that need the CPU features and nothing else.
macro_rules! detected {
    ($call:expr) => {
        // SAFETY: code on a `U64x4` runs only once the features are detected.
        unsafe { $call }
    };
}

#[target_feature(enable = "avx2,fma,bmi1,bmi2")]
fn with_features<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline]
#[target_feature(enable = "avx")]
fn barrier(mut value: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

// The compiler turns a constant count into an immediate operand.
operators!(U64x4 {
    Add::add(a, b: Self) => Self(detected!(_mm256_add_epi64(a.0, b.0)));
    Sub::sub(a, b: Self) => Self(detected!(_mm256_sub_epi64(a.0, b.0)));
    BitAnd::bitand(a, b: Self) => Self(detected!(_mm256_and_si256(a.0, b.0)));
    BitOr::bitor(a, b: Self) => Self(detected!(_mm256_or_si256(a.0, b.0)));
    BitXor::bitxor(a, b: Self) => Self(detected!(_mm256_xor_si256(a.0, b.0)));
    Shl::shl(a, bits: u32) => Self(detected!(_mm256_sllv_epi64(a.0, Self::splat(bits.into()).0)));
    Shr::shr(a, bits: u32) => Self(detected!(_mm256_srlv_epi64(a.0, Self::splat(bits.into()).0)));
});

/// 2^52 as an `f64`, whose low 52 bits then hold an integer.
const INTEGER_BINADE: f64 = (1u64 << 52) as f64;

impl U64x4 {
    #[inline(always)]
    fn splat_float(value: f64) -> Self {
        Self::splat(value.to_bits())
    }

    #[inline(always)]
    fn as_floats(self) -> __m256d {
        detected!(_mm256_castsi256_pd(self.0))
    }

    #[inline(always)]
    fn from_floats(floats: __m256d) -> Self {
        Self(detected!(_mm256_castpd_si256(floats)))
    }

    /// The top bit of each lane.
    #[inline(always)]
    fn sign_mask(self) -> Mask {
        detected!(_mm256_movemask_pd(self.as_floats())) as Mask
    }

    /// Adds `term` to the floats in `self`, with one rounding.
    #[inline(always)]
    fn add_term(self, term: Term<Self>) -> Self {
        let left = if term.doubled {
            term.left.float(FloatOp::Add, term.left)
        } else {
            term.left
        };
        let (left, right) = (left.as_floats(), term.right.as_floats());
        Self::from_floats(detected!(_mm256_fmadd_pd(left, right, self.as_floats())))
    }

    /// The product of the low 32 bits of each.
    #[inline(always)]
    fn product_32(self, other: Self) -> Self {
        Self(detected!(_mm256_mul_epu32(self.0, other.0)))
    }

    /// The low and the high 52 bits of a product, from halves of 26 bits. Only
    /// the arithmetic on scalars needs this.
    #[inline(always)]
    fn product_52(self, other: Self) -> [Self; 2] {
        let (a0, a1) = (self.low_bits(26), self >> 26);
        let (b0, b1) = (other.low_bits(26), other >> 26);
        let middle = a0.product_32(b1) + a1.product_32(b0);
        let low = a0.product_32(b0) + (middle.low_bits(26) << 26);
        [
            low.low_bits(52),
            a1.product_32(b1) + (middle >> 26) + (low >> 52),
        ]
    }

    /// Two words from each of two cache lines, starting at word `2 * pair`.
    #[inline(always)]
    fn from_pairs(lines: [&CacheLine; 2], pair: usize) -> Self {
        let [low, high] = unrolled!(i in [0 1] => {
            // SAFETY: both types are 16 bytes, and any bits are valid in both.
            unsafe { transmute::<[u8; 16], __m128i>(lines[i].as_chunks().0[pair]) }
        });
        Self(detected!(_mm256_set_m128i(high, low)))
    }

    /// The even words of `self` and `other` in turn, then the odd ones.
    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        [
            Self(detected!(_mm256_unpacklo_epi64(self.0, other.0))),
            Self(detected!(_mm256_unpackhi_epi64(self.0, other.0))),
        ]
    }
}

impl Vector for U64x4 {
    const LANES: usize = 4;
    const BIAS_SHIFT: u32 = fma::BIAS_SHIFT;

    /// Rust 1.95 drops `inline(never)` from a function with target features, so
    /// it stands here. `with_features` cannot be inlined into this function,
    /// which lacks them.
    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        detected!(with_features(body))
    }

    #[inline(always)]
    fn splat(value: u64) -> Self {
        Self(detected!(_mm256_set1_epi64x(value as i64)))
    }

    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> u64) -> Self {
        let [a, b, c, d] = unrolled!(i in 0..4 => lane(i) as i64);
        Self(detected!(_mm256_setr_epi64x(a, b, c, d)))
    }

    #[inline(always)]
    fn to_array(self) -> [u64; MAX_LANES] {
        // SAFETY: both types are 32 bytes, and any bits are valid in both.
        let [a, b, c, d] = unsafe { transmute::<__m256i, [u64; 4]>(self.0) };
        [a, b, c, d, 0, 0, 0, 0]
    }

    /// Loading 128 bits at a time does half of the transposition for free.
    #[inline(always)]
    fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> [Self; 8] {
        let [a, b, c, d] = unrolled!(lane in 0..4 => line(lane));
        let pairs = unrolled!(pair in 0..4 => {
            Self::from_pairs([a, c], pair).interleave(Self::from_pairs([b, d], pair))
        });
        unrolled!(i in 0..8 => pairs[i / 2][i % 2])
    }

    #[inline(always)]
    fn scatter(words: [Self; 8], mut store: impl FnMut(usize, CacheLine)) {
        let pairs = unrolled!(pair in 0..4 => words[2 * pair].interleave(words[2 * pair + 1]));
        unrolled!(lane in 0..4 => {
            let line = unrolled!(pair in 0..4 => {
                // SAFETY: both types are 32 bytes, and any bits are valid in both.
                let halves = unsafe { transmute::<__m256i, [__m128i; 2]>(pairs[pair][lane % 2].0) };
                halves[lane / 2]
            });
            // SAFETY: both types are 64 bytes, and any bits are valid in both.
            store(lane, unsafe { transmute::<[__m128i; 4], CacheLine>(line) });
        });
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        self >> bits | self << (64 - bits)
    }

    #[inline(always)]
    fn swap_bytes(self) -> Self {
        let order = Self::from_fn(|lane| [0x0001_0203_0405_0607, 0x0809_0a0b_0c0d_0e0f][lane % 2]);
        Self(detected!(_mm256_shuffle_epi8(self.0, order.0)))
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Mask {
        Self(detected!(_mm256_cmpeq_epi64(self.0, other.0))).sign_mask()
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> Mask {
        // AVX2 compares only signed numbers.
        let sign = Self::splat(1 << 63);
        let (a, b) = (self ^ sign, other ^ sign);
        Self(detected!(_mm256_cmpgt_epi64(b.0, a.0))).sign_mask()
    }

    #[inline(always)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        // The blend reads the top bit of each lane.
        let shifts = Self::from_fn(|lane| 63 - lane as u64);
        let signs = Self(detected!(_mm256_sllv_epi64(
            Self::splat(mask.into()).0,
            shifts.0
        )));
        Self::from_floats(detected!(_mm256_blendv_pd(
            if_clear.as_floats(),
            if_set.as_floats(),
            signs.as_floats()
        )))
    }

    #[inline(always)]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        self + a.product_52(b)[0]
    }

    #[inline(always)]
    fn add_product_high(self, a: Self, b: Self) -> Self {
        self + a.product_52(b)[1]
    }

    #[inline(always)]
    fn times_19(self) -> Self {
        // Without the barriers, the compiler sees a 64-bit multiplication and emulates it.
        self + (self + self).barrier() + (self << 4).barrier()
    }

    #[inline(always)]
    fn barrier(self) -> Self {
        Self(detected!(barrier(self.0)))
    }

    #[inline(always)]
    fn float(self, op: FloatOp, other: Self) -> Self {
        let (a, b) = (self.as_floats(), other.as_floats());
        Self::from_floats(match op {
            FloatOp::Add => detected!(_mm256_add_pd(a, b)),
            FloatOp::Sub => detected!(_mm256_sub_pd(a, b)),
            FloatOp::Mul => detected!(_mm256_mul_pd(a, b)),
            FloatOp::Div => detected!(_mm256_div_pd(a, b)),
        })
    }

    #[inline(always)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        fma::multiply::<_, false>(a, b)
    }

    #[inline(always)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        fma::square::<_, false>(a)
    }

    #[inline(always)]
    fn multiply_inline(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        fma::multiply::<_, { !cfg!(debug_assertions) }>(a, b)
    }

    #[inline(always)]
    fn square_inline(a: &Limbs<Self>) -> Limbs<Self> {
        fma::square::<_, { !cfg!(debug_assertions) }>(a)
    }

    #[inline(always)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(U64x4, fma::reduce(a))
    }

    #[inline(always)]
    fn carry_product(a: &Limbs<Self>) -> Limbs<Self> {
        ifma::carry(a)
    }

    #[inline(always)]
    fn element_to_factor(a: &Limbs<Self>) -> Limbs<Self> {
        Self::reduce(a)
    }

    #[inline(always)]
    fn factor_to_integers(a: &Limbs<Self>) -> Limbs<Self> {
        fma::to_integers(a)
    }
}

impl Fused for U64x4 {
    #[inline(always)]
    fn to_signed_float(self) -> Self {
        let zero = Self::splat_float(INTEGER_BINADE + CENTRE as f64);
        (self | Self::splat_float(INTEGER_BINADE)).float(FloatOp::Sub, zero)
    }

    #[inline(always)]
    fn to_unsigned_integer(self) -> Self {
        let zero = Self::splat_float(INTEGER_BINADE + CENTRE as f64);
        self.float(FloatOp::Add, zero).low_bits(52)
    }

    /// Only the additions to `high` round, each by at most 2^50. The values of
    /// `high` are multiples of 2^51 within one binade, so their differences are
    /// exact, and each second multiply-add recovers one rounding error. The two
    /// errors together stay within 2^51 of `LOW_ZERO`, where integers are exact.
    #[inline(always)]
    fn split_sum(first: Term<Self>, second: Option<Term<Self>>) -> [Self; 2] {
        let high = Self::splat_float(HIGH_ZERO).add_term(first);
        let both_zeros = Self::splat_float(HIGH_ZERO + LOW_ZERO);
        let low = both_zeros.float(FloatOp::Sub, high).add_term(first);
        let Some(second) = second else {
            return [high, low];
        };
        let total = high.add_term(second);
        let error = high.float(FloatOp::Sub, total).add_term(second);
        [total, low.float(FloatOp::Add, error)]
    }
}

#[cfg(test)]
mod tests;
