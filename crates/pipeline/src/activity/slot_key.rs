//! Reusing a table's slot while other threads read it.
//!
//! This is a sequence lock whose sequence number is the slot's key, with the
//! fences of Boehm, "Can seqlocks get along with programming language memory
//! models?" (2012). A reader that loses the race skips the slot.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// The key of a slot that has one writer, and atomics for its other fields. Zero means vacant.
#[derive(Default)]
pub(super) struct SlotKey(AtomicU64);

impl SlotKey {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// Gives the slot to `key`, once `write` has filled in the other fields.
    #[inline]
    pub(crate) fn replace(&self, key: u64, write: impl FnOnce()) {
        self.0.store(0, Relaxed);
        fence(Release);
        write();
        self.0.store(key, Release);
    }

    /// Returns what `read` saw, if the slot belonged to `key` before and after.
    pub(crate) fn read<T>(&self, key: u64, read: impl FnOnce() -> T) -> Option<T> {
        let value = (key != 0 && self.get() == key).then(read)?;
        fence(Acquire);
        (self.0.load(Relaxed) == key).then_some(value)
    }
}
