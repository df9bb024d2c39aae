//! Flow-controlled senders are slowed, and not acknowledged and then dropped.

use std::iter::repeat_n;
use std::time::Duration;

use fastrand::Rng;
use sigverify_pipeline::{Config, Connection, Identity, Listeners, Nanos, Outcome};

use crate::rig::*;
use crate::scenario::*;

#[test]
fn fast_senders_are_slowed_to_the_bottleneck_and_lose_nothing() {
    for (bottleneck, rate, senders) in [
        (Bottleneck::Workers, WORKER_RATE, 8),
        (Bottleneck::Workers, WORKER_RATE, 16),
        (Bottleneck::Destination(1000), 1000, 16),
        (Bottleneck::Destination(200), 200, 4),
        (Bottleneck::Cap(200), 200, 1),
    ] {
        let light = quic(rate / senders / 4);
        let all = repeat_n(quic(10_000), senders as usize).chain([light]);
        let mut scenario = Scenario::new(bottleneck, all);
        scenario.duration = 6 * SECOND;
        let (tallies, totals) = scenario.run();
        let context = format!("{bottleneck:?}: {tallies:?}");
        assert_eq!(totals[Outcome::Forwarded], totals.ended(), "{context}");
        let steady: u64 = tallies.iter().map(|tally| tally.steady).sum();
        assert!(steady > u64::from(3 * rate) * 95 / 100, "{context}");
        let light = tallies.last().unwrap();
        assert!(
            light.delivered == light.offered && light.worst_delay < 50 * MILLISECOND,
            "{context}"
        );
    }
}

#[test]
fn a_sender_with_many_connections_loses_nothing_at_a_slow_destination() {
    let connection = |number| Sender {
        size: 1232,
        rtt: Some(20 * MILLISECOND),
        start: number * SECOND / 4,
        joins_first: true,
        ..quic(10_000)
    };
    let scenario = Scenario::new(Bottleneck::Destination(2000), (0..8).map(connection));
    let (tallies, totals) = scenario.run();
    assert_eq!(totals[Outcome::Forwarded], totals.ended(), "{tallies:?}");
    let steady: u64 = tallies.iter().map(|tally| tally.steady).sum();
    assert!(steady > 3800, "{tallies:?}");
}

#[test]
fn a_new_sender_whose_connections_start_together_loses_nothing() {
    let earlier = Sender {
        size: 1232,
        rtt: Some(20 * MILLISECOND),
        ..quic(10_000)
    };
    let connection = Sender {
        start: SECOND,
        joins_first: true,
        ..earlier
    };
    let senders = repeat_n(connection, 8).chain([earlier]);
    let (tallies, totals) = Scenario::new(Bottleneck::Destination(2000), senders).run();
    assert_eq!(totals[Outcome::Forwarded], totals.ended(), "{tallies:?}");
}

/// What each of a crowd lost, of those that lost any. They all start at `start`.
fn crowd_losses(scenario: &mut Scenario, senders: usize, rtt: Nanos, start: Nanos) -> Vec<u64> {
    let sender = Sender {
        size: 1232,
        rtt: Some(rtt * MILLISECOND),
        start,
        ..quic(1000)
    };
    let earlier = scenario.senders.len();
    scenario.senders.extend(repeat_n(sender, senders));
    let crowd = scenario.run().0.split_off(earlier);
    assert!(crowd.iter().all(|tally| tally.delivered > 0));
    let lost = crowd.iter().map(|tally| tally.sent - tally.delivered);
    lost.filter(|&lost| lost > 0).collect()
}

#[test]
fn a_crowd_that_starts_at_once_behind_a_capped_destination_loses_nothing() {
    for (rate, rtt) in [(3000, 1), (500, 150)] {
        let mut scenario = Scenario::new(Bottleneck::Cap(rate), []);
        assert_eq!(crowd_losses(&mut scenario, 100, rtt, 0), [0_u64; 0]);
        let steady: u64 = scenario.run().0.iter().map(|tally| tally.steady).sum();
        assert!(steady > u64::from(2 * rate) * 9 / 10, "{rate}: {steady}");
    }
}

#[test]
fn no_crowd_loses_anything_to_a_bottleneck_that_was_not_known() {
    for bottleneck in [Bottleneck::Destination(1000), Bottleneck::Workers] {
        let mut scenario = Scenario::new(bottleneck, []);
        scenario.duration = 8 * SECOND;
        for start in [0, 4 * SECOND] {
            assert_eq!(crowd_losses(&mut scenario, 50, 20, start), [0_u64; 0]);
        }
    }
}

