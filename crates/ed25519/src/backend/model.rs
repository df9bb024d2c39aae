//! The AVX-512 backend's eight lanes and IFMA formulas in plain Rust. It lets
//! any CPU test the lane logic.

use core::array::from_fn;

use super::portable::U64x1;
use crate::curve::{Limbs, ifma};
use crate::vector::{CacheLine, FloatOp, MAX_LANES, Mask, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Model([U64x1; 8]);

impl Model {
    #[inline(always)]
    fn each(lane: impl Fn(usize) -> U64x1) -> Self {
        Self(unrolled!(i in 0..8 => lane(i)))
    }

    #[inline]
    fn mask(lane: impl Fn(usize) -> Mask) -> Mask {
        (0..8).fold(0, |mask, i| mask | lane(i) << i)
    }

    /// Panics if a factor exceeds 52 bits, where the hardware would silently
    /// ignore the excess.
    #[inline]
    fn check_ifma(a: Self, b: Self) {
        let all_bits = (a | b).0.iter().fold(0, |bits, lane| bits | lane.0);
        assert!(all_bits >> 52 == 0, "an IFMA factor is over 52 bits");
    }
}

operators!(Model {
    Add::add(a, b: Self) => Self::each(|i| a.0[i] + b.0[i]);
    Sub::sub(a, b: Self) => Self::each(|i| a.0[i] - b.0[i]);
    BitAnd::bitand(a, b: Self) => Self::each(|i| a.0[i] & b.0[i]);
    BitOr::bitor(a, b: Self) => Self::each(|i| a.0[i] | b.0[i]);
    BitXor::bitxor(a, b: Self) => Self::each(|i| a.0[i] ^ b.0[i]);
    Shl::shl(a, bits: u32) => Self::each(|i| a.0[i] << bits);
    Shr::shr(a, bits: u32) => Self::each(|i| a.0[i] >> bits);
});

// The `inline(never)`s keep the compile time down.
impl Vector for Model {
    const LANES: usize = 8;
    const MINUEND_IS_BIASED: bool = true;

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    fn splat(value: u64) -> Self {
        Self([U64x1(value); 8])
    }

    fn from_fn(lane: impl Fn(usize) -> u64) -> Self {
        Self::each(|i| U64x1(lane(i)))
    }

    fn to_array(self) -> [u64; MAX_LANES] {
        self.0.map(|lane| lane.0)
    }

    #[inline(never)]
    fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> [Self; 8] {
        let lines: [_; 8] = from_fn(|lane| U64x1::gather(|_| line(lane)));
        from_fn(|word| Self::each(|lane| lines[lane][word]))
    }

    #[inline(never)]
    fn scatter(words: [Self; 8], mut store: impl FnMut(usize, CacheLine)) {
        for lane in 0..8 {
            U64x1::scatter(words.map(|word| word.0[lane]), |_, line| store(lane, line));
        }
    }

    #[inline(never)]
    fn rotate_right(self, bits: u32) -> Self {
        Self::each(|i| self.0[i].rotate_right(bits))
    }

    fn swap_bytes(self) -> Self {
        Self::each(|i| self.0[i].swap_bytes())
    }

    #[inline(never)]
    fn equals(self, other: Self) -> Mask {
        Self::mask(|i| self.0[i].equals(other.0[i]))
    }

    #[inline(never)]
    fn less_than(self, other: Self) -> Mask {
        Self::mask(|i| self.0[i].less_than(other.0[i]))
    }

    #[inline(never)]
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self {
        Self::each(|i| U64x1::select(mask >> i, if_set.0[i], if_clear.0[i]))
    }

    #[inline]
    fn add_product_low(self, a: Self, b: Self) -> Self {
        Self::check_ifma(a, b);
        Self::each(|i| self.0[i].add_product_low(a.0[i], b.0[i]))
    }

    #[inline]
    fn add_product_high(self, a: Self, b: Self) -> Self {
        Self::check_ifma(a, b);
        Self::each(|i| self.0[i].add_product_high(a.0[i], b.0[i]))
    }

    fn times_19(self) -> Self {
        Self::each(|i| self.0[i].times_19())
    }

    #[inline(never)]
    fn float(self, op: FloatOp, other: Self) -> Self {
        Self::each(|i| self.0[i].float(op, other.0[i]))
    }

    #[inline(never)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        ifma::multiply::<_, false>(a, b)
    }

    #[inline(never)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        ifma::square::<_, false>(a)
    }

    #[inline(never)]
    fn multiply_minuend(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        ifma::multiply::<_, true>(a, b)
    }

    #[inline(never)]
    fn square_minuend(a: &Limbs<Self>) -> Limbs<Self> {
        ifma::square::<_, true>(a)
    }

    #[inline(never)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        ifma::carry(a)
    }
}
