//! Transactions on either side of the formats' limits, and Agave's verdict on them.

#![allow(missing_docs, reason = "only tests use this crate")]

pub mod draft;
#[cfg(feature = "oracle")]
pub mod oracle;
pub mod random;
