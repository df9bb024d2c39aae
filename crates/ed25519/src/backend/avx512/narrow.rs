//! Four lanes in a 256-bit register, multiplied with IFMA. Most CPUs issue more of
//! these instructions in a cycle than 512-bit ones.
//!
//! What AVX-512 does no better comes from the AVX2 backend.

use core::arch::asm;
use core::arch::x86_64::*;

use super::with_features;
use crate::backend::avx2::U64x4;
use crate::curve::{Limbs, ifma};
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Ifma256(U64x4);

/// Unlike AVX2's barrier, this one may use all 32 registers.
#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
fn barrier(mut value: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

operators!(Ifma256 {
    Add::add(a, b: Self) => Self(a.0 + b.0);
    Sub::sub(a, b: Self) => Self(a.0 - b.0);
    BitAnd::bitand(a, b: Self) => Self(a.0 & b.0);
    BitOr::bitor(a, b: Self) => Self(a.0 | b.0);
    BitXor::bitxor(a, b: Self) => Self(a.0 ^ b.0);
    Shl::shl(a, bits: u32) => Self(a.0 << bits);
    Shr::shr(a, bits: u32) => Self(a.0 >> bits);
});

impl Ifma256 {
    #[inline(always)]
    fn new(register: __m256i) -> Self {
        Self(U64x4(register))
    }

    #[inline(always)]
    fn register(self) -> __m256i {
        self.0.0
    }
}

impl Vector for Ifma256 {
    const LANES: usize = 4;
    const MINUEND_IS_BIASED: bool = true;

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        detected!(with_features(body))
    }

    #[inline(always)]
    fn splat(value: u64) -> Self {
        Self(U64x4::splat(value))
    }

    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> u64) -> Self {
        Self(U64x4::from_fn(lane))
    }

    #[inline(always)]
    fn to_array(self) -> [u64; MAX_LANES] {
        self.0.to_array()
    }

    #[inline(always)]
    fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> [Self; 8] {
        let words = U64x4::gather(line);
        unrolled!(i in 0..8 => Self(words[i]))
    }

    #[inline(always)]
    fn scatter(words: [Self; 8], store: impl FnMut(usize, CacheLine)) {
        U64x4::scatter(unrolled!(i in 0..8 => words[i].0), store);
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
        self.0.equals(other.0)
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> Mask {
        detected!(_mm256_cmplt_epu64_mask(self.register(), other.register()))
    }

    #[inline(always)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        let (if_set, if_clear) = (if_set.register(), if_clear.register());
        Self::new(detected!(_mm256_mask_blend_epi64(mask, if_clear, if_set)))
    }

    #[inline(always)]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        let (a, b) = (a.register(), b.register());
        Self::new(detected!(_mm256_madd52lo_epu64(self.register(), a, b)))
    }

    #[inline(always)]
    fn add_product_high(self, a: Self, b: Self) -> Self {
        let (a, b) = (a.register(), b.register());
        Self::new(detected!(_mm256_madd52hi_epu64(self.register(), a, b)))
    }

    /// A multiplication would take 15 cycles on Intel CPUs, and with few signatures
    /// there is no other work for that time.
    #[inline(always)]
    fn times_19(self) -> Self {
        (self + (self + self).barrier()).barrier() + (self << 4).barrier()
    }

    #[inline(always)]
    fn barrier(self) -> Self {
        Self::new(detected!(barrier(self.register())))
    }

    #[inline(always)]
    fn float(self, op: FloatOp, other: Self) -> Self {
        Self(self.0.float(op, other.0))
    }

    #[inline(always)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(Self, ifma::multiply::<_, false>(a, b))
    }

    #[inline(always)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(Self, ifma::square::<_, false>(a))
    }

    #[inline(always)]
    fn multiply_minuend(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(Self, ifma::multiply::<_, true>(a, b))
    }

    #[inline(always)]
    fn square_minuend(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(Self, ifma::square::<_, true>(a))
    }

    #[inline(always)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(Self, ifma::carry(a))
    }
}
