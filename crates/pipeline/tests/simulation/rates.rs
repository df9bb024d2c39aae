//! Rates for listeners, address ranges and identities.

use std::num::NonZeroU32;

use sigverify_pipeline::{
    Clock, Config, Connection, Identity, Outcome, RefusalReason, SourceRules,
};

use crate::rig::*;
use crate::scenario::*;

fn rig_with(rules: SourceRules) -> Rig {
    let mut rig = Rig::new(Config {
        intakes: 2,
        ..config()
    });
    rig.set_rules(rules);
    rig
}

/// The credit that eight connections on two intakes get in ten seconds, having
/// saved up all they could.
fn credit_in_ten_seconds(rig: &mut Rig, sender: &Connection) -> u32 {
    let mut held = [0; 8];
    for tick in 0..2000 {
        for (connection, held) in held.iter_mut().enumerate() {
            let unused = if tick < 1000 { *held } else { 0 };
            *held += rig.credit(connection % 2, sender, unused, 100);
        }
        rig.clock.advance(10 * MILLISECOND);
    }
    held.iter().sum()
}

#[test]
fn the_most_specific_rate_holds_across_connections_and_intakes() {
    let rate = NonZeroU32::new;
    let ranges = [("10.0.1.0/24", rate(1000)), ("10.0.1.1/32", None)];
    let rules = SourceRules::default()
        .with_range_rates(ranges.map(|(range, rate)| (range.parse().unwrap(), rate)))
        .with_identity_rates([([7; 32], rate(30))]);
    let mut rig = rig_with(rules);
    rig.set_unstaked_rate(200);
    let staked = |key| Some(Identity { key, weight: 1 });
    for (address, identity, key, listener, expected) in [
        (1, None, None, 0, Some(200)),
        (1, None, None, 1, None),
        (1, staked([1; 32]), Some([1; 32]), 0, None),
        (256, None, None, 0, Some(1000)),
        (257, None, None, 0, None),
        (257, None, Some([7; 32]), 0, Some(30)),
        (1, staked([7; 32]), Some([7; 32]), 1, Some(30)),
    ] {
        let request = Connection {
            address: host(address),
            identity,
            key,
            listener,
            account: &Account::default(),
        };
        let credit = credit_in_ten_seconds(&mut rig, &request);
        let allowed = expected.map_or(100_000..u32::MAX, |rate| 10 * rate..14 * rate);
        assert!(allowed.contains(&credit), "{credit} for {request:?}");
    }
}

#[test]
fn an_unstaked_spammer_is_held_to_the_rate_and_loses_nothing() {
    let mut scenario = Scenario::new(Bottleneck::Workers, [quic(10_000), quic(50)]);
    scenario.unstaked_rate = NonZeroU32::new(200);
    let (tallies, totals) = scenario.run();
    assert!((800..=866).contains(&tallies[0].delivered), "{tallies:?}");
    assert_eq!(tallies[1].delivered, tallies[1].offered);
    assert_eq!(totals[Outcome::Forwarded], totals.ended());
}

#[test]
fn without_flow_control_the_excess_is_refused_even_amid_ever_new_sources() {
    let everyone = [("0.0.0.0/0".parse().unwrap(), NonZeroU32::new(30))];
    let mut rig = rig_with(SourceRules::default().with_range_rates(everyone));
    let (repeated, mut own) = (small(u64::MAX), 0..);
    for round in 0..100 {
        // There are more of these than the table of limiters has places.
        (0..500).for_each(|index| rig.send(&repeated, host(2 + 500 * round + index)));
        for intake in &mut rig.intakes {
            intake.accept(
                &arrival(&small(own.next().unwrap()), host(1)),
                rig.clock.now(),
            );
        }
        rig.turn();
        rig.clock.advance(10 * MILLISECOND);
    }
    let totals = rig.drain();
    let passed = totals[Outcome::Forwarded] - 1;
    assert!((39..=41).contains(&passed), "{passed}");
    assert_eq!(totals[RefusalReason::Rate], 200 - passed);
    assert_eq!(totals[Outcome::Refused], 200 - passed);

    rig.set_rules(Default::default());
    own.take(100).for_each(|id| rig.send(&small(id), host(1)));
    assert_eq!(rig.drain()[Outcome::Refused], 200 - passed);
}
