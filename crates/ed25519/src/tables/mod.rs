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
#[cfg(all(test, loom))]
mod loom_tests;
mod memory;
pub(crate) mod store;
#[cfg(not(all(test, loom)))]
mod sync;
#[cfg(all(test, loom))]
mod sync {
    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::Arc;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, fence};
    pub(crate) use loom::thread::yield_now;
}

use alloc::vec::Vec;

pub(crate) use builder::{TableBuilder, build_base, next_copy, parallel_joint_table};
pub(crate) use comb::{Comb, CombDigits};
pub(crate) use memory::{TableEntry, TableMemory, prefetch};
pub(crate) use sync::Arc;

// The entries for one point begin alike, be it B, a hot key or a new key.
/// What a lane adds in a step that only other lanes need.
pub(crate) const IDENTITY: usize = 0;
/// The point itself, which is subtracted to correct for an even scalar.
pub(crate) const POINT: usize = 1;
/// The first entry of the first table.
pub(crate) const FIRST: usize = 2;

/// The base point and the busiest keys have this many copies of their tables. Each
/// further copy is for a multiple of the point, and so serves later columns without
/// their doublings.
pub(crate) const COPIES: usize = 3;

/// A hot key's tables.
pub(crate) enum KeyTables {
    Small([TableMemory; 1]),
    Large([TableMemory; COPIES]),
}

impl KeyTables {
    #[inline(always)]
    pub(crate) fn copies(&self) -> &[TableMemory] {
        match self {
            Self::Small(copies) => copies,
            Self::Large(copies) => copies,
        }
    }

    /// Gives up the memory, for other keys' tables.
    pub(crate) fn free_into(self, spare: &mut Vec<TableMemory>) {
        match self {
            Self::Small(copies) => spare.extend(copies),
            Self::Large(copies) => spare.extend(copies),
        }
    }
}

/// The joint table of the cold path has 8 entries, and covers two bits of each
/// half-size scalar.
pub(crate) const JOINT_TEETH: usize = 4;

/// The entries in one table.
pub(crate) const fn table_len(teeth: usize) -> usize {
    1 << (teeth - 1)
}

pub(crate) const JOINT_LEN: usize = FIRST + table_len(JOINT_TEETH);
