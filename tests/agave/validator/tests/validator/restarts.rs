//! The daemon's starts and deaths, and stake that comes late.

use rustix::process::Signal;

use super::*;

/// A new Agave allows an address only eight connections at first.
#[test]
fn four_starts_in_a_row_lose_nothing() {
    let validator = Validator::start("", Some(daemon_identity()));
    let filter = Filter::new(&validator);
    for _ in 0..4 {
        let mut daemon = filter.start();
        let sender = Sender::new(TPU, HONEST);
        let transfers = sender.transfer(&validator, 10);
        transfers.wait_until_sent();
        transfers.assert_all_confirmed();
        daemon.stop();
    }
}

#[test]
#[ignore = "slow"]
fn stake_given_to_a_running_validator_takes_effect_without_a_restart() {
    let validator = Validator::start("", None);
    let filter = Filter::new(&validator);
    let (daemon, sender) = (filter.start(), Sender::new(TPU, SPAMMER));
    let flood = sender.flood(10 * UNSTAKED_RATE);
    // The first second's figure includes the connections' initial credit.
    sleep(seconds(2));
    let unstaked = forwarded_per_second(&daemon);
    assert!(
        (1..2 * UNSTAKED_RATE).contains(&unstaked),
        "{unstaked} a second"
    );
    drop(flood);

    validator.give_stake(daemon_identity());
    println!("staked after {:?}", time_until_staked(&daemon, &sender));
    let honest = Sender::new(TPU, HONEST);
    honest.transfer(&validator, 50).time_to_land(Instant::now());
}

#[test]
#[ignore = "slow"]
fn a_connected_client_lands_again_within_three_seconds_of_a_kill_and_a_restart() {
    let validator = Validator::start("", Some(daemon_identity()));
    let filter = Filter::new(&validator);
    let (mut daemon, sender) = (filter.start(), Sender::new(TPU, HONEST));
    let transfers = sender.transfer(&validator, usize::MAX);
    transfers.time_to_land(Instant::now());

    daemon.signal(Signal::KILL);
    daemon.wait();
    sleep(seconds(1));
    let _daemon = filter.start();
    let time = transfers.time_to_land(Instant::now());
    println!("landed again after {time:?}");
    assert!(time < seconds(3));
}
