//! The primitives under [`store`](super::store). With `--cfg loom`, the
//! tests compile that module over loom's versions instead.
//!
//! A target without atomic compare-and-swap has no `Arc` and no lock. There the
//! crate does not export `SharedTables`, so each cache belongs to one verifier.

#![allow(unsafe_code)]

#[cfg(not(target_has_atomic = "ptr"))]
pub use alloc::rc::Rc as Arc;
#[cfg(target_has_atomic = "ptr")]
pub(crate) use alloc::sync::Arc;
pub(crate) use core::sync::atomic::{AtomicBool, AtomicU32, fence};

// SAFETY: all clones of each `Rc` are inside the verifier, and move with it.
#[cfg(not(target_has_atomic = "ptr"))]
unsafe impl Send for crate::Verifier {}
// SAFETY: its `&self` methods clone no `Rc`, and only read the store.
#[cfg(not(target_has_atomic = "ptr"))]
unsafe impl Sync for crate::Verifier {}

/// `core::cell::UnsafeCell` with the interface of loom's.
pub(crate) struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(core::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Lets the holder of a lock run.
pub(crate) fn yield_now() {
    #[cfg(feature = "std")]
    std::thread::yield_now();
    #[cfg(not(feature = "std"))]
    core::hint::spin_loop();
}
