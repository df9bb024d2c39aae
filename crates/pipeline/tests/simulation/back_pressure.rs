//! Flow-controlled senders are slowed, and not acknowledged and then dropped.

use std::iter::repeat_n;
use std::num::NonZeroU32;
use std::sync::Arc;

use sigverify_pipeline::{Clock, CreditRequest, Identity, Nanos, Outcome, SourceRules};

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
fn a_sender_with_many_connections_has_one_window_at_a_slow_destination() {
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
fn a_new_sender_whose_connections_start_together_has_one_window_too() {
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
fn only_the_first_crowd_loses_credit_to_a_bottleneck_that_was_not_known() {
    for bottleneck in [Bottleneck::Destination(1000), Bottleneck::Workers] {
        let mut scenario = Scenario::new(bottleneck, []);
        scenario.duration = 6 * SECOND;
        let first = crowd_losses(&mut scenario, 50, 20, 0);
        assert!(!first.is_empty() && first.iter().all(|&lost| lost <= 129));
        let second = crowd_losses(&mut scenario, 50, 20, 4 * SECOND);
        assert_eq!(second, [0_u64; 0], "{bottleneck:?}");
    }
}

/// A rig whose destination has a rate limit, but one that these tests do not reach.
fn capped_rig() -> Rig {
    let mut rig = Rig::new(config());
    rig.peer.borrow().state.set_rate(NonZeroU32::new(1_000_000));
    rig.turn();
    rig
}

fn credit(rig: &mut Rig, number: u32, identity: Option<Identity>) -> u32 {
    let request = CreditRequest::new(host(number), identity, 0, 128);
    rig.intakes[0].stream_credit(&request, rig.clock.now())
}

#[test]
fn a_crowd_takes_no_initial_window_from_the_staked_from_later_senders_or_without_a_cap() {
    let mut rig = capped_rig();
    let crowd = Vec::from_iter((0..100).map(|number| credit(&mut rig, number, None)));
    assert_eq!([crowd[0], crowd[99]], [128, 1]);
    let staked = Identity {
        key: [1; 32],
        weight: 1,
    };
    assert_eq!(credit(&mut rig, 100, Some(staked)), 128);
    rig.clock.advance(SECOND);
    assert_eq!(credit(&mut rig, 101, None), 128);

    rig.peer.borrow().state.set_rate(None);
    rig.turn();
    assert!((200..300).all(|number| credit(&mut rig, number, None) == 128));
}

#[test]
fn junk_and_repeats_use_up_nobodys_initial_window() {
    for bytes in [b"junk".to_vec(), small(1)] {
        let mut rig = capped_rig();
        let rules = SourceRules::default().with_flow_control(0, None);
        rig.intakes[0].set_rules(Arc::new(rules));
        for _ in 0..10 {
            assert_eq!(credit(&mut rig, 1, None), 128);
            for _ in 0..128 {
                rig.intakes[0].accept(&arrival(&bytes, host(1)), rig.clock.now());
            }
            rig.drain();
        }
        assert_eq!(credit(&mut rig, 2, None), 128);
    }
}

#[test]
fn one_sender_runs_at_full_speed_from_near_or_far() {
    for rtt in [1, 100, 300] {
        let sender = Sender {
            rtt: Some(rtt * MILLISECOND),
            ..quic(10_000)
        };
        let (tallies, _) = Scenario::new(Bottleneck::Workers, [sender]).run();
        // It may have 512 streams open.
        let possible = 2 * u64::from(WORKER_RATE).min(512_000 / rtt);
        assert!(
            tallies[0].steady > possible * 85 / 100,
            "{rtt} ms: {tallies:?}"
        );
    }
}

#[test]
fn a_sender_beside_floods_without_flow_control_loses_little() {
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
    // It had credit for 129 before anything was known.
    assert!(
        tally.steady > 380 && tally.sent - tally.delivered < 129 + tally.sent / 10,
        "{tally:?}"
    );
}

#[test]
fn nobody_gets_credit_while_the_only_destination_is_down() {
    let mut rig = Rig::new(config());
    for is_down in [false, true, false] {
        rig.peer.borrow_mut().is_down = is_down;
        rig.turn();
        let request = CreditRequest::new(host(1), None, 0, 100);
        let credit = rig.intakes[0].stream_credit(&request, rig.clock.now());
        assert_eq!(credit, if is_down { 0 } else { 100 });
        assert_eq!(rig.intakes[0].is_available(0), !is_down);
    }
}

#[test]
fn a_destination_that_takes_nothing_stops_its_senders() {
    let (tallies, _) = Scenario::new(Bottleneck::Destination(1), [quic(10_000)]).run();
    assert!(tallies[0].sent < 150, "{tallies:?}");
}
