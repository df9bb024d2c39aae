//! `check`, on hosts that lack things. Where it gives a verdict, `run` must agree.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use sigverify_harness::*;
use sigverify_testkit::{have_program, have_root, with_failing_call};
use tempfile::TempDir;

const NOBODY: u32 = 65_534;

/// A folder that anyone can read, with a copy of the binary.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        // TMPDIR may be closed to other users.
        let folder = TempDir::new_in("/tmp").unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        // By another process: a file that this one has open for writing can't be run.
        let copy = Command::new("cp").arg(binary()).arg(folder.path()).status();
        assert!(copy.unwrap().success());
        Self(folder)
    }

    /// Runs a command line here, never as root.
    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(&self.0);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ran::new(&mut command)
    }
}

fn check(args: &str) -> Ran {
    Ran::new(&mut sigverifyd(&format!("check {args}")))
}

#[test]
fn without_privileges_or_configuration_it_reports_on_the_host() {
    let checked = Home::new().run("./sigverifyd check");
    let checked = checked.exits(0).has("ok", "configuration", &["defaults"]);
    let topics = "backend,io_uring,memlock,socket buffers,huge pages,cores,memory,listen,forward";
    for topic in topics.split(',') {
        let is_about = |line: &str| line.get(6..).is_some_and(|rest| rest.starts_with(topic));
        assert!(checked.text().lines().any(is_about), "{topic}");
    }
}

#[test]
fn it_shows_the_layout_that_the_daemon_takes() {
    let daemon = Launch::to(&[&Peer::new()]).args("--workers 3").start();
    let report = check("--workers 3").exits(0).text().to_owned();
    for fact in ["layout", "max_memory", "backend"] {
        assert!(report.contains(&daemon.fact(fact)), "{fact} in {report}");
    }
}

#[test]
fn a_clamped_buffer_is_a_warning_with_its_sysctl() {
    let home = Home::new();
    let settings = "udp = { receive_buffer = '512 MiB', send_buffer = '8 KiB' }";
    fs::write(home.0.path().join("big.toml"), settings).unwrap();
    let checked = home.run("./sigverifyd check --config big.toml");
    let checked = checked.exits(0).has("ok", "socket buffers", &["send"]);
    let limit = fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap_or_default();
    if limit.trim().parse().is_ok_and(|max: u64| max < 512 << 20) {
        let fix = "sysctl -w net.core.rmem_max=536870912";
        checked.has("warn", "socket buffers", &["instead of", fix]);
    }
}

#[test]
fn ports_in_use_are_only_warnings() {
    let (udp, tcp) = (Peer::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (udp, tcp) = (udp.address(), tcp.local_addr().unwrap());
    check(&format!("--listen {udp} --metrics {tcp}"))
        .exits(0)
        .has("warn", "listen", &["in use", "ss -ulpn"])
        .has("warn", "metrics", &["in use", "ss -tlpn"]);
}

#[test]
fn a_privileged_port_fails_unless_something_holds_it_for_the_daemon() {
    let first_open = fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    if !have_root() || first_open.unwrap().trim() != "1024" {
        return;
    }
    let (home, line) = (Home::new(), "./sigverifyd check --listen 127.0.0.77:977");
    (home.run(line).exits(1)).has("FAIL", "listen", &["CAP_NET_BIND_SERVICE"]);
    let _socket_unit = Peer::at("127.0.0.77:977");
    home.run(line).exits(0).has("warn", "listen", &["in use"]);
}

#[test]
fn what_this_host_cannot_do_exits_1_and_the_rest_is_still_checked() {
    let port = Peer::new().address().port();
    let overlap = format!("--listen 0.0.0.0:{port} --listen 127.0.0.1:{port}");
    for (args, topic, word) in [
        ("--cores 1023", "cores", "use --cores "),
        ("--listen 203.0.113.7:9000", "listen", "ip address"),
        (&overlap, "listen", "overlaps"),
        ("--metrics 203.0.113.7:9464", "metrics", "--metrics"),
        ("--save-hot-keys /no/such/keys", "hot keys", "/no/such"),
    ] {
        let checked = check(args);
        let checked = checked.exits(1).has("FAIL", topic, &[word]);
        checked.has("ok", "forward", &[]);
        Launch::to(&[&Peer::new()]).args(args).assert_refused(&[]);
    }
}

#[test]
fn too_little_memory_or_too_few_files_exit_1() {
    let home = Home::new();
    fs::write(home.0.path().join("big.toml"), "hot_keys.memory = '16 GiB'").unwrap();
    let checked = home.run("./sigverifyd check --config big.toml --workers 1024");
    checked.exits(1).has("FAIL", "memory", &["fewer workers"]);
    let checked = home.run("ulimit -n 40; ./sigverifyd check --workers 40");
    checked.exits(1).has("FAIL", "open files", &["ulimit -n"]);
}

#[test]
fn a_capture_that_this_user_cannot_write_exits_1() {
    let home = Home::new();
    fs::write(home.0.path().join("a.toml"), "rejects.file = '/a.pcap'").unwrap();
    let checked = home.run("./sigverifyd check --config a.toml");
    checked.exits(1).has("FAIL", "rejects", &["daemon's user"]);
}

#[test]
fn a_bad_configuration_exits_2_with_the_words_of_run() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("bad.toml");
    for settings in [
        "lisen = []",
        "queue.max_wait = '0s'",
        "forward = ['127.0.0.1:9000']",
        "metrics = 'nowhere'",
        "rejects = { file = 'a.pcap', rate = 0 }",
        "threads.workers = 2000",
        "threads = { cores = '0', workers = 2000 }",
        "hot_keys.preload = 'missing.txt'",
    ] {
        fs::write(&file, settings).unwrap();
        let [checked, ran] = ["check", "run"].map(|command| {
            Ran::new(
                sigverifyd(command)
                    .args(["--log-level=error", "--config"])
                    .arg(&file),
            )
        });
        assert_eq!(checked.exits(2).stderr, ran.exits(2).stderr, "{settings}");
    }
}

