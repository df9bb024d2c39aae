//! Flow-controlled senders are slowed, and not acknowledged and then dropped.

use std::iter::repeat_n;

use sigverify_pipeline::{Clock, CreditRequest, Outcome};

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
fn a_crowd_loses_no_more_than_the_credit_that_it_held_when_the_bottleneck_appeared() {
    let senders = repeat_n(
        Sender {
            size: 1232,
            ..quic(1000)
        },
        100,
    );
    let mut scenario = Scenario::new(Bottleneck::Cap(500), senders);
    let lost = [6, 9].map(|seconds| {
        scenario.duration = seconds * SECOND;
        let (_, totals) = scenario.run();
        totals.ended() - totals[Outcome::Forwarded]
    });
    assert!(lost[0] <= 100 * 129 && lost[1] == lost[0], "{lost:?}");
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
