//! The checks that need only an item's bytes.

use crate::scalar::ORDER;
use crate::{Item, Rejection, Rule};

type Words = [u64; 4];

const P: Words = near_p(0);

/// Every y below 2^255 that decodes to a point of order 1, 2, 4 or 8.
const SMALL_ORDER: [Words; 7] = [
    [0, 0, 0, 0],
    [1, 0, 0, 0],
    near_p(-1),
    near_p(0),
    near_p(1),
    [
        0xb027_b2c2_8f95_e826,
        0xf098_eff2_89f4_c345,
        0x3933_c6d3_05ac_dfd5,
        0x05fc_536d_8802_38b1,
    ],
    [
        0x4fd8_4d3d_706a_17c7,
        0x0f67_100d_760b_3cba,
        0xc6cc_392c_fa53_202a,
        0x7a03_ac92_77fd_c74e,
    ],
];

const fn near_p(offset: i64) -> Words {
    [(offset - 19) as u64, u64::MAX, u64::MAX, u64::MAX >> 1]
}

/// If this passes, S is below L, neither R nor A has small order, and R's
/// encoding is canonical provided that it is on the curve. (The encodings of x
/// = 0 with the sign bit set are not canonical either, but those points have
/// small order.)
#[inline]
pub(crate) fn precheck(item: &Item, rule: Rule) -> Result<(), Rejection> {
    if !is_below(words(item.s()), ORDER) {
        return Err(Rejection::SNotReduced);
    }
    precheck_key(item.public_key, rule)?;
    let y = y_of(item.r());
    if has_small_order(y) {
        return Err(Rejection::RSmallOrder);
    }
    if !is_below(y, P) {
        return Err(Rejection::RNotCanonical);
    }
    Ok(())
}

#[inline]
pub(crate) fn precheck_key(public_key: &[u8; 32], rule: Rule) -> Result<(), Rejection> {
    let y = y_of(public_key);
    if has_small_order(y) {
        return Err(Rejection::KeySmallOrder);
    }
    if rule == Rule::Simd0376 && !is_below(y, P) {
        return Err(Rejection::KeyNotCanonical);
    }
    Ok(())
}

#[inline]
pub(crate) fn words(bytes: &[u8; 32]) -> Words {
    core::array::from_fn(|i| u64::from_le_bytes(bytes.as_chunks().0[i]))
}

fn y_of(encoding: &[u8; 32]) -> Words {
    let [a, b, c, d] = words(encoding);
    [a, b, c, d & u64::MAX >> 1]
}

fn has_small_order(y: Words) -> bool {
    SMALL_ORDER
        .iter()
        .any(|small| small[3] == y[3] && *small == y)
}

fn is_below(value: Words, limit: Words) -> bool {
    value.iter().rev().lt(limit.iter().rev())
}
