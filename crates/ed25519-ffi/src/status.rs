//! Errors and panics as C statuses.

use std::ffi::{CStr, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

const OK: c_int = 0;

/// The `SIGVERIFY_ERROR_` constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Null = 1,
    Value = 2,
    Unsupported = 3,
    Memory = 4,
    Internal = 5,
}

/// Runs the body of an exported function.
pub(crate) fn guard(body: impl FnOnce() -> Result<(), Error>) -> c_int {
    let result = catch_panic(body).and_then(|result| result);
    result.map_or_else(|error| error as c_int, |()| OK)
}

/// Turns a panic into an error. What `body` was changing must not be used again.
pub(crate) fn catch_panic<T>(body: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|_| Error::Internal)
}

pub(crate) fn text(status: c_int) -> &'static CStr {
    const TEXTS: [&CStr; 6] = [
        c"success",
        c"a pointer that is needed is NULL",
        c"an unknown rule or backend, or an impossible length",
        c"this CPU lacks the backend's AVX-512 IFMA or AVX2; choose SIGVERIFY_BACKEND_AUTO",
        c"the system refuses that much memory; lower hot_key_memory",
        c"a bug in the library; free this verifier and make another",
    ];
    let known = usize::try_from(status).ok().and_then(|i| TEXTS.get(i));
    known.unwrap_or(&c"unknown status")
}
