//! `check --live`, with a real daemon in front of the mock.

use std::io::{BufRead, BufReader};

use sigverify_quic::Identity;

use super::site::{Site, quic};
use super::validator::{FIRST_SLOT, Validator, identity};
use sigverify_harness::{Ran, sigverifyd, wait_for};

impl Site<'_> {
    /// As an operator might, without a guard.
    fn advertise(&self) {
        let [tpu, forwards] = self.daemon_addresses();
        self.validator.advertise(tpu, forwards);
    }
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

    let mut waiting = site.check_command("").spawn().unwrap();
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
        .has("warn", "guard", &["none has reported"])
        .has("warn", "senders", &["firewall"]);
}

#[test]
fn a_newer_validator_is_named_and_one_that_uses_bam_fails() {
    let validator = Validator::start();
    validator.open_forwards();
    let site = Site::correct(&validator);
    site.advertise();
    let rate = || {
        let status: serde_json::Value =
            serde_json::from_str(&site.daemon.get("/status").body).unwrap();
        status["listeners"][0]["limits"]["unstaked_rate"].as_u64()
    };
    site.check("").exits(0).has("ok", "validator", &[]);
    assert_eq!(rate(), Some(200));
    validator.state().node["version"] = "4.5.0-alpha.4".into();
    site.check("")
        .exits(0)
        .has("warn", "validator", &["4.5", "newer than 4.4"])
        .has("warn", "senders", &["200 a second", "400"]);

    // The daemon asks for the version only once a minute, and at its start.
    let daemon = site.launch.start();
    wait_for("the rate of the new version", || {
        daemon
            .get("/status")
            .body
            .contains("\"unstaked_rate\": 400")
            .then_some(())
    });
    validator.state().node["clientId"] = "AgaveBam".into();
    site.check("").exits(1).has("FAIL", "validator", &["BAM"]);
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
    let ran = probe().exits(0).says("next leader slot, in about 4s");
    let [arrival] = <[_; 1]>::try_from(validator.state().received.clone()).unwrap();
    ran.has("ok", "probe", &["confirmed", &arrival.signature]);
    assert_eq!(
        (arrival.slot, arrival.port),
        (FIRST_SLOT + 12, validator.tpu.port())
    );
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
