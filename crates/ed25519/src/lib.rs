#![doc = include_str!("../README.md")]
#![no_std]
#![warn(unreachable_pub)]

extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

#[macro_use]
mod macros;

mod backend;
#[forbid(unsafe_code)]
mod cache;
#[forbid(unsafe_code)]
mod config;
#[forbid(unsafe_code)]
mod curve;
#[forbid(unsafe_code)]
mod engine;
#[forbid(unsafe_code)]
mod explain;
#[forbid(unsafe_code)]
mod half_size;
#[forbid(unsafe_code)]
mod precheck;
#[forbid(unsafe_code)]
mod scalar;
#[forbid(unsafe_code)]
mod sha512;
#[cfg(target_has_atomic = "ptr")]
#[forbid(unsafe_code)]
mod stateless;
mod tables;
#[cfg(test)]
mod tests;
#[forbid(unsafe_code)]
mod vector;
#[forbid(unsafe_code)]
mod verifier;

pub use backend::Backend;
#[cfg(target_has_atomic = "ptr")]
pub use cache::SharedTables;
pub use config::{Config, Rule};
pub use explain::{Rejection, check_encoding, explain};
#[cfg(target_has_atomic = "ptr")]
pub use stateless::verify;
pub use verifier::{HotKey, Stats, Verifier};

/// One signature to verify.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    /// The signer's key A.
    pub public_key: &'a [u8; 32],
    /// The point R, then the scalar S.
    pub signature: &'a [u8; 64],
    /// What was signed.
    pub message: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline]
    fn r(&self) -> &'a [u8; 32] {
        &self.signature.as_chunks().0[0]
    }

    #[inline]
    fn s(&self) -> &'a [u8; 32] {
        &self.signature.as_chunks().0[1]
    }
}
