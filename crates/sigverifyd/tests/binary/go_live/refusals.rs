//! Mistakes that would otherwise cost the validator its traffic or its overrides.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use sigverify_quic::{Identity, boot_id};

use super::site::{Site, quic, says};
use super::validator::Validator;
use sigverify_harness::{Launch, Peer, Ran, sigverifyd};

/// Asserts that the guard names a problem, and changes nothing in the validator.
#[track_caller]
fn assert_holds_back(site: &Site, flags: &str, words: &str) {
    let mut guard = site.guard(flags);
    says(&guard, words);
    site.wait_for_rounds(1);
    guard.stop();
    assert_eq!(site.validator.state().changes, [""; 0]);
}

#[test]
fn flags_that_do_not_fit_the_validator_or_the_daemon_divert_nothing() {
    let validator = Validator::start();
    let site = Site::correct(&validator);
    let (tpu, daemon) = (validator.tpu, site.daemon.listener(0));
    let votes = validator.quic_votes.port() - 1;
    for (flags, words) in [
        (
            format!("--advertise-tpu 127.0.0.1:{votes}={daemon}"),
            "is the validator's vote port",
        ),
        (
            format!("--advertise-tpu {}={daemon}", validator.forwards),
            &format!("TPU address is {tpu}"),
        ),
        (
            format!("--advertise-tpu {tpu}=127.0.0.1:2"),
            "does not listen on quic://ADDRESS:2",
        ),
        // The daemon does not listen on this address, so it is as if behind a firewall.
        (
            format!("--advertise-tpu {tpu}=127.0.0.3:{}", daemon.port()),
            "in its host's firewall",
        ),
        (
            format!(
                "{} --daemon-key {}",
                site.advertise_flags(),
                Identity::generate()
            ),
            "but --daemon-key is",
        ),
    ] {
        assert_holds_back(&site, &flags, words);
    }
    let site = Site::new(&validator, [tpu, validator.quic_votes].map(quic));
    assert_holds_back(
        &site,
        &site.advertise_flags(),
        "does not forward to quic://VALIDATOR",
    );
}

#[test]
fn a_validator_that_may_discard_its_tpu_traffic_gets_none_from_the_daemon() {
    let mut validator = Validator::start();
    let refuses = |validator: &Validator, words| {
        let site = Site::correct(validator);
        assert_holds_back(&site, &site.advertise_flags(), words);
    };
    validator.state().node["clientId"] = "AgaveBam".into();
    refuses(&validator, "connected to BAM");
    validator.state().node["clientId"] = "JitoLabs".into();
    validator.advertise("127.0.0.7:11228", "127.0.0.7:11229");
    refuses(&validator, "TPU address is 127.0.0.7:11228");
    validator.state().is_minimal = true;
    validator.state().contact["tpu_vote"] = "127.0.0.1:2".into();
    refuses(&validator, "cannot confirm the validator's TPU ports");
    validator.set_flags("--relayer-url http://127.0.0.1:1");
    refuses(&validator, "has --relayer-url");
}

#[test]
fn a_daemon_without_the_stakes_gets_no_traffic_and_a_restart_keeps_them() {
    let (validator, node) = (Validator::start(), Validator::start());
    let folder = tempfile::tempdir().unwrap();
    let start = || {
        let listen = [1, 2].map(|host| format!("quic://127.0.0.{host}:0"));
        let to = [validator.tpu, validator.forwards].map(quic);
        Site::listening(&validator, listen, to, |launch| {
            let launch = launch.set(&format!("stakes.rpc = '{}'", node.url()));
            launch.under(&format!("env STATE_DIRECTORY={}", folder.path().display()))
        })
    };
    node.state().is_dead = true;
    let site = start();
    assert_holds_back(
        &site,
        &site.advertise_flags(),
        "has not read the cluster's stakes",
    );

    node.state().is_dead = false;
    let _saving = start();
    let saved = folder.path().join("stakes.yml");
    sigverify_harness::wait_for("the saved stakes", || saved.exists().then_some(()));
    node.state().is_dead = true;
    let site = start();
    assert_eq!(site.daemon.metrics().count("staked_peers"), 1);
    site.guard_that_has_diverted(&site.advertise_flags());
}

