//! The C interface to `sigverify-ed25519`. `include/sigverify.h` is its manual.

#![allow(unsafe_code)]
#![allow(missing_docs, reason = "the header documents every item")]
#![allow(clippy::missing_safety_doc, reason = "the header is the contract")]
#![warn(unreachable_pub)]

mod pointers;
#[forbid(unsafe_code)]
mod status;
#[forbid(unsafe_code)]
mod verifier;

use std::ffi::{c_char, c_int};
use std::ptr;

use sigverify_ed25519::Item;

use pointers::{array, cleared};
pub use status::Error;
use status::{catch_panic, guard};
pub use verifier::{CConfig, Handle};

/// `sigverify_item`.
#[repr(C)]
pub struct CItem {
    pub public_key: *const [u8; 32],
    pub signature: *const [u8; 64],
    pub message: *const u8,
    pub message_len: usize,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigverify_is_valid(
    public_key: Option<&[u8; 32]>,
    signature: Option<&[u8; 64]>,
    message: *const u8,
    message_len: usize,
) -> bool {
    // SAFETY: the caller lends `message_len` bytes.
    let message = unsafe { array(message, message_len) };
    let (Some(public_key), Some(signature), Ok(message)) = (public_key, signature, message) else {
        return false;
    };
    catch_panic(|| sigverify_ed25519::verify(public_key, signature, message)) == Ok(true)
}

#[unsafe(no_mangle)]
pub extern "C" fn sigverify_default_config() -> CConfig {
    CConfig::DEFAULT
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigverify_new(config: Option<&CConfig>, out: *mut *mut Handle) -> c_int {
    guard(|| {
        if out.is_null() {
            return Err(Error::Null);
        }
        // SAFETY: the caller lends the place, which need not be initialised.
        let set = |handle| unsafe { out.write(handle) };
        set(ptr::null_mut());
        let handle = Handle::new(config.unwrap_or(&CConfig::DEFAULT))?;
        set(Box::into_raw(Box::new(handle)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigverify_free(handle: Option<Box<Handle>>) {
    drop(handle);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigverify_verify(
    handle: Option<&mut Handle>,
    items: *const CItem,
    count: usize,
    verdicts: *mut u8,
) -> c_int {
    guard(|| {
        // SAFETY: the caller lends `count` of each, and they don't overlap.
        let (verdicts, items) = unsafe { (cleared(verdicts, count)?, array(items, count)?) };
        handle.ok_or(Error::Null)?.verify(verdicts, |i| {
            let item = &items[i];
            // SAFETY: each pointer is null, or leads to the bytes that the header asks for.
            unsafe {
                Ok(Item {
                    public_key: item.public_key.as_ref().ok_or(Error::Null)?,
                    signature: item.signature.as_ref().ok_or(Error::Null)?,
                    message: array(item.message, item.message_len)?,
                })
            }
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigverify_verify_signers(
    handle: Option<&mut Handle>,
    message: *const u8,
    message_len: usize,
    public_keys: *const [u8; 32],
    signatures: *const [u8; 64],
    count: usize,
    verdicts: *mut u8,
) -> c_int {
    guard(|| {
        // SAFETY: the caller lends arrays of these lengths, and the output overlaps no other.
        let (verdicts, message, public_keys, signatures) = unsafe {
            (
                cleared(verdicts, count)?,
                array(message, message_len)?,
                array(public_keys, count)?,
                array(signatures, count)?,
            )
        };
        handle.ok_or(Error::Null)?.verify(verdicts, |i| {
            Ok(Item {
                public_key: &public_keys[i],
                signature: &signatures[i],
                message,
            })
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigverify_preload(
    handle: Option<&mut Handle>,
    public_keys: *const [u8; 32],
    count: usize,
    loaded: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller lends `count` keys.
        let keys = unsafe { array(public_keys, count)? };
        let with_table = handle.ok_or(Error::Null)?.preload(keys)?;
        if !loaded.is_null() {
            // SAFETY: the caller lends the place, which need not be initialised.
            unsafe { loaded.write(with_table) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sigverify_status_text(status: c_int) -> *const c_char {
    status::text(status).as_ptr()
}
