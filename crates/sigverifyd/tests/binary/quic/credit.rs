//! What a QUIC sender may send at once, and that none of it is lost.

use std::io::Write;

use sigverify_traffic::{Profile, Sizes};
use tempfile::NamedTempFile;

use super::peers::{Sender, Validator, identity, listening};
use sigverify_harness::{Daemon, Launch, generate, valid, wait_for};

/// Starts a daemon and its senders, which each have 0.5% of the stake. That also makes each a
/// source of its own, although they share an address.
fn start(launch: Launch, senders: u8) -> (Daemon, Vec<Sender>) {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "staked_map_id:").unwrap();
    let rest = (255, 200 - u64::from(senders));
    for (key, parts) in (1..=senders).map(|key| (key, 1)).chain([rest]) {
        writeln!(file, "  {}: {parts}000000000000", identity(key)).unwrap();
    }
    let daemon = listening(launch)
        .args(&format!("--stake-overrides {}", file.path().display()))
        .set("quic.connections_per_minute = 100")
        .start();
    wait_for("the destination", || {
        (daemon.get("/forwardingz").status == 200).then_some(())
    });
    let sender = |key| Sender::new(daemon.listener(0), key);
    let senders = (1..=senders).map(sender).collect();
    (daemon, senders)
}

/// 32 senders send 8,000 large transactions as fast as they may, which is several times what
/// `destinations.memory` holds.
fn assert_a_crowd_loses_nothing(launch: Launch, validator: &Validator) {
    let profile = Profile {
        sizes: Sizes::Uniform(1232..=1400),
        ..Profile::default()
    };
    let packets = generate(profile, 8000);
    let (daemon, senders) = start(launch.args(&validator.flag()), 32);
    let mut crowd: Vec<_> = senders.iter().zip(packets.chunks(250)).collect();
    wait_for("streams", || {
        for (sender, rest) in &mut crowd {
            *rest = &rest[sender.try_send(rest)..];
        }
        crowd.iter().all(|(_, rest)| rest.is_empty()).then_some(())
    });
    daemon.assert_outcomes(&packets);
    validator.expect(&packets);
}

#[test]
fn a_crowd_loses_nothing_at_a_slow_validator() {
    assert_a_crowd_loses_nothing(Launch::to(&[]), &Validator::slow(2000));
}

#[test]
fn a_crowd_loses_nothing_through_many_threads_at_a_cap() {
    let launch = Launch::to(&[])
        .args("--workers 8 --ingest-threads 4 --forward-rate 2000")
        .set("destinations.memory = '256 KiB'")
        .set("destinations.max_wait = '20ms'");
    assert_a_crowd_loses_nothing(launch, &Validator::new());
}

/// Their first windows are forty times the memory for them, so most of their datagrams are dropped.
#[test]
fn a_crowd_loses_nothing_when_memory_is_short() {
    let launch = Launch::to(&[])
        .args("--forward-rate 2000")
        .set("queue.memory = '512 KiB'")
        .set("destinations.memory = '256 KiB'");
    assert_a_crowd_loses_nothing(launch, &Validator::new());
}

#[test]
fn idle_staked_senders_have_their_whole_windows_with_or_without_a_cap() {
    for (flags, senders, burst) in [("", 1, 500), ("--forward-rate 50k", 20, 100)] {
        let (validator, packets) = (Validator::new(), valid(u64::from(senders) * burst));
        let launch = Launch::to(&[]).args(flags).args(&validator.flag());
        let (daemon, senders) = start(launch, senders);
        senders.iter().for_each(Sender::await_credit);
        for (sender, packets) in senders.iter().zip(packets.chunks(burst as usize)) {
            assert_eq!(sender.try_send(packets), packets.len());
        }
        validator.expect(&packets);
        daemon.assert_outcomes(&packets);
    }
}