/// Any threads, memory and bottleneck, with a crowd of any sizes, distances and bursts.
fn random_crowd(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (intakes, rate) = (random.usize(1..=4), random.u32(1000..4000));
    let bottlenecks = [
        Bottleneck::Workers,
        Bottleneck::Destination(rate),
        Bottleneck::Cap(rate),
    ];
    let most_senders = 1 << random.u8(1..8);
    let senders = (0..random.usize(1..=most_senders)).map(|_| Sender {
        burst: [0, 100, 2000][random.usize(..3)],
        intake: random.usize(..intakes),
        size: [215, 600, 1232, 4096][random.usize(..4)],
        stake: random.bool().then(|| 1 << random.u8(..17)),
        // One in sixteen sends over UDP.
        rtt: (random.u8(..16) > 0).then(|| random.u64(0..=200) * MILLISECOND),
        start: [0, random.u64(..SECOND)][random.usize(..2)],
        ..quic(1 << random.u8(..13))
    });
    let mut scenario = Scenario::new(bottlenecks[seed as usize % 3], senders);
    scenario.config = Config {
        intakes,
        workers: random.usize(1..=8),
        queue_memory: Config::MIN_QUEUE_MEMORY << random.u8(..6),
        ..config()
    };
    (scenario.duration, scenario.seed) = (2 * SECOND, seed);
    let (tallies, _) = scenario.run();
    for (tally, sender) in tallies.iter().zip(&scenario.senders) {
        let is_whole = sender.rtt.is_none() || tally.delivered == tally.sent;
        assert!(is_whole, "{tally:?} of {sender:?} in {:?}", scenario.config);
    }
    assert!(tallies.iter().any(|tally| tally.delivered > 0));
}

#[test]
fn nothing_acknowledged_is_lost_in_random_crowds() {
    sweep(15, random_crowd);
}

#[test]
fn a_crowd_that_outgrows_the_memory_is_soon_slowed_by_credit_alone_and_shuts_out_nobody() {
    let greedy = Sender {
        size: 1232,
        rtt: Some(20 * MILLISECOND),
        ..quic(1000)
    };
    let light = Sender {
        start: 2 * SECOND,
        ..quic(5)
    };
    let staked = Sender {
        stake: Some(50_000),
        ..greedy
    };
    let senders = repeat_n(greedy, 100).chain([light, staked]);
    let mut scenario = Scenario::new(Bottleneck::Cap(4000), senders);
    let mut drops = [8, 12].map(|seconds| {
        scenario.duration = seconds * SECOND;
        let (tallies, _) = scenario.run();
        let [.., light, staked] = tallies[..] else {
            unreachable!()
        };
        for tally in [light, staked] {
            assert!(tally.worst_delay < 100 * MILLISECOND, "{tally:?}");
            assert_eq!(tally.delivered, tally.offered);
        }
        let steady: u64 = tallies.iter().map(|tally| tally.steady).sum();
        assert!(steady > 1950 * seconds, "{steady}");
        tallies.iter().map(|tally| tally.held_back).sum::<u64>()
    });
    drops[1] -= drops[0];
    assert!(drops[0] > 0 && drops[1] == 0, "{drops:?}");
}

#[test]
fn an_idle_connection_has_the_window_that_agave_would_give_it() {
    let (rig, account) = (Rig::new(config()), Account::default());
    for (stake, milliseconds, expected) in [
        (None, 0, 128),
        (None, 200, 512),
        (Some(990), 50, 227),
        (Some(5000), 0, 512),
        (Some(5000), 100, 1024),
        (Some(1_000_000), 1000, 3584),
    ] {
        let key = [1; 32];
        let sender = Connection {
            identity: stake.map(|weight| Identity { key, weight }),
            ..connection(host(1), &account)
        };
        let window = rig.intakes[0].window(&sender, Duration::from_millis(milliseconds));
        assert_eq!(
            rig.intakes[0].stream_credit(&sender, window, 0, 0),
            expected
        );
    }
}

