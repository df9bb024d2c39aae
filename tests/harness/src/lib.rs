//! Drives the built binary over real sockets. Everything waits for a condition,
//! never for a time, so that it also works on a loaded or emulated machine.

#![allow(
    missing_docs,
    clippy::new_without_default,
    reason = "only tests use this crate"
)]

mod command;
mod daemon;
mod http;
mod launch;
mod metrics;
mod peer;
mod service;

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use sigverify_testkit::{have, say_skipped};
use sigverify_traffic::{Generated, Generator, Profile};

pub use command::{Ran, Sink, assert_promtool_accepts, signal, sigverifyd};
pub use daemon::Daemon;
pub use http::{Response, http_get};
pub use launch::Launch;
pub use metrics::Metrics;
pub use peer::Peer;
pub use service::{Service, forward, inheriting};
pub use sigverify_testkit::{DEADLINE, wait_for};

/// The daemon that Cargo built together with the running test. Tests and benchmarks in another
/// workspace have none, and get the release build.
pub fn binary() -> &'static str {
    static BINARY: LazyLock<String> = LazyLock::new(|| {
        let test = env::current_exe().unwrap();
        let beside = test.parent().unwrap().with_file_name("sigverifyd");
        let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/release/sigverifyd");
        let path = if beside.is_file() { beside } else { release };
        path.display().to_string()
    });
    &BINARY
}

/// So many packets always fit in a socket's default buffer.
pub const BURST: usize = 32;

pub fn io_modes() -> Vec<&'static str> {
    let uring = have(sigverify_udp::probe_uring().is_ok(), "io_uring");
    uring
        .then_some("uring")
        .into_iter()
        .chain(["mmsg"])
        .collect()
}

pub fn backends() -> Vec<&'static str> {
    let avx512 = sigverify_ed25519::Backend::avx512().map(|_| "avx512");
    if avx512.is_none() {
        say_skipped("the avx512 backend, which this CPU can't run");
    }
    let avx2 = sigverify_ed25519::Backend::avx2().map(|_| "avx2");
    avx512.into_iter().chain(avx2).chain(["portable"]).collect()
}

pub fn generate(profile: Profile, count: u64) -> Vec<Generated> {
    Generator::new(&profile).unwrap().batch(0..count)
}

pub fn valid(count: u64) -> Vec<Generated> {
    generate(Profile::default(), count)
}

pub fn forged(count: u64) -> Vec<Generated> {
    let profile = Profile {
        forged: 1.0,
        ..Profile::default()
    };
    generate(profile, count)
}

pub fn mixed(count: u64) -> Vec<Generated> {
    let (forged, malformed, repeated) = (0.2, 0.1, 0.1);
    generate(
        Profile {
            forged,
            malformed,
            repeated,
            ..Profile::default()
        },
        count,
    )
}
