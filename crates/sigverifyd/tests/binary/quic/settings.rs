//! The identity, bad settings, and the manual.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use tempfile::{NamedTempFile, TempDir};

use super::peers::{Validator, identity, listening};
use sigverify_harness::{Daemon, Launch, Peer, assert_promtool_accepts, valid};

#[test]
fn the_identity_is_presented_but_never_logged_and_an_open_file_is_warned_of() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("identity.json");
    identity(177).create(&file).unwrap();
    for (mode, warnings) in [(0o600, 0), (0o644, 1)] {
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        let (validator, packets) = (Validator::new(), valid(1));
        let mut daemon = Launch::to(&[])
            .args(&format!("{} --log-level trace", validator.flag()))
            .args(&format!("--identity {}", file.display()))
            .start();
        Peer::new().send(daemon.listener(0), &packets);
        assert_eq!(validator.expect(&packets), identity(177).public_key());
        daemon.stop();
        assert_eq!(daemon.fact("identity"), identity(177).to_string());
        assert_eq!(daemon.entries("chmod 600").len(), warnings);
        let log = daemon.log().concat().replace(' ', "");
        assert!(
            !log.contains("177,177") && !log.contains("b1b1b1b1b1"),
            "{log}"
        );
    }
}

#[test]
fn bad_settings_are_explained() {
    let mut junk = NamedTempFile::new().unwrap();
    junk.write_all(b"[1, 2, 3]").unwrap();
    let junk = junk.path().display();
    let launch = || listening(Launch::to(&[&Peer::new()]));
    for (flags, words) in [
        (format!("--identity {junk}"), "64 numbers"),
        (format!("--identity {junk}.missing"), "identity file"),
        (format!("--stake-overrides {junk}"), "staked_map_id"),
        ("--stake-rpc ftp://127.0.0.1".into(), "https://"),
    ] {
        launch().args(&flags).assert_refused(&[words]);
    }
    for setting in [
        "quic.forward_connections = 17",
        "quic.stream_timeout = '0s'",
    ] {
        let key = setting.split(' ').next().unwrap();
        launch().set(setting).assert_refused(&[key, "must be from"]);
    }
}

#[test]
fn a_mistake_in_the_file_does_not_quote_a_token() {
    for line in [
        "stakes.rpc = https://127.0.0.1/TOKEN",
        "stakes.url = 'http://127.0.0.1/TOKEN'",
    ] {
        let (mut command, _file) = Launch::to(&[&Peer::new()]).set(line).command();
        let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(
            error.contains("stakes.") && !error.contains("TOKEN"),
            "{error}"
        );
    }
}

#[test]
fn the_manual_lists_exactly_the_metrics_and_refusals_that_quic_adds() {
    let manual = include_str!("../../../../../docs/metrics.md");
    let (_, manual) = manual.split_once("## QUIC and stakes").unwrap();
    let (manual, _) = manual.split_once("\n## ").unwrap();
    let rows = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `sigverify_"));
    let listed = BTreeSet::from_iter(rows.filter_map(|row| row.split(['`', '{']).next()));
    let names = |daemon: &Daemon| {
        let page = daemon.get("/metrics").body;
        let types = page
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE sigverify_"));
        BTreeSet::from_iter(types.filter_map(|line| Some(line.split(' ').next()?.to_owned())))
    };
    let (validator, mut overrides) = (Validator::new(), NamedTempFile::new().unwrap());
    overrides.write_all(b"staked_map_id: {}").unwrap();
    let daemon = listening(Launch::to(&[]))
        .args(&format!(
            "{} --stake-overrides {}",
            validator.flag(),
            overrides.path().display()
        ))
        .start();
    sigverify_harness::wait_for("the stakes", || names(&daemon).take("stake_age_seconds"));
    let (with, without) = (names(&daemon), names(&Launch::to(&[&Peer::new()]).start()));
    assert_eq!(
        listed,
        with.difference(&without).map(String::as_str).collect()
    );
    let manual = include_str!("../../../../../docs/reference/quic.md");
    for refusal in sigverify_quic::Refusal::ALL {
        assert!(
            manual.contains(&format!("| `{}` |", refusal.label())),
            "{refusal:?}"
        );
    }

    assert_promtool_accepts(&daemon.get("/metrics").body);
}
