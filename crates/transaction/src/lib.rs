#![cfg_attr(feature = "verify", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "verify"),
    doc = "Parses exactly the Solana transactions whose signatures a validator goes on to verify."
)]
#![no_std]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

#[cfg(feature = "verify")]
extern crate alloc;

mod body;
mod cursor;
mod fee;
mod malformed;
mod parse;
mod priority;
mod programs;
#[cfg(feature = "verify")]
mod verify;

pub use body::{Body, Nonce};
pub use fee::BadComputeBudget;
pub use malformed::Malformed;
#[cfg(feature = "verify")]
pub use verify::{Verdict, verify, verify_parsed, verify_with};

/// The most bytes in any transaction. Only v1 may be this long.
pub const MAX_SIZE: usize = 4096;
/// The most bytes in a legacy or v0 transaction.
pub const MAX_LEGACY_SIZE: usize = 1232;
/// The most signatures on a transaction.
pub const MAX_SIGNATURES: usize = 12;

const SIGNATURE_SIZE: usize = 64;
const KEY_SIZE: usize = 32;

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// Signatures first, then a message without a version byte.
    Legacy,
    /// Like legacy, with address lookup tables.
    V0,
    /// The format of SIMD-0385: up to 4,096 bytes, signatures last.
    V1,
}

/// A well-formed transaction. It is valid if, for every `i`, `signatures()[i]`
/// is a signature of `message()` by `signers()[i]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transaction<'a> {
    bytes: &'a [u8],
    layout: Layout,
}

impl<'a> Transaction<'a> {
    /// Checks that `bytes` are one whole transaction and nothing more. This allocates nothing
    /// and verifies no signature.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        parse::layout(bytes).map(|layout| layout.view(bytes))
    }

    /// The wire format.
    #[inline]
    pub fn version(&self) -> Version {
        self.layout.version
    }

    /// From 1 to [`MAX_SIGNATURES`] signatures. The first names the transaction.
    #[inline]
    pub fn signatures(&self) -> &'a [[u8; 64]] {
        self.split().0.as_chunks().0
    }

    /// The public key behind each signature.
    #[inline]
    pub fn signers(&self) -> &'a [[u8; 32]] {
        let keys_offset = match self.layout.version {
            Version::Legacy => 4,
            Version::V0 => 5,
            Version::V1 => 42,
        };
        &self.message()[keys_offset..].as_chunks().0[..self.layout.signature_count()]
    }

    /// The bytes that every signature covers.
    #[inline]
    pub fn message(&self) -> &'a [u8] {
        self.split().1
    }

    /// The message's accounts, blockhash, nonce, fee and priority.
    ///
    /// If a legacy or v0 transaction sets no compute-unit limit, the last two count an instruction
    /// of the Vote program as 3,000 units. Where SIMD-0387 is active, Agave counts 200,000, so its
    /// fee for such a transaction can be higher, and its priority differs.
    #[inline]
    pub fn body(&self) -> Body<'a> {
        Body::read(self.message(), self.version()).expect("the message has been parsed")
    }

    /// What parsing found, to be kept beside the bytes.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The signatures and the message.
    #[inline]
    fn split(&self) -> (&'a [u8], &'a [u8]) {
        let signatures_size = self.layout.signature_count() * SIGNATURE_SIZE;
        match self.layout.version {
            Version::Legacy | Version::V0 => self.bytes[1..].split_at(signatures_size),
            Version::V1 => {
                let (message, signatures) = self.bytes.split_at(self.bytes.len() - signatures_size);
                (signatures, message)
            }
        }
    }
}

/// The result of parsing without the borrow, so that it can travel with a
/// packet to another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    version: Version,
    signature_count: u8,
}

impl Layout {
    /// The transaction again, without a second parse.
    ///
    /// `bytes` must be exactly those that were parsed. With any others the
    /// view's methods return nonsense or panic.
    #[inline]
    pub fn view(self, bytes: &[u8]) -> Transaction<'_> {
        Transaction {
            bytes,
            layout: self,
        }
    }

    /// How many signatures the transaction carries.
    #[inline]
    pub fn signature_count(self) -> usize {
        self.signature_count.into()
    }
}