#[test]
fn a_daemon_that_would_not_treat_paying_peers_as_the_validator_does_gets_no_traffic() {
    let mut validator = Validator::start();
    let file = validator.ledger.path().join("mine.yml");
    fs::write(
        &file,
        format!("staked_map_id:\n  {}: 5\n", Identity::generate()),
    )
    .unwrap();
    validator.open_forwards();
    let site = Site::correct(&validator);
    site.give_stake_long_ago();
    let mut guard = site.guard(&format!(
        "{} --overrides {}",
        site.advertise_flags(),
        file.display()
    ));
    says(&guard, "lacks some of the validator's overrides");
    guard.stop();
    assert!(!validator.state().changes.concat().contains("Address"));
    drop(site);

    validator.state().changes.clear();
    validator.set_flags("--staked-nodes-overrides=mine.yml");
    let site = Site::correct(&validator);
    assert_holds_back(
        &site,
        &site.advertise_flags(),
        "unstaked senders on to other leaders",
    );
    fs::remove_file(file).unwrap();
    assert_holds_back(&site, &site.advertise_flags(), "would wipe out overrides");
}

#[test]
fn a_dead_daemon_or_an_open_admin_socket_changes_nothing() {
    let validator = Validator::start();
    let mut site = Site::correct(&validator);
    let (flags, socket) = (
        site.advertise_flags(),
        validator.ledger.path().join("admin.rpc"),
    );
    fs::set_permissions(&socket, Permissions::from_mode(0o666)).unwrap();
    assert_holds_back(&site, &flags, "chmod o-w");
    fs::set_permissions(&socket, Permissions::from_mode(0o600)).unwrap();
    site.daemon.stop();
    assert_holds_back(&site, &flags, "nothing listens");
}

#[test]
fn only_a_guard_on_the_daemons_host_gets_the_reset_secret() {
    let daemon = Launch::to(&[&Peer::new()])
        .args("--listen quic://127.0.0.1:0")
        .start();
    let packets = serde_json::json!({"handshakes": 1, "steered": 2, "bypassed": 3});
    let report = |boot_id: Option<String>| {
        let report = serde_json::json!({"diverted": true, "steered_ports": [], "packets": packets});
        daemon.post_report(&serde_json::json!({"report": report, "boot_id": boot_id}).to_string())
    };
    assert!(report(None).contains("\"reset_secret\": null"));
    assert!(report(Some("another host's".into())).contains("\"reset_secret\": null"));
    assert!(report(boot_id().ok()).contains("\"reset_secret\": ["));
    assert!(
        !daemon
            .get("/status")
            .body
            .contains(boot_id().unwrap().trim())
    );
    assert!(daemon.post_report("[[[").starts_with("HTTP/1.1 400"));

    let manual = include_str!("../../../../../docs/metrics.md");
    let page = daemon.get("/metrics").body;
    let names = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| name.contains("guard")).collect();
    assert!(names.len() == 4 && names.iter().all(|name| manual.contains(name)));
}

#[test]
fn bad_usage_is_explained() {
    Ran::new(&mut sigverifyd("guard"))
        .exits(2)
        .says("`sigverifyd setup --ledger FOLDER`");
    let validator = Validator::start();
    let site = Site::correct(&validator);
    let advertise = site.advertise_flags();
    let refuses = |flags: &str, words| {
        drop(
            Ran::new(&mut site.guard_command(flags))
                .exits(2)
                .says(words),
        )
    };
    refuses("", "--redirect-tpu");
    refuses("--redirect-tpu 8009", "`=`");
    refuses("--redirect-tpu 8009=8009", "must differ");
    refuses(
        "--redirect-tpu 8009=9009 --redirect-forwards 8010=9009",
        "ports of their own",
    );
    refuses("--redirect-tpu 8009=9009", "needs nftables");
    refuses(
        &format!("{advertise} --redirect-tpu 8009=9009"),
        "cannot be used with",
    );
    refuses(
        "--advertise-tpu 127.0.0.1:8009=0.0.0.0:9009",
        "nobody can send to",
    );
    refuses(&format!("{advertise} --stake {}", u64::MAX), "overflow");
    refuses(&format!("{advertise} --overrides ."), "regular file");

    fs::set_permissions(site.path("state"), Permissions::from_mode(0o777)).unwrap();
    refuses(&advertise, "another user can write");
}

#[test]
fn a_url_in_the_wrong_place_is_not_repeated() {
    for words in [
        "run --forward URL",
        "check --forward=URL",
        "run --listen URL",
        "run URL",
        "check --metrics URL --live --wait 0s",
        "replay - --to URL",
        "top --metrics URL",
        "guard --ledger . --advertise-tpu URL=URL",
        "setup --ledger . --metrics URL",
    ] {
        let ran = Ran::new(&mut sigverifyd(
            &words.replace("URL", "https://127.0.0.1/TOKEN?key=TOKEN"),
        ));
        assert!(!ran.exits(2).stderr.contains("TOKEN"), "{words}");
    }
}
