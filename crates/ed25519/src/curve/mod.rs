//! The field modulo p = 2^255 - 19 and the curve -x^2 + y^2 = 1 + d x^2 y^2.
//!
//! Unreduced values never leave this module. Every exported function takes and
//! returns values within fixed limb bounds, which `bounds` proves for all
//! inputs. `values` proves that the results are right.

#[cfg(test)]
mod bounds;
mod decompress;
mod field;
#[cfg(any(test, all(target_arch = "x86_64", target_feature = "sse2")))]
pub(crate) mod fma;
pub(crate) mod ifma;
mod invert;
mod parallel;
mod point;
mod power;
pub(crate) mod serial;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(test)]
mod values;

pub(crate) use decompress::decompress;
pub(crate) use field::FieldElement;
pub(crate) use invert::batch_invert;
pub(crate) use parallel::{CachedPoint, ParallelPoint};
pub(crate) use point::{CompletedPoint, ExtendedPoint, NielsPoint};

/// A field element as five limbs; limb `i` has the weight 2^(51 i).
pub(crate) type Limbs<V> = [V; 5];

/// The encoding of the base point B: y = 4/5, x even.
pub(crate) const BASE_POINT: [u64; 4] = [
    0x6666_6666_6666_6658,
    0x6666_6666_6666_6666,
    0x6666_6666_6666_6666,
    0x6666_6666_6666_6666,
];
