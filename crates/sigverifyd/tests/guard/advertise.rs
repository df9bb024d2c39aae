//! The stake and the advertised addresses, as the admin socket sees them.

use std::time::{Duration, Instant};

use sigverify_stakes::Lamports;

use super::*;

#[test]
fn stake_comes_before_traffic_and_both_go_when_the_daemon_is_cut_off() {
    let mocks = Mocks::start();
    let (partner, file) = ([2; 32], mocks.path("mine.yml"));
    let write = |stake| {
        fs::write(
            &file,
            format!("staked_map_id:\n  {}: {stake}\n", base58(partner)),
        )
        .unwrap()
    };
    write("7");
    let start = Instant::now();
    let mut guard = mocks.guard(&format!(
        "{ADVERTISE} --stake 99 --overrides {}",
        file.display()
    ));
    mocks.wait_until(OWN, true);
    assert_eq!(
        mocks.state().overrides,
        Lamports::from([(partner, 7), (DAEMON_KEY, 99)])
    );

    // The operator's edits are followed, and a broken file changes nothing.
    write("80");
    wait_for("the edit", || {
        (mocks.state().overrides[&partner] == 80).then_some(())
    });
    write("oops");
    says(&guard, "cannot use --overrides");

    mocks.wait_until(THROUGH_DAEMON, true);
    assert!(start.elapsed() > Duration::from_secs(7));
    mocks.state().daemon_is_cut_off = true;
    mocks.wait_until(OWN, false);
    assert_eq!(mocks.state().overrides, Lamports::from([(partner, 80)]));
    says(&guard, r"not forwarding: no connection\u{1b}[2J");
    guard.stop();
}

#[test]
fn a_restarted_validator_is_set_up_again_and_a_stopped_guard_undoes_it() {
    let mocks = Mocks::start();
    let mut guard = mocks.guard_that_has_diverted(ADVERTISE);
    mocks.wait_until(THROUGH_DAEMON, true);
    {
        let mut state = mocks.state();
        state.restart_validator();
        state.is_starting = true;
    }
    mocks.wait_until(OWN, true);
    mocks.state().is_starting = false;
    mocks.wait_until(THROUGH_DAEMON, true);

    // Nothing is set twice, and a validator that talks nonsense is no reason to change anything.
    mocks.state().changes.clear();
    for garbage in [Vec::new(), vec![b'['; 1 << 20], b"{}\n".to_vec()] {
        mocks.state().garbage = Some(garbage);
        mocks.wait_for_rounds(1);
    }
    mocks.state().garbage = None;
    mocks.wait_for_rounds(1);
    assert_eq!(mocks.state().changes, [""; 0]);

    guard.stop();
    assert_eq!(mocks.state().advertised, OWN);
    assert!(mocks.state().overrides.is_empty());
}

#[test]
fn a_guard_takes_over_from_one_that_was_killed_without_a_gap() {
    let mocks = Mocks::start();
    let mut first = mocks.guard_that_has_diverted(ADVERTISE);
    mocks.wait_until(THROUGH_DAEMON, true);
    Ran::new(&mut mocks.command(ADVERTISE))
        .exits(2)
        .says("another guard");
    first.signal(Signal::KILL);
    first.wait();

    let mut second = mocks.guard(ADVERTISE);
    says(&second, DIVERTED);
    assert!(!second.log().concat().contains("directly"));

    // Stake belongs to an identity, so a daemon with another one starts from the beginning.
    mocks.state().daemon_key = [3; 32];
    mocks.wait_until(OWN, false);

    // With the validator gone there is nothing left to undo.
    fs::remove_file(mocks.path("admin.rpc")).unwrap();
    second.stop();
}

#[test]
fn the_built_daemon_reports_all_that_the_guard_needs() {
    let (mut mocks, tpu) = (Mocks::start(), Sink::start("quic", &[]));
    let daemon = Launch::to(&[])
        .args(&format!(
            "--listen quic://127.0.0.1:0 --forward quic://{}",
            tpu.address
        ))
        .start();
    mocks.http = daemon.fact("metrics").parse().unwrap();
    mocks.state().advertised[0] = tpu.address.to_string();
    let guard = mocks.guard(&format!(
        "--advertise-tpu {}={}",
        tpu.address,
        daemon.listener(0)
    ));
    says(&guard, "the daemon has stake");
    let staked = Vec::from_iter(mocks.state().overrides.keys().map(|&key| base58(key)));
    assert_eq!(staked, [daemon.fact("identity")]);

    signal(&tpu.child, Signal::TERM);
    tpu.finish();
    wait_for("the stake to go", || {
        mocks.state().overrides.is_empty().then_some(())
    });
}
