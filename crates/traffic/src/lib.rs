//! Reading, writing and generating recorded Solana traffic.
//!
//! [`Reader`] streams packets from captures, text and RPC replies, which it
//! tells apart by content. [`Generator`] makes signed traffic from a seed, and
//! [`Writer`] records either.
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod base58;
mod encoding;
mod generate;
mod read;
mod write;

pub use encoding::Encoding;
pub use generate::{Fate, Generated, Generator, Profile, Signers, Sizes};
pub use read::{Packet, ReadError, ReadOptions, Reader, Skip, Summary};
pub use write::{Format, Writer};

/// The longest UDP payload that Ethernet carries without fragments.
const UNFRAGMENTED_SIZE: usize = 1472;
