//! `check --live`, with a real daemon in front of the mock.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use sigverify_quic::Identity;
use tempfile::TempDir;

use crate::harness::{Daemon, Launch, Ran, sigverifyd};
use crate::validator::{FIRST_SLOT, Validator, identity};

struct Site<'a> {
    validator: &'a Validator,
    daemon: Daemon,
    folder: TempDir,
}

impl<'a> Site<'a> {
    /// A daemon whose TPU and forwards listeners feed these two destinations.
    fn new(validator: &'a Validator, to: [String; 2]) -> Self {
        let settings = |listen: [String; 2]| {
            let route =
                |n: usize| format!("{{ listen = '{}', forward = ['{}'] }}", listen[n], to[n]);
            [
                format!("route = [{}, {}]", route(0), route(1)),
                format!("forward = {to:?}"),
                format!("stakes.rpc = '{}'", validator.url()),
                format!("listen = {listen:?}"),
            ]
        };
        let any_ports = [1, 2].map(|host| format!("quic://127.0.0.{host}:0"));
        let flags = format!("--listen {} --listen {}", any_ports[0], any_ports[1]);
        let launch = Launch::to(&[]).args(&flags);
        let daemon = (settings(any_ports)
            .iter()
            .fold(launch, |launch, line| launch.set(line)))
        .start();

        let lines = settings([0, 1].map(|n| format!("quic://{}", daemon.listener(n))));
        let config = format!(
            "{}\nmetrics = '{}'",
            lines.join("\n"),
            daemon.fact("metrics")
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.toml"), config).unwrap();
        Identity::generate()
            .create(&folder.path().join("payer.json"))
            .unwrap();
        Self {
            validator,
            daemon,
            folder,
        }
    }

    fn correct(validator: &'a Validator) -> Self {
        Self::new(validator, [validator.tpu, validator.forwards].map(quic))
    }

    fn advertise(&self) {
        (self.validator).advertise(self.daemon.listener(0), self.daemon.listener(1));
    }

    /// Without a `PATH` it finds no nft, and so no redirect, whoever runs the test.
    fn command(&self, flags: &str) -> Command {
        let mut command = sigverifyd(&format!("check --live --config config.toml {flags}"));
        command
            .current_dir(&self.folder)
            .env("PATH", self.folder.path());
        command
    }

    fn check(&self, flags: &str) -> Ran {
        let ran = Ran::new(&mut self.command(flags));
        assert!(!ran.text().contains("TOKEN") && !ran.stderr.contains("TOKEN"));
        ran
    }
}

fn quic(address: std::net::SocketAddr) -> String {
    format!("quic://{address}")
}

#[test]
fn it_waits_for_the_guard_and_then_passes() {
    let validator = Validator::start();
    let site = Site::correct(&validator);
    site.check("--wait 0s --probe payer.json")
        .exits(1)
        .has(
            "ok",
            "destination",
            &[&quic(validator.tpu), "is the validator's TPU port"],
        )
        .has(
            "FAIL",
            "traffic",
            &["not through the daemon", "sigverifyd-guard"],
        )
        .has("FAIL", "stake", &["seems unstaked"])
        .has("FAIL", "probe", &["not sent"]);

    let mut waiting = site.command("").spawn().unwrap();
    let mut notes = BufReader::new(waiting.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().contains("waiting up to"));
    validator.open_forwards();
    site.advertise();
    Ran::wait(waiting)
        .exits(0)
        .has("ok", "traffic", &["advertises the daemon", "TPU"])
        .has(
            "ok",
            "destination",
            &["seems to be the validator's TPU port"],
        )
        .has("ok", "stake", &["seems staked"])
        .has("warn", "senders", &["firewall"]);
}

#[test]
fn the_probe_goes_through_the_daemon_shortly_before_the_leader_slot() {
    let validator = Validator::start();
    validator.open_forwards();
    let site = Site::correct(&validator);
    site.advertise();
    let probe = || site.check("--probe payer.json");
    site.check("--probe config.toml").exits(2).says("--probe");
    probe().exits(1).has("FAIL", "probe", &["has 0 lamports"]);
    validator.state().balance = 1_000_000;
    validator.state().leader_slots = vec![FIRST_SLOT - 50];
    probe()
        .exits(1)
        .has("FAIL", "probe", &["not the leader again"]);

    validator.state().leader_slots.push(FIRST_SLOT + 20);
    let ran = probe().exits(0).says("next leader slot, in about 8s");
    let [(signature, slot)] = <[_; 1]>::try_from(validator.state().received.clone()).unwrap();
    ran.has("ok", "probe", &["confirmed", &signature]);
    assert_eq!(slot, FIRST_SLOT + 12);
    assert_eq!(site.daemon.settle(1).outcome("forwarded"), 1);
}

#[test]
fn a_wrong_port_or_transport_is_caught_whether_or_not_the_daemon_is_advertised() {
    let validator = Validator::start();
    let (tpu, forwards) = (validator.tpu, validator.forwards);
    for (to, words) in [
        (quic(validator.quic_votes), "QUIC vote port"),
        (format!("udp://{tpu}"), "only over quic://"),
    ] {
        validator.advertise(tpu, forwards);
        let site = Site::new(&validator, [to.clone(), quic(forwards)]);
        site.check("")
            .exits(1)
            .has("FAIL", "destination", &[&to, words]);
        site.advertise();
        site.check("")
            .exits(1)
            .has("FAIL", "destination", &[&to, words]);
    }

    let site = Site::new(&validator, [forwards, tpu].map(quic));
    site.advertise();
    site.check("").exits(1).has(
        "FAIL",
        "destination",
        &[&quic(forwards), "as the TPU port would"],
    );
    validator.advertise(site.daemon.listener(0), forwards);
    site.check("").exits(1).has(
        "FAIL",
        "destination",
        &["forwards port, but gets TPU traffic"],
    );
    validator.state().node["tpuVote"] = tpu.to_string().into();
    site.check("").exits(1).has(
        "FAIL",
        "destination",
        &[&quic(tpu), "validator's vote port"],
    );
}

#[test]
fn a_dead_or_minimal_rpc_and_a_missing_or_stale_daemon_are_caught() {
    let validator = Validator::start();
    validator.state().is_dead = true;
    let mut site = Site::correct(&validator);
    site.check("")
        .exits(1)
        .has(
            "FAIL",
            "validator",
            &["the RPC does not work", "stakes.rpc"],
        )
        .has("FAIL", "senders' stakes", &["not been able"]);
    validator.state().is_dead = false;
    validator.state().is_minimal = true;
    site.check("")
        .exits(1)
        .has("FAIL", "validator", &["getClusterNodes", "--full-rpc-api"]);

    let public = Validator::start();
    public.state().rpc_identity = Identity::generate().to_string();
    let flags = format!("--rpc {} --validator {}", public.url(), identity());
    site.check(&flags)
        .has("ok", "validator", &[&identity().to_string()]);

    let changed = format!(
        "--forward {} --forward {} --forward {}",
        quic(validator.tpu),
        quic(validator.forwards),
        quic(public.tpu)
    );
    site.check(&changed)
        .exits(1)
        .has("FAIL", "daemon", &["restart it"]);
    site.daemon.stop();
    site.check("")
        .exits(1)
        .has("FAIL", "daemon", &["no metrics"]);
}

#[test]
fn only_check_takes_the_flag() {
    Ran::new(&mut sigverifyd("run --live"))
        .exits(2)
        .says("--live");
    Ran::new(&mut sigverifyd("check --probe payer.json"))
        .exits(2)
        .says("--live");
}
