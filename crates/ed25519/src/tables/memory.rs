//! The one allocation that holds every table.

#![allow(unsafe_code)]

use alloc::vec;
use alloc::vec::Vec;

use crate::vector::CacheLine;

/// An entry as stored: fifteen limbs in two cache lines.
pub type TableEntry = [CacheLine; 2];

const HUGE_PAGE: usize = 2 << 20;

/// Entries by number, zero until written.
pub struct TableMemory {
    bytes: Vec<u8>,
    start: usize,
    len: usize,
}

impl TableMemory {
    /// The system backs the memory only as it is written.
    pub fn new(entries: usize) -> Self {
        let len = entries * size_of::<TableEntry>();
        // A verifier without much of a cache should not cost whole huge pages.
        let huge = cfg!(feature = "std") && len >= HUGE_PAGE;
        let alignment = if huge {
            HUGE_PAGE
        } else {
            size_of::<TableEntry>()
        };
        // Asking the allocator for the alignment would make it touch every page.
        let mut bytes = vec![0; len + alignment];
        let start = bytes.as_ptr().addr().wrapping_neg() % alignment;
        if huge {
            ask_for_huge_pages(&mut bytes[start..][..len]);
        }
        Self { bytes, start, len }
    }

    #[inline(always)]
    pub fn entries(&self) -> &[TableEntry] {
        self.bytes[self.start..][..self.len]
            .as_chunks()
            .0
            .as_chunks()
            .0
    }

    #[inline(always)]
    pub fn entries_mut(&mut self) -> &mut [TableEntry] {
        self.bytes[self.start..][..self.len]
            .as_chunks_mut()
            .0
            .as_chunks_mut()
            .0
    }
}

/// Starts loading an entry into the cache.
#[inline(always)]
#[allow(
    unused_variables,
    unused_unsafe,
    reason = "depends on the target and the compiler"
)]
pub fn prefetch(entries: &[TableEntry], number: usize) {
    let first = entries.as_ptr().wrapping_add(number).cast::<CacheLine>();
    for line in [first, first.wrapping_add(1)] {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: a prefetch is a hint, harmless at any address.
        unsafe {
            core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(line.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch is a hint, harmless at any address.
        unsafe {
            core::arch::asm!("prfm pldl1keep, [{0}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}

/// Lookups jump all over the tables, and would miss the TLB on small pages.
#[cfg(all(feature = "std", target_os = "linux"))]
fn ask_for_huge_pages(region: &mut [u8]) {
    use core::ffi::{c_int, c_void};

    const MADV_HUGEPAGE: c_int = 14;
    unsafe extern "C" {
        fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int;
    }
    // SAFETY: the region is ours, and this advice leaves its contents alone.
    // If the kernel declines, the tables work on small pages.
    unsafe { madvise(region.as_mut_ptr().cast(), region.len(), MADV_HUGEPAGE) };
}

#[cfg(not(all(feature = "std", target_os = "linux")))]
fn ask_for_huge_pages(_region: &mut [u8]) {}
