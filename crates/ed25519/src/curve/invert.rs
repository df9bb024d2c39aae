//! Batch inversion.
//!
//! Montgomery's trick ("Speeding the Pollard and Elliptic Curve Methods of
//! Factorization", 1987) reduces any number of inversions to one. That one uses
//! the division steps of Bernstein and Yang, "Fast constant-time gcd
//! computation and modular inversion" (2019), in variable time as in
//! libsecp256k1, and in scalar registers. Raising to the power p - 2 would take
//! three times as long, since each squaring waits for the one before.

use super::field::P;
use super::{FieldElement, Limbs};
use crate::vector::Vector;

/// The division steps in one round. Each round removes one limb from f and g.
const STEPS: u32 = 51;

/// 2^-51 modulo p.
const ROUND_SCALE: [u64; 4] = [
    0xffff_ffff_ffff_fff5,
    0xffff_ffff_ffff_ffff,
    0xffff_ffff_ffff_ffff,
    0x4a1a_f286_bca1_afff,
];

/// Sets `quotients[i]` to `numerator / value(i)`. A zero among the values, in
/// any lane, would make every result zero.
#[inline(always)]
pub fn batch_invert<'a, V: Vector>(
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
    let mut inverse = divide(&numerator, &product);
    for (i, quotient) in quotients.iter_mut().enumerate().rev() {
        let inverse_before = inverse.times(value(i));
        *quotient = quotient.times(&inverse);
        inverse = inverse_before;
    }
}

/// The denominator must be the same in all lanes.
#[inline(always)]
fn divide<V: Vector>(
    numerator: &FieldElement<V>,
    denominator: &FieldElement<V>,
) -> FieldElement<V> {
    outlined!(V, {
        let limbs = denominator.canonical();
        let mut f = P.map(u64::cast_signed);
        let mut g = unrolled!(i in 0..5 => limbs[i].to_array()[0].cast_signed());
        // After n rounds, f = d * denominator / 2^(51 n) and g = e * denominator /
        // 2^(51 n), modulo p.
        let (mut d, mut e) = (FieldElement::small(0), FieldElement::small(1));
        let (mut scaled, mut delta) = (*numerator, 1);
        // After at most 15 rounds g is 0, and f is the greatest common divisor,
        // ±1.
        while g != [0; 5] {
            let [for_f, for_g] = divsteps(&mut delta, f[0], g[0]);
            (f, g) = (apply_row(for_f, &f, &g), apply_row(for_g, &f, &g));
            (d, e) = (
                apply_row_mod_p(for_f, &d, &e),
                apply_row_mod_p(for_g, &d, &e),
            );
            scaled = scaled.times(&FieldElement::constant(ROUND_SCALE));
        }
        scaled
            .times(&d)
            .negated_in(if f[4] < 0 { V::ALL } else { 0 })
    })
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

/// Applies one row of the transition matrix, and divides by 2^51, which is
/// exact. Only the top limbs are signed.
fn apply_row(weights: [i64; 2], f: &Limbs<i64>, g: &Limbs<i64>) -> Limbs<i64> {
    let [u, v] = weights.map(i128::from);
    let column = |i: usize| u * i128::from(f[i]) + v * i128::from(g[i]);
    let (mut limbs, mut carried) = ([0; 5], column(0) >> STEPS);
    for i in 1..5 {
        carried += column(i);
        limbs[i - 1] = carried as i64 & ((1 << STEPS) - 1);
        carried >>= STEPS;
    }
    limbs[4] = carried as i64;
    limbs
}

#[inline(always)]
fn apply_row_mod_p<V: Vector>(
    weights: [i64; 2],
    d: &FieldElement<V>,
    e: &FieldElement<V>,
) -> FieldElement<V> {
    let [u, v] = unrolled!(i in [0 1] => {
        let negative = if weights[i] < 0 { V::ALL } else { 0 };
        FieldElement::small(weights[i].unsigned_abs()).negated_in(negative)
    });
    d.times(&u).plus(&e.times(&v))
}
