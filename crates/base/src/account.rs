//! Counting what is in flight, across threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// The bytes take the low bits of one word and the count takes the rest, so that one atomic
/// instruction changes both.
const COUNT_SHIFT: u32 = 40;

/// A number of things and their bytes, which any thread may change. Clones share it.
///
/// A QUIC connection has an account of its transactions that are still in the pipeline. The
/// account outlives the connection for as long as any of them does.
#[derive(Clone, Debug, Default)]
pub struct Account(Arc<AtomicU64>);

impl Account {
    /// The count and the bytes.
    #[inline]
    pub fn get(&self) -> (u32, usize) {
        split(self.0.load(Acquire))
    }

    /// Adds to both, and returns the count before that.
    #[inline]
    pub fn add(&self, count: u32, bytes: usize) -> u32 {
        split(self.0.fetch_add(join(count, bytes), AcqRel)).0
    }

    /// Takes away what was added, and returns the count after that.
    #[inline]
    pub fn remove(&self, count: u32, bytes: usize) -> u32 {
        let before = split(self.0.fetch_sub(join(count, bytes), AcqRel)).0;
        before.wrapping_sub(count)
    }
}

fn join(count: u32, bytes: usize) -> u64 {
    u64::from(count) << COUNT_SHIFT | bytes as u64
}

fn split(word: u64) -> (u32, usize) {
    let bytes = word % (1 << COUNT_SHIFT);
    ((word >> COUNT_SHIFT) as u32, bytes as usize)
}
