//! Ed25519 verification with a Solana validator's verdicts, up to eight
//! signatures at a time.
//!
//! Each signature gets a verdict of its own, equal to that of ed25519-dalek's
//! `verify_strict`. The arithmetic uses AVX-512 IFMA or AVX2 where the CPU has
//! them, chosen at run time, and portable code elsewhere. Keys that sign often
//! get tables of their own, which make them several times cheaper.
//!
//! ```
//! use sigverify_ed25519::{Config, Item, Rejection, Rule, Verifier, explain};
//! # use ed25519_dalek::{Signer, SigningKey};
//! # let signer = SigningKey::from_bytes(&[7; 32]);
//! # let public_key = signer.verifying_key().to_bytes();
//! # let signature = signer.sign(b"pay 1").to_bytes();
//!
//! let honest = Item { public_key: &public_key, signature: &signature, message: b"pay 1" };
//! let altered = Item { message: b"pay 9", ..honest };
//!
//! let mut verifier = Verifier::new(Config::default());
//! let mut verdicts = [false; 2];
//! verifier.verify(&[honest, altered], &mut verdicts);
//!
//! assert_eq!(verdicts, [true, false]);
//! assert_eq!(explain(&altered, Rule::Strict), Err(Rejection::Mismatch));
//! ```
//!
//! Everything that a verifier sees is public, so nothing here runs in constant
//! time, and nothing signs.
//!
//! # Features
//!
//! The crate is `no_std` and needs `alloc`. The default feature `std` adds a
//! random seed for the key cache (see [`Config::with_seed`]) and, on Linux,
//! huge pages for its tables. [`SharedTables`] exists only on targets with atomic
//! compare-and-swap.

#![no_std]
// A few items are public only through `instruments`, so the lint needs that feature.
#![cfg_attr(feature = "instruments", warn(unreachable_pub))]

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
#[cfg(feature = "instruments")]
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod instruments;
#[forbid(unsafe_code)]
mod precheck;
#[forbid(unsafe_code)]
mod scalar;
#[forbid(unsafe_code)]
mod sha512;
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
pub use explain::{Rejection, explain};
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