#[test]
fn the_warnings_of_a_start_are_findings_and_nothing_is_written() {
    let folder = TempDir::new().unwrap();
    let key = folder.path().join("key.json");
    Ran::new(sigverifyd("identity new").arg(&key)).exits(0);
    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    let saved = folder.path().join("keys.txt");
    let (key, saved) = (key.display(), saved.display());
    let checked = check(&format!("--identity {key} --save-hot-keys {saved}"));
    checked.exits(0).has("warn", "configuration", &["chmod"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn barred_io_uring_is_a_warning_unless_it_was_asked_for() {
    with_failing_call(libc::SYS_io_uring_setup, libc::EPERM, || {
        let words = ["seccomp", "fix: "];
        check("").exits(0).has("warn", "io_uring", &words);
        check("--io uring").exits(1).has("FAIL", "io_uring", &words);
        check("--io mmsg").exits(0).has("ok", "io_uring", &[]);
    });
}

/// The filter stands in for the kernels that count rings as locked memory.
#[test]
fn a_memlock_limit_that_costs_io_uring_comes_with_its_fix() {
    with_failing_call(libc::SYS_io_uring_setup, libc::ENOMEM, || {
        let checked = Home::new().run("ulimit -l 0; ./sigverifyd check");
        let words = ["locked-memory", "fix: sudo "];
        checked.exits(0).has("warn", "io_uring", &words);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_cpu_without_avx512_is_a_warning_unless_it_was_asked_for() {
    if !have_program("qemu-x86_64") {
        return;
    }
    let (home, line) = (Home::new(), "qemu-x86_64 -cpu qemu64 ./sigverifyd check");
    (home.run(line).exits(0)).has("warn", "backend", &["portable", "sigverifyd bench"]);
    let checked = home.run(&format!("{line} --backend avx512"));
    checked.exits(1).has("FAIL", "backend", &["--backend auto"]);
}

#[test]
fn a_limit_on_address_space_is_named_by_check_and_by_run() {
    let home = Home::new();
    let checked = home.run("ulimit -v 307200; ./sigverifyd check");
    checked.exits(1).has("FAIL", "memory", &["ulimit -v"]);
    let ran = home.run("ulimit -v 307200; ./sigverifyd run");
    ran.exits(2).says("ulimit -v");
}

#[test]
fn settings_that_are_probably_mistakes_are_warnings() {
    let home = Home::new();
    let key = "4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi";
    let overrides = format!("staked_map_id:\n  {key}: 1000000000000\n  {key}: 2000000000000\n");
    fs::write(home.0.path().join("twice.yml"), overrides).unwrap();
    let with = |settings: &str, flags: &str| {
        fs::write(home.0.path().join("a.toml"), settings).unwrap();
        home.run(&format!("./sigverifyd check --config a.toml {flags}"))
    };
    with("hot_keys.memory = 64", "").has("warn", "configuration", &["hot_keys.memory", "64 MiB"]);
    with("", "--stake-overrides twice.yml").has("warn", "configuration", &["twice.yml", "line 3"]);

    let public = "--listen quic://0.0.0.0:0 --forward quic://127.0.0.1:1";
    with("", public).has(
        "warn",
        "configuration",
        &["without limit", "--forward-rate"],
    );
    for limit in [
        "quic.unstaked_rate = '1k'",
        "destinations.rate = 5000\nlog.level = 'WARN'",
    ] {
        assert!(
            !with(limit, public)
                .exits(0)
                .text()
                .contains("without limit")
        );
    }
}
