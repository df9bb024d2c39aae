//! Waiting for a condition, never for a time, so that tests hold on a loaded or emulated machine.

use std::time::{Duration, Instant};
use std::{io, thread};

/// How long a test waits for anything before it fails.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Calls `check` until it gives a value. `what` names that in the failure message.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Repeats a call that was interrupted. The kernel never restarts a read that has a
/// time limit, and the end of another test's child or io_uring can interrupt one.
pub fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
