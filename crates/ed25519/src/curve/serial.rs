//! Field multiplication from 64 x 64 -> 128-bit products.
//!
//! Factors have limbs below 2^54. Products come out carried.

use core::ops::Add;

use super::Limbs;
use crate::vector::Vector;

/// 4p exceeds the sum of two carried products, and is small enough that a
/// difference stays below 2^54.
pub(crate) const BIAS_SHIFT: u32 = 2;

/// A lane with a full-width multiplier.
pub(crate) trait Word: Vector {
    type Double: Copy + Add<Output = Self::Double>;

    fn widen(self) -> Self::Double;
    fn product(self, other: Self) -> Self::Double;
    /// The low 51 bits, and the rest, which must fit a word.
    fn split(column: Self::Double) -> (Self, Self);
}

#[inline(always)]
pub(crate) fn multiply<W: Word>(a: &Limbs<W>, b: &Limbs<W>) -> Limbs<W> {
    // 2^255 is 19 modulo p, so terms beyond the top limb wrap around,
    // multiplied by 19.
    let wrapped = b.map(W::times_19);
    carry(|column| {
        let term = |i: usize| match column.checked_sub(i) {
            Some(j) => a[i].product(b[j]),
            None => a[i].product(wrapped[column + 5 - i]),
        };
        term(0) + term(1) + term(2) + term(3) + term(4)
    })
}

#[inline(always)]
pub(crate) fn square<W: Word>(a: &Limbs<W>) -> Limbs<W> {
    let (twice, wrapped) = (a.map(|limb| limb + limb), a.map(W::times_19));
    carry(|column| match column {
        0 => a[0].product(a[0]) + twice[1].product(wrapped[4]) + twice[2].product(wrapped[3]),
        1 => twice[0].product(a[1]) + twice[2].product(wrapped[4]) + a[3].product(wrapped[3]),
        2 => twice[0].product(a[2]) + a[1].product(a[1]) + twice[3].product(wrapped[4]),
        3 => twice[0].product(a[3]) + twice[1].product(a[2]) + a[4].product(wrapped[4]),
        _ => twice[0].product(a[4]) + twice[1].product(a[3]) + a[2].product(a[2]),
    })
}

/// Does nothing: products are already carried, and a factor may be eight times
/// as large.
#[inline(always)]
pub(crate) fn reduce<W: Word>(a: &Limbs<W>) -> Limbs<W> {
    *a
}

/// Takes the columns one at a time, so that few double words are live at once.
#[inline(always)]
fn carry<W: Word>(column: impl Fn(usize) -> W::Double) -> Limbs<W> {
    let mut limbs = [W::splat(0); 5];
    let mut carried = W::splat(0);
    unrolled!(i in 0..5 => (limbs[i], carried) = W::split(column(i) + carried.widen()));
    let bottom = limbs[0] + carried.times_19();
    limbs[0] = bottom.low_bits(51);
    limbs[1] = limbs[1] + (bottom >> 51);
    limbs
}