#[test]
fn bursts_within_their_windows_take_no_round_trip_with_or_without_a_cap() {
    for bottleneck in [Bottleneck::Workers, Bottleneck::Cap(50_000)] {
        for (senders, burst) in [(1, 500), (20, 100)] {
            let sender = Sender {
                burst,
                stake: Some(5000),
                rtt: Some(100 * MILLISECOND),
                start: 2 * SECOND,
                ..quic(0)
            };
            let mut scenario = Scenario::new(bottleneck, repeat_n(sender, senders));
            scenario.config.workers = 8;
            for tally in scenario.run().0 {
                let wait: Nanos = tally.last_delivery - sender.start;
                assert!(tally.delivered == u64::from(burst) && wait < 100 * MILLISECOND);
            }
        }
    }
}

#[test]
fn a_slot_comes_back_however_its_transaction_leaves() {
    let (mut rig, account) = (Rig::new(config()), Account::default());
    let kinds = [small(1), small(1), forge(small(2), 0), b"junk".to_vec()];
    for status in [SendStatus::Failed, SendStatus::Sent] {
        behave(&rig.peer, status);
        for bytes in &kinds {
            rig.send_stream(bytes, host(1), &account);
        }
        assert_eq!(rig.credit(0, &connection(host(1), &account), 0, 128), 125);
        rig.drain();
        assert_eq!(account.get(), (0, 0));
    }
}

fn streaming() -> Rig {
    Rig::new(Config {
        stream_intakes: 1,
        ..config()
    })
}

#[test]
fn a_stream_has_no_deadline_until_its_destination_has_been_down_for_max_wait() {
    let (mut rig, account) = (streaming(), Account::default());
    behave(&rig.peer, SendStatus::Blocked);
    (0..100).for_each(|id| rig.send_stream(&small(id), host(1), &account));
    for (is_down, milliseconds, lost) in [
        (false, 60_000, 0),
        (true, 400, 0),
        (false, 60_000, 0),
        (true, 600, 100),
    ] {
        rig.peer.borrow_mut().is_down = is_down;
        for _ in 0..100 {
            rig.clock.advance(milliseconds * MILLISECOND / 100);
            rig.turn();
        }
        assert_eq!(rig.totals().ended(), lost);
    }
}

#[test]
fn the_first_destination_to_send_gives_the_slot_back_and_a_stuck_one_overflows() {
    let (mut rig, account) = (streaming(), Account::default());
    let peers = [SendStatus::Blocked, SendStatus::Sent].map(peer);
    rig.route(&peers.each_ref().map(|peer| (peer, Listeners::ALL)));
    for id in 0..10_000 {
        rig.send_stream(&small(id), host(1), &account);
        rig.turn();
        assert_eq!(account.get(), (0, 0));
    }
    let stuck = peers[0].borrow().destinations[0].counters().snapshot();
    assert!(stuck.overflowed > 0);
    assert_eq!(rig.drain()[Outcome::Forwarded], 10_000);
}

#[test]
fn one_sender_runs_at_full_speed_from_near_or_far() {
    for rtt in [1, 100, 300] {
        let sender = Sender {
            rtt: Some(rtt * MILLISECOND),
            stake: Some(5000),
            ..quic(10_000)
        };
        let (tallies, _) = Scenario::new(Bottleneck::Workers, [sender]).run();
        let possible = 2 * u64::from(WORKER_RATE);
        assert!(
            tallies[0].steady > possible * 85 / 100,
            "{rtt} ms: {tallies:?}"
        );
    }
}

#[test]
fn a_sender_beside_floods_without_flow_control_loses_nothing() {
    let senders = repeat_n(
        Sender {
            size: 4096,
            ..udp(300)
        },
        10,
    );
    let sender = Sender {
        size: 4096,
        ..quic(2000)
    };
    let mut scenario = Scenario::new(Bottleneck::Cap(1100), senders.chain([sender]));
    scenario.duration = 8 * SECOND;
    let tally = scenario.run().0[10];
    assert!(
        tally.steady > 380 && tally.sent == tally.delivered,
        "{tally:?}"
    );
}

#[test]
fn nobody_gets_credit_while_the_only_destination_is_down() {
    let mut rig = Rig::new(config());
    for is_down in [false, true, false] {
        rig.peer.borrow_mut().is_down = is_down;
        rig.turn();
        let credit = rig.credit(0, &connection(host(1), &Account::default()), 0, 100);
        assert_eq!(credit, if is_down { 0 } else { 100 });
        assert_eq!(rig.intakes[0].is_available(0), !is_down);
    }
}

#[test]
fn a_destination_that_takes_next_to_nothing_stops_its_senders() {
    let (tallies, _) = Scenario::new(Bottleneck::Destination(2), [quic(10_000)]).run();
    assert!(tallies[0].sent < 150, "{tallies:?}");
}
