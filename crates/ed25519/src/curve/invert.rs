//! Batch inversion.
//!
//! Montgomery's trick ("Speeding the Pollard and Elliptic Curve Methods of
//! Factorization", 1987) reduces any number of inversions to one. That one uses
//! the division steps of Bernstein and Yang, "Fast constant-time gcd
//! computation and modular inversion" (2019), in variable time as in
//! libsecp256k1, and in scalar registers. Raising to the power p - 2 would take
//! three times as long, since each squaring waits for the one before.

use super::field::{P, Unreduced};
use super::{FieldElement, Limbs};
use crate::vector::Vector;

/// The division steps in one round. Each round removes one limb from f and g.
const STEPS: u32 = 51;

const LIMB: i64 = (1 << STEPS) - 1;

/// -1 / p modulo 2^51.
const MINUS_P_INVERSE: i64 = 0x4_a1af_286b_ca1b;

/// Sets `quotients[i]` to `numerator / value(i)`. A zero among the values, in
/// any lane, would make every result zero.
#[inline(always)]
pub(crate) fn batch_invert<'a, V: Vector>(
    numerator: &FieldElement<V>,
    value: impl Fn(usize) -> &'a FieldElement<V>,
    quotients: &mut [FieldElement<V>],
) {
    let mut product = FieldElement::small(1);
    for (i, product_before) in quotients.iter_mut().enumerate() {
        *product_before = product;
        product = product.times(value(i));
    }
    // Multiply across lanes, so that each holds the product of all
    // denominators. Each numerator is multiplied by the denominators of the
    // other lanes.
    let mut numerator = *numerator;
    for round in 0..V::LANES.ilog2() {
        let partner = product.lanes_swapped(1 << round);
        (product, numerator) = (product.times(&partner), numerator.times(&partner));
    }
    let mut inverse = numerator.times(&invert(&product));
    for (i, quotient) in quotients.iter_mut().enumerate().rev() {
        let inverse_before = inverse.times(value(i));
        *quotient = quotient.times(&inverse);
        inverse = inverse_before;
    }
}

/// `value` must be the same in all lanes.
#[inline(always)]
fn invert<V: Vector>(value: &FieldElement<V>) -> FieldElement<V> {
    let limbs = value.canonical();
    let inverse = invert_limbs(unrolled!(i in 0..5 => limbs[i].to_array()[0].cast_signed()));
    Unreduced(unrolled!(i in 0..5 => V::splat(inverse[i]))).element()
}

/// The inverse of a value below p, in limbs that are not carried.
#[inline(never)]
fn invert_limbs(value: Limbs<i64>) -> Limbs<u64> {
    let (mut f, mut g) = (P.map(u64::cast_signed), value);
    // Throughout, f = d * value and g = e * value, modulo p.
    let (mut d, mut e, mut delta) = ([0; 5], [1, 0, 0, 0, 0], 1);
    // After at most 15 rounds g is 0, and f is the greatest common divisor, ±1.
    while g != [0; 5] {
        let [for_f, for_g] = divsteps(&mut delta, f[0], g[0]);
        (f, g) = (apply_row(for_f, &f, &g), apply_row(for_g, &f, &g));
        (d, e) = (apply_row(for_f, &d, &e), apply_row(for_g, &d, &e));
    }
    // Each round has added at most p to the size of d, so adding 32 p makes every limb positive.
    let sign = if f[4] < 0 { -1 } else { 1 };
    core::array::from_fn(|i| (P[i] << 5).wrapping_add_signed(sign * d[i]))
}

/// Runs [`STEPS`] division steps, which depend only on that many low bits of
/// `f` (which is odd) and `g`. Returns the transition matrix, which maps (f, g)
/// to 2^51 times their new values. The absolute values in a row add up to at
/// most 2^51.
fn divsteps(delta: &mut i64, mut f: i64, mut g: i64) -> [[i64; 2]; 2] {
    let (mut for_f, mut for_g, mut left) = ([1, 0], [0, 1], STEPS);
    loop {
        let halvings = g.trailing_zeros().min(left);
        (g, for_f) = (g >> halvings, for_f.map(|weight| weight << halvings));
        (*delta, left) = (*delta + i64::from(halvings), left - halvings);
        if left == 0 {
            return [for_f, for_g];
        }
        if *delta > 0 {
            (*delta, f, g) = (-*delta, g, f.wrapping_neg());
            (for_f, for_g) = (for_g, for_f.map(|weight| -weight));
        }
        // Until the next swap, steps only add f to clear g's low bits. Do up to six
        // at once: modulo 64, f (f^2 - 2) is -1 / f.
        let bits = (1 - *delta).min(left.min(6).into());
        let minus_inverse = f.wrapping_mul(f.wrapping_mul(f).wrapping_sub(2));
        let multiple = g.wrapping_mul(minus_inverse) & ((1 << bits) - 1);
        g = g.wrapping_add(f.wrapping_mul(multiple));
        for_g = [0, 1].map(|i| for_g[i] + for_f[i] * multiple);
    }
}

/// Applies one row of the transition matrix, adds the multiple of p that clears
/// the low limb, and divides by 2^51. For f and g that limb is zero already, so
/// their result is exact. Only the top limbs are signed.
#[inline(always)]
fn apply_row(weights: [i64; 2], a: &Limbs<i64>, b: &Limbs<i64>) -> Limbs<i64> {
    let [u, v] = weights.map(i128::from);
    let column = |i: usize| u * i128::from(a[i]) + v * i128::from(b[i]);
    let multiple = (column(0) as i64).wrapping_mul(MINUS_P_INVERSE) & LIMB;
    // p is 2^255 - 19.
    let mut carried = (column(0) - i128::from(19 * multiple)) >> STEPS;
    let mut limbs = [0; 5];
    for i in 1..5 {
        carried += column(i);
        limbs[i - 1] = carried as i64 & LIMB;
        carried >>= STEPS;
    }
    limbs[4] = carried as i64 + multiple;
    limbs
}
