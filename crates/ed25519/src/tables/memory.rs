//! The memory that holds tables.

#![allow(unsafe_code)]

use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::Arc;
use crate::vector::CacheLine;

/// An entry as stored: fifteen limbs in two cache lines.
pub(crate) type TableEntry = [CacheLine; 2];

const HUGE_PAGE: usize = 2 << 20;

/// A slice of entries, zero until written. It is like a `Box<[TableEntry]>` that
/// can be split, so that many owners' tables lie on the same huge pages.
pub(crate) struct TableMemory {
    /// No other `TableMemory` overlaps these.
    entries: NonNull<[TableEntry]>,
    /// Keeps the memory allocated. The bytes are never accessed through it.
    allocation: Arc<Vec<u8>>,
}

// SAFETY: it owns its entries alone, and they are plain bytes. Where `Arc` is `Rc`, all
// parts of an allocation stay in one verifier.
unsafe impl Send for TableMemory {}
// SAFETY: a shared reference allows only reading.
unsafe impl Sync for TableMemory {}

impl TableMemory {
    /// The system backs the memory only as it is written.
    pub(crate) fn new(entries: usize) -> Self {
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
        let region = &mut bytes[start..][..len];
        if huge {
            ask_for_huge_pages(region);
        }
        Self {
            entries: NonNull::from(region.as_chunks_mut().0.as_chunks_mut().0),
            allocation: Arc::new(bytes),
        }
    }

    /// Removes the last `len` entries, and returns them.
    pub(crate) fn split_off_last(&mut self, len: usize) -> Self {
        let kept = self.len() - len;
        let (first, last) = self.split_at_mut(kept);
        let (first, last) = (NonNull::from(first), NonNull::from(last));
        self.entries = first;
        Self {
            entries: last,
            allocation: Arc::clone(&self.allocation),
        }
    }
}

impl Deref for TableMemory {
    type Target = [TableEntry];

    #[inline(always)]
    fn deref(&self) -> &[TableEntry] {
        // SAFETY: the entries are initialised, still allocated, and only `self` leads to them.
        unsafe { self.entries.as_ref() }
    }
}

impl DerefMut for TableMemory {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [TableEntry] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { self.entries.as_mut() }
    }
}

/// Starts loading an entry into the cache.
#[inline(always)]
#[allow(
    unused_variables,
    unused_unsafe,
    reason = "depends on the target and the compiler"
)]
pub(crate) fn prefetch(entries: &[TableEntry], number: usize) {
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
