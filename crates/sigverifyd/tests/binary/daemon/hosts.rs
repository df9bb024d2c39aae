//! Hosts that lack something.

use std::thread;

use nix::libc;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use sigverify_testkit::{have_program, with_failing_call};

use sigverify_harness::*;

/// Starts the daemon as it would run for an ordinary user, as far as its limits go.
fn start_unprivileged(launch: Launch) -> Daemon {
    let start = thread::spawn(move || {
        for capability in [CapabilitySet::IPC_LOCK, CapabilitySet::NET_ADMIN] {
            // Whoever may not drop it doesn't have it.
            let _ = remove_capability_from_bounding_set(capability);
        }
        launch.start()
    });
    start.join().unwrap()
}

fn assert_filters(daemon: &Daemon, validator: &Peer) {
    let packets = mixed(60);
    Peer::new().relay(daemon.listener(0), &packets, &[validator]);
    daemon.assert_outcomes(&packets);
}

#[test]
fn where_io_uring_is_barred_auto_falls_back_and_an_explicit_choice_fails() {
    with_failing_call(libc::SYS_io_uring_setup, libc::EPERM, || {
        let validator = Peer::new();
        let daemon = Launch::to(&[&validator]).args("--ingest-threads 2").start();
        assert_eq!(daemon.metrics().labelled("build_info", &["mmsg"]), 1);
        assert_eq!(daemon.entries("seccomp").len(), 1);
        assert_filters(&daemon, &validator);
        Launch::to(&[&validator])
            .args("--io uring")
            .assert_refused(&["seccomp", "io_uring_disabled"]);
    });
}

#[test]
fn it_starts_under_a_low_memlock_limit() {
    if !have_program("prlimit") {
        return;
    }
    // With the second, the probe can pass and a later thread still fail.
    for limit in [0, 65_536] {
        let validator = Peer::new();
        let launch = Launch::to(&[&validator]).args("--ingest-threads 4");
        let daemon = start_unprivileged(launch.under(&format!("prlimit --memlock={limit}")));
        let fell_back = daemon.fact("io").contains("mmsg");
        assert_eq!(daemon.entries("recvmmsg").len(), usize::from(fell_back));
        assert_filters(&daemon, &validator);
    }
}

#[test]
fn a_clamped_receive_buffer_is_warned_of() {
    let launch = Launch::to(&[&Peer::new()]).set("udp.receive_buffer = '512 MiB'");
    let daemon = start_unprivileged(launch);
    let clamped = daemon.metrics().count("socket_buffer_bytes") < 1 << 30;
    assert_eq!(daemon.entries("rmem_max").len(), usize::from(clamped));
}

#[test]
fn a_packet_thread_that_dies_takes_the_process_down() {
    with_failing_call(libc::SYS_recvmmsg, libc::EBADF, || {
        let mut daemon = Launch::to(&[&Peer::new()])
            .args("--io mmsg --workers 2")
            .start();
        assert_eq!(daemon.wait().code(), Some(1));
        daemon.logged("the thread ingest0");
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn it_runs_on_a_cpu_without_avx512() {
    if !have_program("qemu-x86_64") {
        return;
    }
    let validator = Peer::new();
    let launch = || Launch::to(&[&validator]).under("qemu-x86_64 -cpu qemu64");
    let mut daemon = launch().start();
    assert_eq!(daemon.fact("backend"), "portable");
    assert_eq!(daemon.entries("AVX-512").len(), 1);
    assert_filters(&daemon, &validator);
    daemon.stop();
    launch()
        .args("--backend avx512")
        .assert_refused(&["AVX-512"]);
}
