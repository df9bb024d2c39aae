//! Field multiplication from the fused multiply-adds of `f64`, for CPUs that
//! have wide floating-point multipliers but no IFMA.
//!
//! A factor has five signed limbs of about ±2^50, each held in an `f64`. One
//! fused multiply-add rounds a limb product to a multiple of 2^51, and a second
//! gives the exact remainder. Both land in binades where the bits of an `f64`
//! are an integer plus a constant, so the columns are summed as integers. The
//! method is that of Emmart, Zheng and Weems, "Faster Modular Exponentiation
//! Using Double Precision Floating Point Arithmetic on the GPU" (ARITH 2018).
//! Signed limbs leave room to split two products at once, which saves an
//! addition.
//!
//! As with IFMA, products come out as unsigned integers and are not carried.
//! Everything here needs the rounding mode "to nearest".

use super::Limbs;
use super::field::P;
use crate::vector::Vector;

/// 2^9 p exceeds the sum of two products.
pub(crate) const BIAS_SHIFT: u32 = 9;
/// A product's columns are signed, and adding 2^7 p makes them positive.
const PRODUCT_BIAS_SHIFT: u32 = 7;

/// A carried limb minus this is a limb of a factor.
pub(crate) const CENTRE: u64 = 1 << 50;
/// The middle of the binade in which an `f64` counts in units of 2^51.
pub(crate) const HIGH_ZERO: f64 = (3u128 << 102) as f64;
/// The middle of the binade in which an `f64` counts in units of 1.
pub(crate) const LOW_ZERO: f64 = (3u64 << 51) as f64;

/// The product of two limbs of factors, or twice that.
#[derive(Clone, Copy)]
pub(crate) struct Term<V> {
    pub left: V,
    pub right: V,
    pub doubled: bool,
}

/// Lanes with a fused multiply-add.
pub(crate) trait Fused: Vector {
    /// `self` - [`CENTRE`] as an `f64`. `self` must be below 2^52.
    fn to_signed_float(self) -> Self;
    /// The inverse of [`to_signed_float`](Self::to_signed_float).
    fn to_unsigned_integer(self) -> Self;

    /// Writes the sum of one or two terms as 2^51 `high` + `low`, and returns
    /// `high` plus the bits of [`HIGH_ZERO`], then `low` plus the bits of
    /// [`LOW_ZERO`]. The terms' absolute values must add up to less than 2^102.
    fn split_sum(first: Term<Self>, second: Option<Term<Self>>) -> [Self; 2];

    /// A sum that is meant to wrap, as the constants of `split_sum` do.
    #[inline(always)]
    fn wrapping_add(self, other: Self) -> Self {
        self + other
    }

    /// 19 times `self`, which is meant to wrap too.
    #[inline(always)]
    fn wrapping_times_19(self) -> Self {
        self.times_19()
    }
}

/// The product. Unless `INLINE`, the work is a call: with their products
/// inlined, a point addition and a doubling together overflow the CPU's cache of
/// decoded instructions, and run a fifth slower.
#[inline(always)]
pub(crate) fn multiply<V: Fused, const INLINE: bool>(a: &Limbs<V>, b: &Limbs<V>) -> Limbs<V> {
    let sums = if INLINE {
        product_sums(a, b)
    } else {
        outlined!(V, product_sums(a, b))
    };
    corrected(&sums, const { correction([1, 1, 2, 2, 3, 2, 2, 1, 1]) })
}

/// The square. See [`multiply`].
#[inline(always)]
pub(crate) fn square<V: Fused, const INLINE: bool>(a: &Limbs<V>) -> Limbs<V> {
    let sums = if INLINE {
        square_sums(a)
    } else {
        outlined!(V, square_sums(a))
    };
    corrected(&sums, const { correction([1, 1, 1, 2, 2, 2, 1, 1, 1]) })
}

/// The terms of each column are split in pairs.
#[inline(always)]
fn product_sums<V: Fused>(a: &Limbs<V>, b: &Limbs<V>) -> Limbs<V> {
    let mut columns = Columns([V::splat(0); 10]);
    unrolled!(column in [0 1 2 3 4 5 6 7 8] => unrolled!(pair in [0 1 2] => {
        let (i, last) = (column.saturating_sub(4) + 2 * pair, column.min(4));
        if i < last {
            let second = term(a, i + 1, b, column - i - 1, false);
            columns.add(column, term(a, i, b, column - i, false), Some(second));
        } else if i == last {
            columns.add(column, term(a, i, b, column - i, false), None);
        }
    }));
    columns.fold()
}

