//! The primitives under [`store`](super::store). The model check in `.ci/loom`
//! compiles that module over loom's versions instead.

pub use alloc::sync::Arc;
pub use core::sync::atomic::{AtomicBool, AtomicU32, fence};

/// `core::cell::UnsafeCell` with the interface of loom's.
pub struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(core::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Lets the holder of a lock run.
pub fn yield_now() {
    #[cfg(feature = "std")]
    std::thread::yield_now();
    #[cfg(not(feature = "std"))]
    core::hint::spin_loop();
}
