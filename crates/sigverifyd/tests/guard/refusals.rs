//! Mistakes that would otherwise cost the validator its traffic or its overrides.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::*;

/// Asserts that the guard names a problem, and gives the daemon neither stake nor traffic.
#[track_caller]
fn assert_holds_back(mocks: &Mocks, flags: &str, words: &str) {
    let mut guard = mocks.guard(flags);
    says(&guard, words);
    mocks.wait_for_rounds(1);
    assert!(mocks.state().overrides.is_empty());
    guard.stop();
    assert!(!mocks.state().changes.concat().contains("Address"));
}

#[test]
fn flags_that_do_not_fit_the_validator_or_the_daemon_divert_nothing() {
    let another_key = format!("{ADVERTISE} --daemon-key {}", base58([9; 32]));
    for (flags, words) in [
        (
            "--advertise-tpu 192.0.2.1:8011=192.0.2.2:9009",
            "8011 is the validator's vote port",
        ),
        (
            "--advertise-tpu 192.0.2.1:8010=192.0.2.2:9009",
            "TPU address is 192.0.2.1:8009",
        ),
        (
            "--advertise-tpu 192.0.2.1:8009=192.0.2.2:9007",
            "does not listen on quic://ADDRESS:9007",
        ),
        (&another_key, "but --daemon-key is"),
    ] {
        assert_holds_back(&Mocks::start(), flags, words);
    }
    let mocks = Mocks::start();
    mocks.state().daemon_feeds_vote_port = true;
    assert_holds_back(
        &mocks,
        ADVERTISE,
        "does not forward to quic://VALIDATOR:8010",
    );
}

#[test]
fn an_admin_socket_that_the_daemon_could_open_diverts_nothing() {
    let mocks = Mocks::start();
    fs::set_permissions(mocks.path("admin.rpc"), Permissions::from_mode(0o666)).unwrap();
    assert_holds_back(&mocks, ADVERTISE, "chmod o-w");
}

#[test]
fn overrides_from_the_validators_start_are_never_wiped_out() {
    let mut validator = Command::new("sh");
    validator.args(["-c", "read -r _", "--staked-nodes-overrides=theirs.yml"]);
    let mut validator = validator.stdin(Stdio::piped()).spawn().unwrap();
    let mocks = Mocks::start();
    mocks.state().pid = validator.id();
    assert_holds_back(&mocks, ADVERTISE, "give the guard that file as --overrides");
    assert_eq!(mocks.state().changes, [""; 0]);
    validator.wait().unwrap();
}

#[test]
fn bad_usage_is_explained() {
    let mocks = Mocks::start();
    let refuses =
        |flags: &str, words| drop(Ran::new(&mut mocks.command(flags)).exits(2).says(words));
    refuses("", "--redirect-tpu");
    refuses("--redirect-tpu 8009", "`=`");
    refuses("--redirect-tpu 8009=8009", "must differ");
    refuses(
        "--redirect-tpu 8009=9009 --redirect-forwards 8010=9009",
        "ports of their own",
    );
    refuses(
        &format!("{ADVERTISE} --redirect-tpu 8009=9009"),
        "cannot be used with",
    );
    refuses(
        "--advertise-tpu 192.0.2.1:8009=0.0.0.0:9009",
        "nobody can send to",
    );
    refuses(&format!("{ADVERTISE} --stake {}", u64::MAX), "overflow");
    refuses(
        &format!("{ADVERTISE} --overrides {}", mocks.path("").display()),
        "regular file",
    );

    fs::create_dir(mocks.path("state")).unwrap();
    fs::set_permissions(mocks.path("state"), Permissions::from_mode(0o777)).unwrap();
    refuses(ADVERTISE, "another user can write");
}
