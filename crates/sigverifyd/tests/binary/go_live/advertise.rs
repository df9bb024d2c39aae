//! The guard with two hosts: the stake and the advertised addresses, as the admin socket sees them.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sigverify_quic::Identity;
use sigverify_stakes::{Lamports, Overrides};

use super::site::{DIVERTED, Site, daemon_identity, quic, says};
use super::validator::{STAKE, Validator};
use sigverify_harness::{Ran, wait_for};

#[test]
fn a_staked_connection_comes_before_traffic_and_the_operators_overrides_stay() {
    let mut validator = Validator::start();
    let (partner, file) = (
        Identity::generate(),
        validator.ledger.path().join("mine.yml"),
    );
    let write =
        |stake| fs::write(&file, format!("staked_map_id:\n  {partner}: {stake}\n")).unwrap();
    write("7");
    validator.set_flags("--staked-nodes-overrides mine.yml");
    let [tpu, forwards] = [validator.tpu, validator.forwards].map(quic);
    let listen = [1, 2].map(|host| format!("quic://127.0.0.{host}:0"));
    let routes = format!(
        "route = [{{ listen = '{}', forward = ['{tpu}'], forward_unstaked = ['{forwards}'] }}, \
         {{ listen = '{}', forward = ['{forwards}'] }}]",
        listen[0], listen[1]
    );
    let site = Site::listening(&validator, listen, [tpu.clone(), forwards], |launch| {
        launch
            .set(&routes)
            .set(&format!("stakes.overrides = {file:?}"))
    });

    let start = Instant::now();
    let mut guard = site.guard(&format!(
        "{} --copy-overrides-to copy.yml",
        site.advertise_flags()
    ));
    site.wait_until(site.own_addresses(), true);
    let daemon = (daemon_identity().public_key(), STAKE / 250 + 1);
    let partner_with = |stake| (partner.public_key(), stake);
    assert_eq!(
        validator.state().overrides,
        Lamports::from([partner_with(7), daemon])
    );

    // The operator's edits are followed, and a broken file changes nothing.
    write("80");
    wait_for("the edit", || {
        (validator.state().overrides[&partner.public_key()] == 80).then_some(())
    });
    let copy = Overrides::parse(&fs::read_to_string(site.path("copy.yml")).unwrap());
    assert_eq!(copy.unwrap().lamports, Lamports::from([partner_with(80)]));
    write("oops");
    says(&guard, "cannot read the stake overrides");

    // Agave reads its overrides every 5 s, and a connection's stake only at the handshake.
    site.wait_until(site.daemon_addresses(), true);
    assert!(start.elapsed() > Duration::from_secs(5));
    assert_eq!(
        site.daemon
            .metrics()
            .labelled("destination_redials_total", &[&tpu]),
        1
    );
    site.wait_for_metric("guard_diverted", 1);
    site.check("")
        .exits(0)
        .has("ok", "guard", &["sends new senders to the daemon"]);

    guard.stop();
    assert_eq!(validator.advertised(), site.own_addresses());
    assert_eq!(
        validator.state().overrides,
        Lamports::from([partner_with(80)])
    );
    site.wait_for_metric("guard_diverted", 0);
}

#[test]
fn a_daemon_that_is_cut_off_loses_its_traffic_and_then_its_stake() {
    let mut validator = Validator::start();
    let servers = std::mem::take(&mut validator.servers);
    let site = Site::correct(&validator);
    let guard = site.guard_that_has_diverted(&site.advertise_flags());
    drop(servers);
    site.wait_until(site.own_addresses(), true);
    says(&guard, "it has no connection");
    site.check("--wait 0s")
        .exits(1)
        .has("FAIL", "guard", &["it has no connection"]);
    site.wait_until(site.own_addresses(), false);
}

#[test]
fn a_restarted_validator_is_set_up_again() {
    let validator = Validator::start();
    let site = Site::correct(&validator);
    let _guard = site.guard_that_has_diverted(&site.advertise_flags());
    validator.restart();
    site.wait_until(site.own_addresses(), true);
    validator.state().is_starting = false;
    site.wait_until(site.daemon_addresses(), true);

    // Nothing is set twice, and a validator that talks nonsense is no reason to change anything.
    site.wait_for_rounds(1);
    validator.state().changes.clear();
    for garbage in [Vec::new(), vec![b'['; 1 << 20], b"{}\n".to_vec()] {
        validator.state().garbage = Some(garbage);
        site.wait_for_rounds(1);
    }
    validator.state().garbage = None;
    site.wait_for_rounds(1);
    assert_eq!(validator.state().changes, [""; 0]);
}

#[test]
fn a_guard_takes_over_from_one_that_was_killed_and_undoes_what_its_flags_no_longer_name() {
    let validator = Validator::start();
    let site = Site::correct(&validator);
    let flags = site.advertise_flags();
    let mut first = site.guard_that_has_diverted(&flags);
    Ran::new(&mut site.guard_command(&flags))
        .exits(2)
        .says("another guard");
    first.signal(Signal::KILL);
    first.wait();

    validator.state().changes.clear();
    let mut second = site.guard(&flags);
    says(&second, DIVERTED);
    assert_eq!(validator.state().changes, [""; 0]);
    second.signal(Signal::USR1);
    second.wait();
    assert_eq!(validator.advertised(), site.daemon_addresses());

    let mut third = site.guard(&format!("--advertise-tpu {}=127.0.0.1:2", validator.tpu));
    site.wait_until(site.own_addresses(), false);
    // With the validator gone there is nothing left to undo.
    fs::remove_file(validator.ledger.path().join("admin.rpc")).unwrap();
    third.stop();
}

#[test]
fn an_address_that_the_guard_did_not_set_is_left_alone() {
    // With a minimal RPC, only the admin socket shows that the validator has switched interface.
    for is_minimal in [false, true] {
        let validator = Validator::start();
        let site = Site::correct(&validator);
        let mut guard = site.guard_that_has_diverted(&site.advertise_flags());
        let switched = site
            .own_addresses()
            .map(|address| ([127, 0, 0, 9], address.port()).into());
        validator.advertise(switched[0], switched[1]);
        {
            let mut state = validator.state();
            state.is_minimal = is_minimal;
            state.contact["gossip"] = "127.0.0.9:1".into();
        }
        site.wait_until(switched, false);
        site.wait_for_metric("guard_diverted", 0);
        guard.stop();
        assert_eq!(validator.advertised(), switched);
    }
}
