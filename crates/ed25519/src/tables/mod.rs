//! Tables of precomputed points: their shapes, and their places in memory.
//!
//! Every table is a comb (Lim and Lee, "More Flexible Exponentiation with
//! Precomputation", Crypto 1994) with the signed digits of Hamburg, "Fast and
//! compact elliptic-curve cryptography" (ePrint 2012/309). An odd number is a
//! sum of +2^i or -2^i over all its bit positions. A table with the teeth G0 to
//! Gn holds Gn ± ... ± G0 for every choice of signs, so one entry or its
//! negative accounts for n + 1 bits of the scalar.

mod builder;
mod comb;
mod memory;

pub use builder::TableBuilder;
pub use comb::{Comb, CombDigits};
pub use memory::{TableEntry, TableMemory, prefetch};

use crate::engine::CHUNK;

/// The joint table of the cold path has 8 entries, and covers two bits of each
/// half-size scalar.
pub const JOINT_TEETH: usize = 4;

/// The entries in one table.
pub const fn table_len(teeth: usize) -> usize {
    1 << (teeth - 1)
}

/// The tables of a key are followed by the point itself, which is subtracted to
/// correct for an even scalar.
pub const JOINT_LEN: usize = table_len(JOINT_TEETH) + 1;

// The numbers of the first entries, in the order in which they lie in memory.
pub const IDENTITY: usize = 0;
const JOINT_TABLES: usize = IDENTITY + 1;
pub const BASE: usize = JOINT_TABLES + CHUNK * JOINT_LEN;

/// The first entry of the joint table for the item at `position` in a chunk.
pub const fn joint_start(position: usize) -> usize {
    JOINT_TABLES + position * JOINT_LEN
}

/// The combs in use. Only the benchmarks that choose them try others.
#[derive(Clone, Copy)]
pub struct Layout {
    pub key: Comb,
    pub base: Comb,
}

impl Layout {
    pub const DEFAULT: Self = Self {
        key: Comb::KEY,
        base: Comb::BASE,
    };

    /// The entries of one hot key.
    pub const fn key_len(self) -> usize {
        self.key.entries() + 1
    }

    /// The tables of the hot key in `slot`.
    pub const fn key_start(self, slot: usize) -> usize {
        BASE + self.base.entries() + slot * self.key_len()
    }
}
