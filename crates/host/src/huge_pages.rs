//! Huge pages for large tables, whose random reads would otherwise miss the TLB.

#![allow(unsafe_code)]

use std::iter::repeat_with;

const HUGE_PAGE: usize = 2 << 20;

/// Allocates `count` values from `make`, and asks the kernel to back them with
/// transparent huge pages.
pub fn on_huge_pages<T>(count: usize, make: impl FnMut() -> T) -> Box<[T]> {
    let mut values = Vec::<T>::with_capacity(count);
    let start = values.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let length = (count * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        let first_page = start.wrapping_add(skipped).cast();
        // SAFETY: the range lies within the allocation, and this advice leaves its
        // contents alone. If the kernel declines, small pages work too.
        unsafe { libc::madvise(first_page, length, libc::MADV_HUGEPAGE) };
    }
    values.extend(repeat_with(make).take(count));
    values.into_boxed_slice()
}
