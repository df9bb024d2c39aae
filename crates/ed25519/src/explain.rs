//! Why a signature is rejected. This uses plain double-and-add, without tables.

use core::fmt;

use crate::backend::portable::U64x1;
use crate::curve::{BASE_POINT, ExtendedPoint, decompress};
use crate::precheck::{precheck, words};
use crate::scalar::Scalar;
use crate::vector::splat_words;
use crate::{Item, Rule, sha512};

/// The first requirement that a signature fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rejection {
    /// S is not below the group order L.
    SNotReduced,
    /// The public key is a point of order 1, 2, 4 or 8.
    KeySmallOrder,
    /// The public key's y is not below p. Only [`Rule::Simd0376`] minds.
    KeyNotCanonical,
    /// R is a point of order 1, 2, 4 or 8.
    RSmallOrder,
    /// R's y is not below p.
    RNotCanonical,
    /// The public key is no point of the curve.
    KeyNotOnCurve,
    /// R is no point of the curve.
    RNotOnCurve,
    /// All is well formed, but the key did not sign this message.
    Mismatch,
}

impl Rejection {
    /// A stable name in snake case, for programs.
    pub const fn label(self) -> &'static str {
        self.texts().0
    }

    const fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::SNotReduced => ("s_not_reduced", "S is not below the group order"),
            Self::KeySmallOrder => ("key_small_order", "the public key has small order"),
            Self::KeyNotCanonical => (
                "key_not_canonical",
                "the public key's encoding is not canonical",
            ),
            Self::RSmallOrder => ("r_small_order", "R has small order"),
            Self::RNotCanonical => ("r_not_canonical", "R's encoding is not canonical"),
            Self::KeyNotOnCurve => ("key_not_on_curve", "the public key is not on the curve"),
            Self::RNotOnCurve => ("r_not_on_curve", "R is not on the curve"),
            Self::Mismatch => (
                "mismatch",
                "the signature does not match the key and the message",
            ),
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.texts().1)
    }
}

impl core::error::Error for Rejection {}

/// Gives a [`Verifier`](crate::Verifier)'s verdict on one item, with the reason.
///
/// It uses no tables and no lanes, and is far slower: call it for the items
/// that were rejected.
pub fn explain(item: &Item, rule: Rule) -> Result<(), Rejection> {
    let [key, r] = key_and_r(item, rule)?;
    let base = decode(BASE_POINT).expect("the base point is on the curve");
    let s = Scalar::<U64x1>::constant(words(item.s()));
    let k = sha512::challenge::<U64x1>(|_| item);

    let terms = [(s, base), (k, key.negated_in(1))];
    let mut sum = ExtendedPoint::identity();
    for bit in (0..s.longest().max(k.longest())).rev() {
        sum = sum.double().extended();
        for (scalar, point) in &terms {
            if scalar.bits(bit, 1).0 == 1 {
                sum = sum.add(point).extended();
            }
        }
    }
    let rest = sum.add(&r.negated_in(1));
    let holds = match rule {
        Rule::Strict => rest.is_identity(),
        Rule::Simd0376 => rest.has_small_order(),
    };
    if holds & 1 == 1 {
        Ok(())
    } else {
        Err(Rejection::Mismatch)
    }
}

/// Checks all that [`explain`] does except the equation, in a tenth of the time. **`Ok` does not
/// mean that the signature is valid.** For an item that a verifier has rejected, it means that
/// the reason is [`Rejection::Mismatch`].
pub fn check_encoding(item: &Item, rule: Rule) -> Result<(), Rejection> {
    key_and_r(item, rule).map(drop)
}

fn key_and_r(item: &Item, rule: Rule) -> Result<[ExtendedPoint<U64x1>; 2], Rejection> {
    precheck(item, rule)?;
    let key = decode(words(item.public_key)).ok_or(Rejection::KeyNotOnCurve)?;
    let r = decode(words(item.r())).ok_or(Rejection::RNotOnCurve)?;
    Ok([key, r])
}

pub(crate) fn decode(encoding: [u64; 4]) -> Option<ExtendedPoint<U64x1>> {
    let [(point, exists)] = decompress(&[splat_words(encoding)]);
    (exists & 1 == 1).then_some(point)
}
