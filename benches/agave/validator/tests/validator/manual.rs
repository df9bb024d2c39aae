//! The steps of docs/validators.md, read from that page and run as they stand.
//!
//! They name paths such as /etc/sigverifyd, so each test runs itself again in mount and PID
//! namespaces of its own. What it writes there, and the services that it starts, end with it.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, thread};

use sigverify_agave_validator::harness::{BINARY, Ran};
use sigverify_testkit::shell;

use super::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");

/// Set in the run that has its own namespaces, to a folder for it.
const FOLDER: &str = "SIGVERIFYD_MANUAL_FOLDER";

const CHECK: &str = "sigverifyd check --live --wait 0s";
const CONFIG: &str = "--config /etc/sigverifyd/sigverifyd.toml";

#[derive(Clone, Copy)]
enum Host {
    Validator,
    /// It is in the clients' network namespace.
    Daemon,
}

/// The commands of a section, each with the host that its step names.
fn steps(heading: &str) -> Vec<(Host, String)> {
    let page = fs::read_to_string(format!("{ROOT}/docs/validators.md")).unwrap();
    let section = page.split("\n## ").find(|text| text.starts_with(heading));
    let (mut steps, mut host, mut is_code) = (Vec::new(), Host::Validator, false);
    for line in section.expect(heading).lines() {
        if line.starts_with("```") {
            is_code = !is_code;
        } else if is_code {
            steps.push((host, line.to_owned()));
        } else if line.starts_with("**") && line.contains(". On the daemon's host") {
            host = Host::Daemon;
        } else if line.starts_with("**") {
            host = Host::Validator;
        }
    }
    assert!(
        (1..=5).contains(&steps.len()),
        "{heading} has {} commands",
        steps.len()
    );
    steps
}

/// A running validator, and the package's files on both hosts.
struct Site {
    validator: Validator,
    folder: String,
}

impl Site {
    /// `flags` are the validator's. Returns `None` outside the namespaces, after the test has
    /// passed inside them.
    fn enter(flags: &str) -> Option<Self> {
        let Ok(folder) = env::var(FOLDER) else {
            let folder = tempfile::tempdir().unwrap();
            let status = Command::new("setpriv")
                .args("--pdeathsig KILL unshare --mount --pid --kill-child --mount-proc".split(' '))
                .arg(env::current_exe().unwrap())
                .args(["--nocapture", "--exact", thread::current().name().unwrap()])
                .env(FOLDER, folder.path())
                .env("TMPDIR", folder.path())
                .status();
            assert!(status.unwrap().success());
            assert!(folder.path().join("probe.json").exists(), "no test ran");
            return None;
        };
        shell(&format!(
            "cd {folder}; mkdir layers bin daemon-etc
             mount -t tmpfs none layers; mount -t tmpfs none /run
             for path in /etc /mnt /var/lib; do
                 mkdir -p layers$path/upper layers$path/work
                 mount -t overlay none $path \
                     -o lowerdir=$path,upperdir=$PWD/layers$path/upper,workdir=$PWD/layers$path/work
             done
             for path in /etc/sigverifyd /var/lib/sigverifyd; do
                 mkdir -p $path; mount -t tmpfs none $path
             done
             for path in /etc/sigverifyd daemon-etc; do
                 cp {ROOT}/config/sigverifyd.toml {ROOT}/config/guard.env $path
             done
             ln -s {BINARY} {ROOT}/benches/agave/validator/tests/validator/systemctl bin
             echo 'exec \"$@\"' >bin/sudo; chmod +x bin/sudo"
        ));
        let validator = Validator::start(flags, None);
        symlink(validator.ledger(), "/mnt/ledger").unwrap();
        let payer = validator.ledger().join("faucet-keypair.json");
        fs::copy(payer, format!("{folder}/probe.json")).unwrap();
        Some(Self { validator, folder })
    }

    fn run(&self, host: Host, line: &str) -> Ran {
        let (wrapper, mount) = match host {
            Host::Validator => (self.validator.network.on_host(), ""),
            Host::Daemon => (
                "unshare --mount".into(),
                "mount --bind daemon-etc /etc/sigverifyd;",
            ),
        };
        let mut words = wrapper.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(["sh", "-ec", &format!("{mount} {line}")])
            .current_dir(&self.folder)
            .env(
                "PATH",
                format!("{}/bin:{}", self.folder, env::var("PATH").unwrap()),
            )
            .env("UNITS", format!("{ROOT}/systemd"));
        let ran = Ran::new(&mut command);
        println!("$ {line}\n{}{}", ran.stderr, ran.text());
        ran
    }

    /// Runs a section's commands, and returns the last one's output.
    fn follow(&self, heading: &str) -> Ran {
        let run = |(host, line): (Host, String)| self.run(host, &line).exits(0);
        Vec::from_iter(steps(heading).into_iter().map(run))
            .pop()
            .unwrap()
    }

    fn bypass_and_check(&self, host: Host) {
        self.follow("Bypassing the daemon");
        let validator = &self.validator;
        wait_for("the validator's own addresses", || {
            (validator.advertised() == [validator.tpu, validator.forwards]).then_some(())
        });
        self.run(host, &format!("{CHECK} {CONFIG}")).exits(1).has(
            "FAIL",
            "traffic",
            &["not through the daemon"],
        );
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            self.run(Host::Validator, "tail -n 40 /run/sigverifyd*.log");
        }
    }
}

#[test]
fn one_host() {
    let Some(site) = Site::enter("--poh-pinned-cpu-core 1") else {
        return;
    };
    site.follow("One host")
        .has("ok", "traffic", &["TPU", "redirected to port 9009"])
        .has("ok", "stake", &["seems staked"])
        .has("ok", "probe", &["confirmed"]);
    let again = site.run(
        Host::Validator,
        "sigverifyd setup --ledger /mnt/ledger --print",
    );
    let config = fs::read_to_string("/etc/sigverifyd/sigverifyd.toml").unwrap();
    assert!(again.exits(0).text().contains(&config));
    // The list is in ascending order, so its start shows whether it has CPU 1.
    let cores = config.split_once("cores = \"").map_or("", |(_, list)| list);
    let has_poh = cores.starts_with("0-") || matches!(cores.get(..2), Some("1-" | "1," | "1\""));
    assert!(!has_poh, "{config}");
    site.bypass_and_check(Host::Validator);
}

#[test]
fn two_hosts() {
    let Some(site) = Site::enter("") else { return };
    shell("ip address add 203.0.113.10/32 dev wire");
    site.run(Host::Validator, "ip route add 203.0.113.10 dev wire")
        .exits(0);
    site.follow("Two hosts")
        .has(
            "ok",
            "traffic",
            &["advertises the daemon, 203.0.113.10:9009"],
        )
        .has("ok", "stake", &["seems staked"])
        .has("ok", "probe", &["confirmed"]);

    // Gossip now lacks the validator's own ports.
    let (host, setup) = &steps("Two hosts")[0];
    site.run(*host, setup)
        .exits(2)
        .says("Stop sigverifyd-guard");
    let (rpc, forwards) = (site.validator.rpc_url(), site.validator.forwards);
    let flags = format!("--rpc {rpc} --metrics 10.9.0.1:9464 --listen quic://0.0.0.0:9009");
    for (port, words) in [
        (forwards.port(), "unstaked client"),
        (forwards.port() + 2, "QUIC vote"),
    ] {
        site.run(
            Host::Daemon,
            &format!("{CHECK} {flags} --forward quic://{HOST}:{port}"),
        )
        .exits(1)
        .has("FAIL", "destination", &[words]);
    }
    site.bypass_and_check(Host::Daemon);
}
