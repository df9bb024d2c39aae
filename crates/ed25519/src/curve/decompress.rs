//! Point decompression, as in RFC 8032, section 5.1.3. The candidate root of u
//! / v is computed as u (u v)^((p - 5) / 8), which saves the powers of v.

use super::power::pow_p58;
use super::{ExtendedPoint, FieldElement};
use crate::vector::{Mask, Vector};

/// The curve's d, which is -121665 / 121666.
const D: [u64; 4] = [
    0x75eb_4dca_1359_78a3,
    0x0070_0a4d_4141_d8ab,
    0x8cc7_4079_7779_e898,
    0x5203_6cee_2b6f_fe73,
];
const SQRT_MINUS_ONE: [u64; 4] = [
    0xc4ee_1b27_4a0e_a0b0,
    0x2f43_1806_ad2f_e478,
    0x2b4d_0099_3dfb_d7a7,
    0x2b83_2480_4fc1_df0b,
];

/// Returns each point, and the lanes whose encoding is on the curve. The other
/// lanes get the identity, so that they cannot put a zero into a batch
/// inversion.
///
/// As in the validator, a y of p or more is taken modulo p.
#[inline(always)]
pub(crate) fn decompress<V: Vector, const N: usize>(
    encodings: &[[V; 4]; N],
) -> [(ExtendedPoint<V>, Mask); N] {
    outlined!(V, {
        let (zero, one) = (FieldElement::small(0), FieldElement::small(1));
        // x^2 = u / v, and v is never zero, as -1/d is not a square.
        let [mut y, mut u, mut v, mut uv] = [[zero; N]; 4];
        for i in 0..N {
            y[i] = FieldElement::from_words(&encodings[i]);
            let y_squared = y[i].times(&y[i]);
            u[i] = y_squared.minus(&one);
            v[i] = y_squared.times(&FieldElement::constant(D)).plus(&one);
            uv[i] = u[i].times(&v[i]);
        }
        let powers = pow_p58(&uv);

        let mut points = [(ExtendedPoint::identity(), 0); N];
        for i in 0..N {
            // If u / v has a root, this squares to u / v or to -u / v.
            let root = u[i].times(&powers[i]);
            let check = root.times(&root).times(&v[i]);
            let direct = check.equals(&u[i]);
            let exists = direct | check.plus(&u[i]).is_zero();
            let times_i = root.times(&FieldElement::constant(SQRT_MINUS_ONE));
            let x = FieldElement::select(direct, &root, &times_i);
            let x = x.negated_in(x.sign_differs(&encodings[i]));
            let x = FieldElement::select(exists, &x, &zero);
            let y = FieldElement::select(exists, &y[i], &one);
            points[i] = (ExtendedPoint::from_affine(&x, &y), exists);
        }
        points
    })
}
