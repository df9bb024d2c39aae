//! Turns a C pointer and length into a slice, with every check that is
//! possible.

use std::slice;

use crate::Error;

/// The most items in a call. An array of more 64-byte signatures could not
/// exist.
const MAX_VERDICTS: usize = isize::MAX as usize / 64;

/// # Safety
/// `start` is null, or leads to `len` elements that stay unchanged for `'a`.
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T], Error> {
    if len == 0 {
        return Ok(&[]);
    }
    check(start, len, isize::MAX as usize / size_of::<T>())?;
    // SAFETY: the pointer is not null, the length fits, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(start, len) })
}

/// Sets all verdicts to "invalid" and returns them, so that an error cannot
/// leave a stale "valid" behind.
pub(crate) unsafe fn cleared<'a>(start: *mut u8, len: usize) -> Result<&'a mut [bool], Error> {
    if len == 0 {
        return Ok(&mut []);
    }
    check(start, len, MAX_VERDICTS)?;
    // SAFETY: as in `array`; once zeroed, the bytes are valid as `bool`.
    unsafe {
        start.write_bytes(0, len);
        Ok(slice::from_raw_parts_mut(start.cast(), len))
    }
}

/// Rejects null and misaligned pointers, and impossible lengths such as a
/// negative number cast to `size_t`.
fn check<T>(start: *const T, len: usize, max_len: usize) -> Result<(), Error> {
    if start.is_null() {
        Err(Error::Null)
    } else if len > max_len || !start.is_aligned() {
        Err(Error::Value)
    } else {
        Ok(())
    }
}
