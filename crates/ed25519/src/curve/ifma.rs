//! Field multiplication from the 52-bit multiply-adds of AVX-512 IFMA, in radix
//! 2^51. The layout follows the notes on curve25519-dalek's IFMA backend.
//!
//! Factors have limbs below 2^52. The high half of a limb product has the
//! weight 2^52, twice the next column's unit, so the high halves are summed and
//! doubled first, and the low halves are added afterwards. As 2^255 is 19
//! modulo p, columns 5 to 9 are multiplied by 19 and added to columns 0 to 4.
//! Products are not carried.
//!
//! Each result passes through a barrier. Otherwise the compiler would
//! interleave several products and run out of registers.

use super::Limbs;
use super::field::P;
use crate::vector::Vector;

/// 2^11 p exceeds the sum of two products, and three more fit into a limb
/// beside it.
pub(crate) const BIAS_SHIFT: u32 = 11;

/// If `BIASED`, the result has a multiple of p added that exceeds any product.
#[inline(always)]
pub(crate) fn multiply<V: Vector, const BIASED: bool>(a: &Limbs<V>, b: &Limbs<V>) -> Limbs<V> {
    let mut columns = start::<V>(BIASED, 1);
    let top = V::splat(0).add_product_high(a[4], b[4]);
    unrolled!(i in 0..5 => unrolled!(j in 0..5 => if i + j < 8 {
        columns[i + j + 1] = columns[i + j + 1].add_product_high(a[i], b[j]);
    }));
    double_with_top(&mut columns, top);
    unrolled!(i in 0..5 => unrolled!(j in 0..5 => if i + j > 0 {
        columns[i + j] = columns[i + j].add_product_low(a[i], b[j]);
    }));
    fold(&columns, a, b)
}

/// The terms a[i] a[j] with i < j count twice, so they are added before one
/// more doubling than the terms a[i]^2.
#[inline(always)]
pub(crate) fn square<V: Vector, const BIASED: bool>(a: &Limbs<V>) -> Limbs<V> {
    let mut columns = start::<V>(BIASED, 2);
    unrolled!(i in 0..5 => unrolled!(j in 0..5 => if i < j {
        columns[i + j + 1] = columns[i + j + 1].add_product_high(a[i], a[j]);
    }));
    double(&mut columns);
    unrolled!(i in 0..5 => unrolled!(j in 0..5 => if i < j {
        columns[i + j] = columns[i + j].add_product_low(a[i], a[j]);
    } else if i == j && i < 4 {
        columns[2 * i + 1] = columns[2 * i + 1].add_product_high(a[i], a[i]);
    }));
    double_with_top(&mut columns, V::splat(0).add_product_high(a[4], a[4]));
    unrolled!(i in [1 2 3 4] => columns[2 * i] = columns[2 * i].add_product_low(a[i], a[i]));
    fold(&columns, a, a)
}

/// Carries all limbs at once. Any input leaves them below 2^51 + 2^18.
#[inline(always)]
pub(crate) fn carry<V: Vector>(a: &Limbs<V>) -> Limbs<V> {
    unrolled!(i in 0..5 => match i.checked_sub(1) {
        Some(below) => a[i].low_bits(51) + (a[below] >> 51),
        None => a[0].low_bits(51).add_product_low(a[4] >> 51, V::splat(19)),
    }
    .barrier())
}

/// Columns 0 to 8, which will be doubled so many times.
///
/// A bias costs no instruction here, as it only replaces zeros. It is 19 times 32 p,
/// and the fold supplies the factor 19 of its four lower limbs.
#[inline(always)]
fn start<V: Vector>(biased: bool, doublings: u32) -> [V; 9] {
    unrolled!(i in [0 1 2 3 4 5 6 7 8] => V::splat(match i {
        4 if biased => 19 * 32 * P[4],
        5.. if biased => 32 * P[i % 5],
        _ => 0,
    } >> doublings))
}

/// Doubles the columns, and folds in `top`, the high half that makes up column 9.
/// It fits an IFMA, which is cheaper on Intel CPUs than [`Vector::times_19`].
#[inline(always)]
fn double_with_top<V: Vector>(columns: &mut [V; 9], top: V) {
    columns[5] = columns[5].add_product_high(top, V::splat(2 * 19));
    double(columns);
    columns[4] = columns[4].add_product_low(top, V::splat(2 * 19));
}

#[inline(always)]
fn double<V: Vector>(columns: &mut [V; 9]) {
    *columns = unrolled!(i in [0 1 2 3 4 5 6 7 8] => columns[i] + columns[i]);
}

/// Adds 19 times columns 5 to 8 to columns 0 to 3. Column 0 consists of one low
/// half, which is computed here to save an addition.
#[inline(always)]
fn fold<V: Vector>(columns: &[V; 9], a: &Limbs<V>, b: &Limbs<V>) -> Limbs<V> {
    unrolled!(i in 0..5 => match i {
        0 => columns[5].times_19().add_product_low(a[0], b[0]),
        4 => columns[4],
        _ => columns[i] + columns[i + 5].times_19(),
    }
    .barrier())
}
