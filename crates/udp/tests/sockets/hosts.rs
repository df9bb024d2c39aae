//! Hosts that restrict what a process may do.

use std::process::Command;
use std::{env, fs, thread};

use rustix::process::{Resource, Rlimit, Uid, geteuid, setrlimit};
use sigverify_testkit::{have, with_failing_call};

use super::*;

/// Makes the calling thread an ordinary user's, if it was root's.
fn drop_privileges() {
    if geteuid().is_root() {
        rustix::thread::set_thread_uid(Uid::from_raw(65_534)).unwrap();
    }
}

/// Asserts that io_uring fails with advice that has all of `words`, and that
/// `recvmmsg` still works.
fn assert_falls_back(words: &[&str]) {
    let message = probe_uring().unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
    let listener = listen(V4);
    client(&listener).send(b"x").unwrap();
    expect(&mut receiver(&listener, Io::Mmsg), &[b"x".to_vec()]);
}

#[test]
fn a_barred_or_outdated_io_uring_is_explained() {
    let barred: &[&str] = &["seccomp", "kernel.io_uring_disabled"];
    if !have_uring() {
        return;
    }
    for (call, errno, words) in [
        (libc::SYS_io_uring_setup, libc::EPERM, barred),
        (libc::SYS_io_uring_enter, libc::EPERM, barred),
        (libc::SYS_io_uring_setup, libc::ENOSYS, &["built without"]),
        (libc::SYS_io_uring_register, libc::ENOMEM, &["ulimit -l"]),
        // How Linux 5.15 answers the setup flags, and a buffer ring.
        (libc::SYS_io_uring_setup, libc::EINVAL, &["Linux 6.1"]),
        (libc::SYS_io_uring_register, libc::EINVAL, &["Linux 6.1"]),
    ] {
        with_failing_call(call, errno, move || assert_falls_back(words));
    }
}

/// The limit applies to a whole process, so the test runs itself in a new one.
#[test]
fn a_low_memlock_limit_is_explained() {
    const INSIDE: &str = "SIGVERIFY_UDP_MEMLOCK_TEST";
    if env::var_os(INSIDE).is_none() {
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", "hosts::a_low_memlock_limit_is_explained"])
            .env(INSIDE, "1")
            .stderr(std::process::Stdio::inherit())
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("1 passed"), "{report}");
        return;
    }
    if !have_uring() {
        return;
    }
    let one_page = Rlimit {
        current: Some(4096),
        maximum: Some(4096),
    };
    setrlimit(Resource::Memlock, one_page).unwrap();
    drop_privileges();
    if probe_uring().is_ok() {
        return sigverify_testkit::say_skipped("this kernel doesn't count rings as locked memory");
    }
    assert_falls_back(&["ulimit -l", "LimitMEMLOCK"]);
}

fn rmem_max() -> Option<usize> {
    let text = fs::read_to_string("/proc/sys/net/core/rmem_max");
    have(text.is_ok(), "net.core.rmem_max").then(|| text.unwrap().trim().parse().unwrap())
}

#[test]
fn a_clamped_receive_buffer_is_noticed() {
    let Some(limit) = rmem_max() else { return };
    let unprivileged = thread::spawn(move || {
        drop_privileges();
        let bind = |receive_buffer| {
            Listener::bind(V4.parse().unwrap(), &ListenOptions { receive_buffer }).unwrap()
        };
        assert_eq!(bind(limit).buffer_warning(), None);
        let clamped = bind(limit + 4096);
        assert_eq!(clamped.receive_buffer(), limit);
        let fix = format!("sysctl -w net.core.rmem_max={}", limit + 4096);
        assert!(clamped.buffer_warning().unwrap().contains(&fix));
    });
    unprivileged.join().unwrap();
}

#[test]
fn root_gets_its_receive_buffer_and_an_unprivileged_heir_keeps_it() {
    let Some(limit) = rmem_max() else { return };
    if !have_capabilities(CapabilitySet::NET_ADMIN) {
        return;
    }
    let options = move |extra| ListenOptions {
        receive_buffer: limit + extra,
    };
    let listener = Listener::bind(V4.parse().unwrap(), &options(4096)).unwrap();
    assert_eq!(listener.receive_buffer(), limit + 4096);
    let heir = thread::spawn(move || {
        drop_privileges();
        let descriptor = std::os::fd::AsFd::as_fd(&listener).try_clone_to_owned();
        Listener::adopt(descriptor.unwrap(), &options(8192)).unwrap()
    });
    assert_eq!(heir.join().unwrap().receive_buffer(), limit + 4096);
}

/// A receiver that hid the error would return from every wait at once, and its thread would spin.
#[test]
fn a_wait_that_cannot_poll_says_so() {
    let listener = listen(V4);
    with_failing_call(libc::SYS_ppoll, libc::EPERM, move || {
        let waited = receiver(&listener, Io::Mmsg).wait(Duration::from_millis(1));
        assert_eq!(waited.unwrap_err().raw_os_error(), Some(libc::EPERM));
    });
}
