//! Eight lanes in a 512-bit register, multiplied with IFMA.
//!
//! The vector types are private, and only [`Avx512::engine`] makes an engine of
//! them. So their code runs only after [`Avx512::detect`] has found the CPU features.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use crate::curve::{Limbs, ifma};
use crate::engine::{Engine, TwoWidths};
use crate::tables::Comb;
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

/// Proof that the CPU and the operating system support this backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        super::cpuid::has_avx512().then_some(Self(()))
    }

    pub(crate) fn engine(self, base: Comb) -> Box<dyn Engine> {
        Box::new(TwoWidths::<U64x8, narrow::Ifma256>::new(base))
    }
}

#[derive(Clone, Copy)]
struct U64x8(__m512i);

/// Calls intrinsics that need the CPU features and nothing else.
macro_rules! detected {
    ($call:expr) => {
        // SAFETY: code on these vectors runs only once the features are detected.
        unsafe { $call }
    };
}

mod narrow;

#[inline(never)]
#[target_feature(enable = "avx512f,avx512dq,avx512ifma,avx512bw,avx512vl")]
fn with_features<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Returns `value`, but hides it from constant propagation.
#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut value: __m512i) -> __m512i {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!("/* {0} */", inout(zmm_reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}

/// Like [`opaque`], but not `pure`, so the compiler also keeps barriers in
/// order.
#[inline]
#[target_feature(enable = "avx512f")]
fn barrier(mut value: __m512i) -> __m512i {
    // SAFETY: the assembly is a comment.
    unsafe { asm!("/* {0} */", inout(zmm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

// The compiler turns a constant count into an immediate operand.
operators!(U64x8 {
    Add::add(a, b: Self) => Self(detected!(_mm512_add_epi64(a.0, b.0)));
    Sub::sub(a, b: Self) => Self(detected!(_mm512_sub_epi64(a.0, b.0)));
    BitAnd::bitand(a, b: Self) => Self(detected!(_mm512_and_si512(a.0, b.0)));
    BitOr::bitor(a, b: Self) => Self(detected!(_mm512_or_si512(a.0, b.0)));
    BitXor::bitxor(a, b: Self) => Self(detected!(_mm512_xor_si512(a.0, b.0)));
    Shl::shl(a, bits: u32) => Self(detected!(_mm512_sllv_epi64(a.0, Self::splat(bits.into()).0)));
    Shr::shr(a, bits: u32) => Self(detected!(_mm512_srlv_epi64(a.0, Self::splat(bits.into()).0)));
});

impl U64x8 {
    #[inline(always)]
    fn from_line(line: &CacheLine) -> Self {
        // SAFETY: both types are 64 bytes, and any bits are valid in both.
        Self(unsafe { transmute::<CacheLine, __m512i>(*line) })
    }

    #[inline(always)]
    fn to_line(self) -> CacheLine {
        // SAFETY: both types are 64 bytes, and any bits are valid in both.
        unsafe { transmute::<__m512i, CacheLine>(self.0) }
    }

    /// Transposes an 8 x 8 matrix in 24 shuffles: one round on 64-bit words,
    /// then two on 128-bit quarters.
    #[inline(always)]
    fn transpose(rows: [Self; 8]) -> [Self; 8] {
        let pairs = unrolled!(i in 0..8 => {
            let (a, b) = (rows[i & !1].0, rows[i | 1].0);
            Self(match i & 1 {
                0 => detected!(_mm512_unpacklo_epi64(a, b)),
                _ => detected!(_mm512_unpackhi_epi64(a, b)),
            })
        });
        let fours = unrolled!(i in 0..8 => Self::quarters(pairs[i & !2], pairs[i | 2], i & 2 != 0));
        unrolled!(i in 0..8 => Self::quarters(fours[i & !4], fours[i | 4], i & 4 != 0))
    }

    /// The two even, or odd, 128-bit quarters of `a`, then those of `b`.
    #[inline(always)]
    fn quarters(a: Self, b: Self, odd: bool) -> Self {
        Self(if odd {
            detected!(_mm512_shuffle_i64x2::<0b11_01_11_01>(a.0, b.0))
        } else {
            detected!(_mm512_shuffle_i64x2::<0b10_00_10_00>(a.0, b.0))
        })
    }
}

impl Vector for U64x8 {
    const LANES: usize = 8;
    const MINUEND_IS_BIASED: bool = true;

    #[inline(always)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        detected!(with_features(body))
    }

    #[inline(always)]
    fn splat(value: u64) -> Self {
        Self(detected!(_mm512_set1_epi64(value as i64)))
    }

    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> u64) -> Self {
        let [a, b, c, d, e, f, g, h] = unrolled!(i in 0..8 => lane(i) as i64);
        Self(detected!(_mm512_setr_epi64(a, b, c, d, e, f, g, h)))
    }

    #[inline(always)]
    fn to_array(self) -> [u64; MAX_LANES] {
        // SAFETY: both types are 64 bytes, and any bits are valid in both.
        unsafe { transmute::<__m512i, [u64; 8]>(self.0) }
    }

    #[inline(always)]
    fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> [Self; 8] {
        Self::transpose(unrolled!(i in 0..8 => Self::from_line(line(i))))
    }

    #[inline(always)]
    fn scatter(words: [Self; 8], mut store: impl FnMut(usize, CacheLine)) {
        let lines = Self::transpose(words);
        unrolled!(lane in 0..8 => store(lane, lines[lane].to_line()));
    }

    #[inline(always)]
    fn rotate_right(self, bits: u32) -> Self {
        let bits = Self::splat(bits.into());
        Self(detected!(_mm512_rorv_epi64(self.0, bits.0)))
    }

    #[inline(always)]
    fn swap_bytes(self) -> Self {
        let order = Self::from_fn(|lane| [0x0001_0203_0405_0607, 0x0809_0a0b_0c0d_0e0f][lane % 2]);
        Self(detected!(_mm512_shuffle_epi8(self.0, order.0)))
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Mask {
        detected!(_mm512_cmpeq_epu64_mask(self.0, other.0))
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> Mask {
        detected!(_mm512_cmplt_epu64_mask(self.0, other.0))
    }

    #[inline(always)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        Self(detected!(_mm512_mask_blend_epi64(
            mask, if_clear.0, if_set.0
        )))
    }

    #[inline(always)]
    fn permute(self, source: impl Fn(usize) -> usize) -> Self {
        let sources = Self::from_fn(|lane| source(lane) as u64);
        Self(detected!(_mm512_permutexvar_epi64(sources.0, self.0)))
    }

    #[inline(always)]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        Self(detected!(_mm512_madd52lo_epu64(self.0, a.0, b.0)))
    }

    #[inline(always)]
    fn add_product_high(self, a: Self, b: Self) -> Self {
        Self(detected!(_mm512_madd52hi_epu64(self.0, a.0, b.0)))
    }

    #[inline(always)]
    fn times_19(self) -> Self {
        // If the compiler sees the constant, it emits four shifts and additions
        // instead of one multiplication.
        Self(detected!(_mm512_mullo_epi64(
            self.0,
            opaque(Self::splat(19).0)
        )))
    }

    #[inline(always)]
    fn barrier(self) -> Self {
        Self(detected!(barrier(self.0)))
    }

    #[inline(always)]
    fn float(self, op: FloatOp, other: Self) -> Self {
        Self(detected!({
            let (a, b) = (_mm512_castsi512_pd(self.0), _mm512_castsi512_pd(other.0));
            _mm512_castpd_si512(match op {
                FloatOp::Add => _mm512_add_pd(a, b),
                FloatOp::Sub => _mm512_sub_pd(a, b),
                FloatOp::Mul => _mm512_mul_pd(a, b),
                FloatOp::Div => _mm512_div_pd(a, b),
            })
        }))
    }

    #[inline(always)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(U64x8, ifma::multiply::<_, false>(a, b))
    }

    #[inline(always)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(U64x8, ifma::square::<_, false>(a))
    }

    #[inline(always)]
    fn multiply_minuend(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(U64x8, ifma::multiply::<_, true>(a, b))
    }

    #[inline(always)]
    fn square_minuend(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(U64x8, ifma::square::<_, true>(a))
    }

    #[inline(always)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        outlined_in_debug!(U64x8, ifma::carry(a))
    }
}
