//! The lane abstraction. All arithmetic is written once, over [`Vector`], and
//! handles one signature in each 64-bit lane.
//!
//! A function that touches a vector is either `#[inline(always)]` or wraps its
//! body in [`outlined!`], and never hands vector work to an ordinary closure.
//! Otherwise it is compiled without the backend's CPU features: still right,
//! but with a call for every instruction.

use core::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

use crate::curve::{Limbs, ifma};

/// The most lanes that any backend has.
pub(crate) const MAX_LANES: usize = 8;

/// One bit for each lane. Bits beyond a backend's lanes mean nothing.
pub(crate) type Mask = u8;

/// A cache line, read as eight little-endian words.
pub(crate) type CacheLine = [u8; 64];

/// An operation on lanes that hold the bits of an `f64`.
#[derive(Clone, Copy)]
pub(crate) enum FloatOp {
    Add,
    Sub,
    Mul,
    Div,
}

/// A `u64` in each lane. The operators wrap; shifts are by less than 64.
pub(crate) trait Vector:
    Copy
    + Send
    + Sync
    + 'static
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    const LANES: usize;
    const ALL: Mask = Mask::MAX >> (MAX_LANES - Self::LANES);

    /// A subtraction of unreduced products first adds 2^`BIAS_SHIFT` times p,
    /// so that no limb goes below zero.
    const BIAS_SHIFT: u32 = ifma::BIAS_SHIFT;

    /// Whether [`multiply_minuend`](Self::multiply_minuend) includes such a bias.
    const MINUEND_IS_BIASED: bool = false;

    /// How many points fit when each has its coordinates in four lanes, a *quad*.
    const QUADS: usize = Self::LANES / 4;

    /// A group of at most this many signatures is verified with a quad for each.
    /// That takes one pass with eight lanes, and one for each signature with four.
    const MAX_SPARSE: usize = if Self::QUADS == 0 { 0 } else { 2 };

    /// Runs `body` as a function of its own that has the backend's CPU features.
    fn outline<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: u64) -> Self;
    fn from_fn(lane: impl Fn(usize) -> u64) -> Self;
    /// The lanes in order, then zeros.
    fn to_array(self) -> [u64; MAX_LANES];
    /// Word `i` of each lane's line, for each `i`.
    fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> [Self; 8];
    /// The reverse of [`gather`](Self::gather).
    fn scatter(words: [Self; 8], store: impl FnMut(usize, CacheLine));

    fn rotate_right(self, bits: u32) -> Self;
    fn swap_bytes(self) -> Self;
    fn equals(self, other: Self) -> Mask;
    fn less_than(self, other: Self) -> Mask;
    fn select(mask: Mask, if_set: Self, if_clear: Self) -> Self;

    /// Adds bits 0 to 51 of `a * b`. Both must be below 2^52.
    fn add_product_low(self, a: Self, b: Self) -> Self;
    /// Adds bits 52 to 103 of `a * b`. Both must be below 2^52.
    fn add_product_high(self, a: Self, b: Self) -> Self;
    fn times_19(self) -> Self;
    fn float(self, op: FloatOp, other: Self) -> Self;

    /// The product of two field elements.
    #[inline(always)]
    fn multiply(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        ifma::multiply::<_, false>(a, b)
    }

    /// The square of a field element.
    #[inline(always)]
    fn square(a: &Limbs<Self>) -> Limbs<Self> {
        ifma::square::<_, false>(a)
    }

    /// A product that another will be subtracted from.
    #[inline(always)]
    fn multiply_minuend(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        Self::multiply(a, b)
    }

    /// Likewise for [`square`](Self::square).
    #[inline(always)]
    fn square_minuend(a: &Limbs<Self>) -> Limbs<Self> {
        Self::square(a)
    }

    /// [`multiply`](Self::multiply) for a short loop that waits for each result, so
    /// that a call would delay it.
    #[inline(always)]
    fn multiply_inline(a: &Limbs<Self>, b: &Limbs<Self>) -> Limbs<Self> {
        Self::multiply(a, b)
    }

    /// Likewise for [`square`](Self::square).
    #[inline(always)]
    fn square_inline(a: &Limbs<Self>) -> Limbs<Self> {
        Self::square(a)
    }

    /// Carries a sum of a few products as far as the next multiplication needs.
    #[inline(always)]
    fn reduce(a: &Limbs<Self>) -> Limbs<Self> {
        ifma::carry(a)
    }

    /// Carries a single product into the limbs of a field element.
    #[inline(always)]
    fn carry_product(a: &Limbs<Self>) -> Limbs<Self> {
        Self::reduce(a)
    }

    /// Converts the limbs of a field element to the form that `multiply` takes.
    #[inline(always)]
    fn element_to_factor(a: &Limbs<Self>) -> Limbs<Self> {
        *a
    }

    /// Converts limbs from the form that `multiply` takes to unsigned integers.
    #[inline(always)]
    fn factor_to_integers(a: &Limbs<Self>) -> Limbs<Self> {
        *a
    }

    /// Lane `i` gets the value of lane `source(i)`.
    #[inline(always)]
    fn permute(self, source: impl Fn(usize) -> usize) -> Self {
        let lanes = self.to_array();
        Self::from_fn(|lane| lanes[source(lane) % Self::LANES])
    }

    /// An optimisation barrier: the compiler must finish computing the value
    /// here, and cannot merge it into later operations.
    #[inline(always)]
    fn barrier(self) -> Self {
        self
    }

    #[inline(always)]
    fn low_bits(self, count: u32) -> Self {
        self & Self::splat((1 << count) - 1)
    }

    #[inline(always)]
    fn is_zero(self) -> Mask {
        self.equals(Self::splat(0))
    }

    #[inline(always)]
    fn is_even(self) -> Mask {
        self.low_bits(1).is_zero()
    }
}

/// `count` bits, from bit `start`, of a number in limbs of `radix` bits.
#[inline(always)]
pub(crate) fn bits<V: Vector>(limbs: &[V], radix: u32, start: u32, count: u32) -> V {
    let (index, offset) = ((start / radix) as usize, start % radix);
    let Some(&limb) = limbs.get(index) else {
        return V::splat(0);
    };
    let mut value = limb >> offset;
    if offset + count > radix && index + 1 < limbs.len() {
        value = value | limbs[index + 1] << (radix - offset);
    }
    value.low_bits(count)
}

/// A 256-bit constant in every lane.
#[inline(always)]
pub(crate) fn splat_words<V: Vector>(words: [u64; 4]) -> [V; 4] {
    unrolled!(i in 0..4 => V::splat(words[i]))
}

/// Each lane's 32 bytes, as little-endian words.
#[inline(always)]
pub(crate) fn load_words<'a, V: Vector>(bytes: impl Fn(usize) -> &'a [u8; 32]) -> [V; 4] {
    unrolled!(i in 0..4 => V::from_fn(|lane| u64::from_le_bytes(bytes(lane).as_chunks().0[i])))
}
