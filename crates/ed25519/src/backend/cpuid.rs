//! CPU feature detection. `is_x86_feature_detected!` would need `std`.

#![allow(unsafe_code)]

use core::arch::x86_64::{__cpuid_count, _xgetbv, CpuidResult};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

const DETECTED: u8 = 1;
const BMI: u8 = 2;
const AVX512: u8 = 4;
const AVX2: u8 = 8;

/// BMI1 and BMI2.
#[inline(always)]
pub(crate) fn has_bmi() -> bool {
    features() & BMI != 0
}

/// AVX2, FMA, BMI1 and BMI2.
pub(crate) fn has_avx2() -> bool {
    features() & AVX2 != 0
}

/// AVX-512 F, DQ, IFMA, BW and VL, and all that they imply.
pub(crate) fn has_avx512() -> bool {
    features() & AVX512 != 0
}

#[inline(always)]
fn features() -> u8 {
    static FEATURES: AtomicU8 = AtomicU8::new(0);
    if FEATURES.load(Relaxed) == 0 {
        FEATURES.store(detect(), Relaxed);
    }
    FEATURES.load(Relaxed)
}

#[cold]
fn detect() -> u8 {
    // In leaf 1: FMA, OSXSAVE, AVX and F16C.
    const AVX_BITS: u32 = 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29;
    // In leaf 7: BMI1 and BMI2; AVX2; AVX-512 F, DQ, IFMA, BW and VL.
    const BMI_BITS: u32 = 1 << 3 | 1 << 8;
    const AVX2_BIT: u32 = 1 << 5;
    const AVX512_BITS: u32 = 1 << 16 | 1 << 17 | 1 << 21 | 1 << 30 | 1 << 31;
    // In XCR0: the operating system saves the XMM and YMM registers; the mask and ZMM ones too.
    const YMM_STATE: u64 = 0b0000_0110;
    const ZMM_STATE: u64 = 0b1110_0110;

    let leaf_7 = if cpuid(0).eax >= 7 { cpuid(7).ebx } else { 0 };
    let saved_state = if cpuid(1).ecx & AVX_BITS == AVX_BITS {
        // SAFETY: OSXSAVE, checked above, says that XGETBV is enabled.
        unsafe { _xgetbv(0) }
    } else {
        0
    };
    let flag = |flag: u8, bits: u32, state: u64| {
        let present = leaf_7 & bits == bits && saved_state & state == state;
        if present { flag } else { 0 }
    };
    DETECTED
        | flag(BMI, BMI_BITS, 0)
        | flag(AVX2, AVX2_BIT | BMI_BITS, YMM_STATE)
        | flag(AVX512, AVX2_BIT | AVX512_BITS, ZMM_STATE)
}

#[allow(unused_unsafe, reason = "CPUID is safe only in newer Rust")]
fn cpuid(leaf: u32) -> CpuidResult {
    // SAFETY: every x86-64 CPU has CPUID.
    unsafe { __cpuid_count(leaf, 0) }
}