/// The terms a[i] a[j] with i < j count twice. Two of those could reach 2^102,
/// so only the terms a[i]^2 are paired, each with its neighbour in the column.
#[inline(always)]
fn square_sums<V: Fused>(a: &Limbs<V>) -> Limbs<V> {
    let mut columns = Columns([V::splat(0); 10]);
    unrolled!(i in 0..5 => unrolled!(j in 0..5 => {
        if j == i + 2 {
            columns.add(i + j, term(a, i, a, j, true), Some(term(a, i + 1, a, i + 1, false)));
        } else if i < j || (i == j && matches!(i, 0 | 4)) {
            columns.add(i + j, term(a, i, a, j, i < j), None);
        }
    }));
    columns.fold()
}

/// What cancels the constants of [`Fused::split_sum`] and adds the multiple of
/// p, given how many splits each column has.
const fn correction(splits: [u64; 9]) -> Limbs<u64> {
    let (mut excess, mut column) = ([0u64; 10], 0);
    while column < 9 {
        let low = splits[column].wrapping_mul(LOW_ZERO.to_bits());
        excess[column] = excess[column].wrapping_add(low);
        excess[column + 1] = splits[column].wrapping_mul(HIGH_ZERO.to_bits());
        column += 1;
    }
    unrolled!(i in 0..5 => {
        let folded = excess[i].wrapping_add(excess[i + 5].wrapping_mul(19));
        (P[i] << PRODUCT_BIAS_SHIFT).wrapping_sub(folded)
    })
}

/// This stays outside the call, so that the compiler can merge the constant with
/// those of the subtraction and the carry that follow.
#[inline(always)]
fn corrected<V: Fused>(sums: &Limbs<V>, correction: Limbs<u64>) -> Limbs<V> {
    unrolled!(i in 0..5 => sums[i].wrapping_add(V::splat(correction[i])))
}

/// Carries all limbs at once, and centres them on zero.
#[inline(always)]
pub(crate) fn reduce<V: Fused>(a: &Limbs<V>) -> Limbs<V> {
    let raised = unrolled!(i in 0..5 => a[i] + V::splat(CENTRE));
    unrolled!(i in 0..5 => {
        let carried = raised[(i + 4) % 5] >> 51;
        let limb = raised[i].low_bits(51);
        let limb = match i {
            0 => limb.add_product_low(carried, V::splat(19)),
            _ => limb + carried,
        };
        limb.to_signed_float().barrier()
    })
}

/// The unsigned limbs of a factor plus p.
#[inline(always)]
pub(crate) fn to_integers<V: Fused>(a: &Limbs<V>) -> Limbs<V> {
    unrolled!(i in 0..5 => a[i].to_unsigned_integer() + V::splat(P[i] - CENTRE))
}

#[inline(always)]
fn term<V: Fused>(a: &Limbs<V>, i: usize, b: &Limbs<V>, j: usize, doubled: bool) -> Term<V> {
    Term {
        left: a[i],
        right: b[j],
        doubled,
    }
}

/// The ten columns of a product, modulo 2^64.
struct Columns<V>([V; 10]);

impl<V: Fused> Columns<V> {
    /// The barriers keep the compiler from postponing the additions, which
    /// would need a register for each half product.
    #[inline(always)]
    fn add(&mut self, column: usize, first: Term<V>, second: Option<Term<V>>) {
        let [high, low] = V::split_sum(first, second);
        self.0[column + 1] = self.0[column + 1].wrapping_add(high).barrier();
        self.0[column] = self.0[column].wrapping_add(low).barrier();
    }

    /// Adds 19 times the upper columns to the lower, as 2^255 is 19 modulo p.
    #[inline(always)]
    fn fold(&self) -> Limbs<V> {
        unrolled!(i in 0..5 => self.0[i].wrapping_add(self.0[i + 5].wrapping_times_19()).barrier())
    }
}
