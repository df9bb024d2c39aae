//! Shields the arithmetic from the caller's floating-point mode.
//!
//! A C program may have changed the rounding direction or unmasked exceptions.
//! The AVX2 backend is exact only when rounding to nearest, and every backend's
//! search for half-size scalars would trap on an unmasked "inexact".

#![allow(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) use mxcsr::with_default_float_mode;

/// Other CPUs run only the portable backend, which checks in integers all that
/// it computes in floating point.
#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
pub fn with_default_float_mode<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod mxcsr {
    use core::arch::asm;

    /// Round to nearest, mask all exceptions, and keep denormals.
    pub(crate) const DEFAULT: u32 = 0x1f80;
    /// The sticky exception flags, which any function may change.
    const FLAGS: u32 = 0x3f;

    /// Runs `body` in the mode that Rust assumes, then restores the caller's.
    #[inline]
    pub(crate) fn with_default_float_mode<R>(body: impl FnOnce() -> R) -> R {
        with_mode(DEFAULT, body)
    }

    #[inline]
    pub(crate) fn with_mode<R>(mode: u32, body: impl FnOnce() -> R) -> R {
        let _restore = (read() & !FLAGS != mode).then(|| {
            let before = Restore(read());
            write(mode);
            before
        });
        call(body)
    }

    /// The compiler does not know that arithmetic depends on MXCSR, but it moves
    /// none out of a function that is never inlined.
    #[inline(never)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    /// Restores the mode after a panic too.
    struct Restore(u32);

    impl Drop for Restore {
        fn drop(&mut self) {
            write(self.0);
        }
    }

    #[inline]
    pub(crate) fn read() -> u32 {
        let mut value = 0;
        // SAFETY: SSE is enabled, and the instruction writes the four bytes of `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut value, options(nostack, preserves_flags)) };
        value
    }

    #[inline]
    fn write(value: u32) {
        // SAFETY: outside tests the value is the default, or the one that the caller had set,
        // and then this crate does no more arithmetic before it returns.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &value, options(nostack)) };
    }
}
