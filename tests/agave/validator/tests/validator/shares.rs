//! Honest senders keep their service through floods of valid spam.

use super::*;

/// With this the validator takes 2,000 transactions a second from the daemon.
const BOTTLENECK: &str = "--tpu-max-streams-per-ms 2";

const TRANSFERS: usize = 60;

#[test]
#[ignore = "slow"]
fn an_unstaked_flood_gets_no_further_than_it_would_directly() {
    let validator = Validator::start("", Some(daemon_identity()));
    let filter = Filter::new(&validator).with_stakes(&validator, 1);
    let _daemon = filter.start();
    let mut received = 0;
    let mut spam_that_reaches_it = |to| {
        let (spammer, honest) = (Sender::new(to, SPAMMER), Sender::new(to, HONEST));
        let (flood, transfers) = (
            spammer.flood(10_000),
            honest.transfer(&validator, TRANSFERS),
        );
        sleep(seconds(6));
        drop(flood);
        transfers.wait_until_sent();
        transfers.assert_all_confirmed();
        let before = std::mem::replace(&mut received, validator.packets_received());
        received - before - TRANSFERS as u64
    };
    let (direct, filtered) = (
        spam_that_reaches_it(validator.tpu),
        spam_that_reaches_it(TPU),
    );
    println!("{direct} reached the validator directly, and {filtered} through the daemon");
    assert!(direct > UNSTAKED_RATE && filtered > UNSTAKED_RATE);
    assert!(2 * filtered <= 3 * direct);
}

/// Runs `test` while 50 unstaked addresses send the validator more than it takes.
fn under_spam(stake_in_thousandths: u64, test: impl FnOnce(&Validator)) {
    let validator = Validator::start(BOTTLENECK, Some(daemon_identity()));
    let stake = validator.total_stake() / 1000 * stake_in_thousandths;
    let filter = Filter::new(&validator).with_stakes(&validator, stake);
    let daemon = filter.start();
    let spammers = Sender::group(TPU, SPAMMER..SPAMMER + 50);
    let floods: Vec<_> = spammers
        .iter()
        .map(|spammer| spammer.flood(UNSTAKED_RATE))
        .collect();
    let throttled = || {
        daemon
            .metrics()
            .sum("destination_throttled_seconds_total", &[])
    };
    wait_for("the validator to be the bottleneck", || {
        sleep(Duration::from_millis(200));
        (throttled() > 0.5 && floods.iter().all(|flood| flood.written() > 0)).then_some(())
    });
    let before = throttled();
    test(&validator);
    assert!(
        throttled() > before,
        "the validator was no longer the bottleneck"
    );
}

#[test]
#[ignore = "slow"]
fn light_senders_land_everything_when_the_validator_is_the_bottleneck() {
    under_spam(1, |validator| {
        let senders = Sender::group(TPU, [STAKED, HONEST]);
        let all: Vec<_> = senders
            .iter()
            .map(|sender| sender.transfer(validator, TRANSFERS))
            .collect();
        for transfers in all {
            transfers.wait_until_sent();
            transfers.assert_all_confirmed();
        }
    });
}

/// It has half of all stake, and sends many times what an unstaked spammer can get through.
#[test]
#[ignore = "slow"]
fn a_heavy_staker_is_not_starved_by_spam() {
    under_spam(1000, |validator| {
        let staker = Sender::new(TPU, STAKED);
        let (start, flood) = (Instant::now(), staker.flood(400));
        let transfers = staker.transfer(validator, TRANSFERS);
        transfers.wait_until_sent();
        let rate = flood.written() as f64 / start.elapsed().as_secs_f64();
        println!("the staker sent {rate:.0} a second");
        transfers.assert_all_confirmed();
        assert!(rate > 150.0);
    });
}
