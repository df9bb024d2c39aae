//! The daemon's threads, and how they end.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Signal;
use sigverify_testkit::have;
use tempfile::TempDir;

use sigverify_harness::*;

/// The folder in /proc of the thread whose name has `role`.
fn task(daemon: &Daemon, role: &str) -> PathBuf {
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let mut tasks = tasks.map(|task| task.unwrap().path());
    // Another thread may end while we look.
    let has_role = |task: &PathBuf| {
        fs::read_to_string(task.join("comm")).is_ok_and(|name| name.contains(role))
    };
    tasks.find(has_role).unwrap()
}

fn status_field(task: PathBuf, name: &str) -> String {
    let status = fs::read_to_string(task.join("status")).unwrap();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim().to_owned()
}

/// Stops the whole daemon, so that packets gather in its socket.
pub fn freeze(daemon: &Daemon) {
    daemon.signal(Signal::STOP);
    wait_for("the freeze", || {
        status_field(task(daemon, "ingest"), "State")
            .starts_with('T')
            .then_some(())
    });
}

/// One of the daemon's threads, stopped until this is dropped.
pub struct Halted(Pid);

impl Halted {
    pub fn new(daemon: &Daemon, role: &str) -> Option<Self> {
        let task = task(daemon, role);
        let id = task.file_name().unwrap().to_str().unwrap();
        let id = Pid::from_raw(id.parse().unwrap());
        let is_traced = ptrace::seize(id, ptrace::Options::empty()).is_ok();
        have(is_traced, "ptrace").then(|| {
            ptrace::interrupt(id).unwrap();
            waitpid(id, Some(WaitPidFlag::__WALL)).unwrap();
            Self(id)
        })
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        let _ = ptrace::detach(self.0, None);
    }
}

/// A file that never ends, and never yields a byte.
pub struct SilentPipe(TempDir);

impl SilentPipe {
    pub fn new() -> Self {
        let pipe = Self(TempDir::new().unwrap());
        rustix::fs::mkfifoat(CWD, pipe.path(), Mode::RWXU).unwrap();
        pipe
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("pipe")
    }

    /// Waits for a reader, which is then stuck until the result is dropped.
    pub fn hold_reader(&self) -> OwnedFd {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        wait_for("a reader", || {
            rustix::fs::open(self.path(), flags, Mode::empty()).ok()
        })
    }
}

#[test]
fn a_signal_ends_a_start_that_is_stuck_on_a_file() {
    let pipe = SilentPipe::new();
    let launch = Launch::to(&[&Peer::new()]).set(&format!("hot_keys.preload = {:?}", pipe.path()));
    let (command, _file) = launch.command();
    let mut daemon = Daemon::spawn_unready(command);
    let _stuck = pipe.hold_reader();
    daemon.stop();
}

#[test]
fn a_signal_drains_what_was_sent_and_prints_the_totals() {
    let packets = valid(BURST as u64);
    let endings = [
        (Signal::TERM, "--workers 1"),
        (Signal::INT, "--workers 3 --ingest-threads 2"),
    ];
    for (signal, layout) in endings {
        for io in io_modes() {
            let validator = Peer::new();
            let mut daemon = Launch::to(&[&validator])
                .args(layout)
                .args(&format!("--io {io} --log-level error"))
                .start();
            freeze(&daemon);
            Peer::new().send(daemon.listener(0), &packets);
            daemon.signal(signal);
            daemon.signal(Signal::CONT);
            assert_eq!(daemon.wait().code(), Some(0));
            validator.expect(&packets);
            let totals = daemon.logged("totals");
            assert_eq!([&totals["received"], &totals["forwarded"]], [BURST, BURST]);
        }
    }
}

#[test]
fn threads_are_pinned_within_the_inherited_mask() {
    let mask = sigverify_host::affinity().unwrap();
    let last = mask.iter().next_back().unwrap();
    let confined = thread::spawn(move || {
        sigverify_host::pin(last).unwrap();
        Launch::to(&[&Peer::new()]).start().fact("layout")
    });
    assert_eq!(confined.join().unwrap(), format!("ingest0+worker0@{last}"));

    let validator = Peer::new();
    let daemon = Launch::to(&[&validator])
        .args(&format!("--workers 2 --cores {mask}"))
        .start();
    for placement in daemon.fact("layout").split(' ') {
        let (name, cpu) = placement.split_once('@').unwrap();
        assert_eq!(status_field(task(&daemon, name), "Cpus_allowed_list"), cpu);
    }
}

#[test]
fn an_idle_daemon_uses_next_to_no_cpu() {
    for io in io_modes() {
        let validator = Peer::new();
        let daemon = Launch::to(&[&validator])
            .args(&format!("--io {io} --workers 2"))
            .start();
        Peer::new().relay(daemon.listener(0), &valid(10), &[&validator]);
        let hundredths_used = || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
            let user_and_system = stat.split(' ').skip(13).take(2);
            user_and_system
                .map(|ticks| ticks.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        wait_for("a quiet half second", || {
            let before = hundredths_used();
            thread::sleep(Duration::from_millis(500));
            (hundredths_used() - before <= 1).then_some(())
        });
    }
}

#[test]
fn health_fails_while_a_packet_thread_is_stuck() {
    for role in ["ingest1", "worker0"] {
        let (packets, validator) = (valid(10), Peer::new());
        let launch = Launch::to(&[&validator]).args("--ingest-threads 2");
        let daemon = launch.set("threads.stall_timeout = '500ms'").start();
        let Some(halted) = Halted::new(&daemon, role) else {
            return;
        };
        Peer::new().send(daemon.listener(0), &packets);
        wait_for("bad health", || {
            let health = daemon.get("/healthz");
            (health.status == 503 && health.body.contains(role)).then_some(())
        });

        drop(halted);
        wait_for("good health", || {
            (daemon.get("/healthz").status == 200).then_some(())
        });
        validator.expect(&packets);
        daemon.assert_outcomes(&packets);
    }
}

#[test]
fn a_start_right_after_a_kill_gets_the_port() {
    let (validator, address) = (Peer::new(), Peer::at("127.0.0.83:0").address());
    for io in io_modes() {
        for _ in 0..4 {
            let flags = format!("--listen {address} --io {io}");
            let mut daemon = Launch::to(&[&validator]).args(&flags).start();
            Peer::new().relay(address, &valid(1), &[&validator]);
            daemon.signal(Signal::KILL);
            daemon.wait();
        }
    }
}

#[test]
fn a_port_that_is_about_to_be_released_is_waited_for() {
    let holder = Peer::at("127.0.0.84:0");
    let launch = Launch::to(&[&Peer::new()]).args(&format!("--listen {}", holder.address()));
    let (command, _file) = launch.command();
    let daemon = Daemon::spawn_unready(command);
    thread::sleep(Duration::from_millis(300));
    drop(holder);
    daemon.logged("started");
}
