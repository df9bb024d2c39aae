//! What the tests of several crates share: finding the things that a test
//! needs, saying so when it has to be skipped, waiting, network namespaces,
//! barred system calls, captures, transfers and a mock node.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

#[allow(missing_docs, reason = "the names are those of the formats")]
pub mod frames;
mod network;
mod node;
mod seccomp;
mod transfer;
mod wait;

use std::env;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub use network::{
    Namespace, across_a_link, have_namespaces, on_another_thread, send_frames, shell, wait_until_up,
};
pub use node::{Node, NodeState, RENT_MINIMUM, blockhash};
pub use seccomp::with_failing_call;
pub use transfer::Transfer;
pub use wait::{DEADLINE, uninterrupted, wait_for};

const DATA_VARIABLE: &str = "SIGVERIFYD_TEST_DATA";

/// Says that the running test was skipped, and why.
pub fn say_skipped(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // The test harness captures `eprintln!`, but not a direct write to standard error.
    let _ = writeln!(io::stderr(), "SKIPPED {test}: {reason}");
}

/// Passes `available` through. When it is false the test is reported as
/// skipped, or fails in CI, where everything must be there.
pub fn have(available: bool, what: &str) -> bool {
    if !available {
        assert!(env::var_os("CI").is_none(), "CI must provide {what}");
        say_skipped(&format!("needs {what}"));
    }
    available
}

/// Whether the tests run as root; see [`have`].
pub fn have_root() -> bool {
    let root = std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    have(root, "root")
}

/// Whether `name` is on the `PATH`; see [`have`].
pub fn have_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(name).is_file());
    have(found, &format!("the program {name}"))
}

/// A path inside the public test data, or `None` if the test must be skipped.
pub fn public_data(relative: &str) -> Option<PathBuf> {
    let Some(folder) = env::var_os(DATA_VARIABLE) else {
        say_skipped(&format!("set {DATA_VARIABLE} to the public test data"));
        return None;
    };
    let path = PathBuf::from(folder).join(relative);
    assert!(path.exists(), "{} is missing", path.display());
    Some(path)
}
