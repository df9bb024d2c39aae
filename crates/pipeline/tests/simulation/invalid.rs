//! Forwarding the packets that would be dropped as malformed or forged.

use std::num::NonZeroU32;

use sigverify_pipeline::{Arrival, Outcome, RefusalReason, SourceRules};

use crate::rig::*;

fn rig() -> Rig {
    let mut rig = Rig::new(config());
    rig.set_forward_invalid(true);
    rig
}

/// A transaction of a version that does not exist yet.
fn unknown(id: u64) -> Vec<u8> {
    let mut bytes = small(id);
    bytes[0] = 0x82;
    bytes
}

#[test]
fn invalid_packets_go_on_once_and_unchanged_unless_they_are_empty_or_not_whole() {
    let mut rig = rig();
    let packets = [
        small(1),
        forge(small(2), 0),
        unknown(3),
        vec![9],
        vec![9; 4096],
    ];
    for packet in packets
        .iter()
        .chain(&packets)
        .chain(&[vec![], vec![9; 4097]])
    {
        rig.send(packet, host(1));
    }
    rig.accept(&Arrival {
        oversized: true,
        ..arrival(&small(4), host(1))
    });
    let totals = rig.drain();
    let peer = rig.peer.borrow();
    assert!(peer.delivered.iter().map(|(_, bytes)| bytes).eq(&packets));
    let outcomes = [Outcome::Forwarded, Outcome::Duplicate, Outcome::Malformed];
    assert_eq!(outcomes.map(|outcome| totals[outcome]), [5, 5, 3]);
    assert_eq!(totals[Of::WouldDrop(Outcome::Malformed)], 3);
    assert_eq!(totals[Of::WouldDrop(Outcome::BadSignature)], 1);
}

#[test]
fn a_packet_keeps_the_setting_that_it_arrived_under() {
    let mut rig = rig();
    for id in [0, 2] {
        rig.send(&unknown(id), host(1));
        rig.send(&forge(small(id + 1), 0), host(1));
        rig.set_forward_invalid(false);
    }
    rig.drain();
    assert_eq!(delivered(&rig.peer), [0, 1]);
}

#[test]
fn invalid_packets_earn_no_standing() {
    let mut rig = rig();
    for id in 0..10 {
        rig.send(&small(id), host(0));
        rig.send(&forge(small(id), 0), host(1));
        rig.send(&unknown(id), host(2));
    }
    assert_eq!(rig.drain()[Outcome::Forwarded], 30);
    let sources = [0, 1, 2].map(|n| rig.intakes[0].source(host(n), None).unwrap());
    let established = sources.map(|source| source == source.established());
    assert_eq!(established, [true, false, false]);
}

#[test]
fn junk_keeps_to_its_rate_and_its_share() {
    let mut rig = rig();
    let rates = [("10.0.0.1/32".parse().unwrap(), NonZeroU32::new(30))];
    rig.set_rules(SourceRules::default().with_range_rates(rates));
    (0..100).for_each(|id| rig.send(&unknown(id), host(1)));
    assert_eq!(rig.drain()[RefusalReason::Rate], 90);

    rig.peer.borrow_mut().delivered.clear();
    (1000..2000).for_each(|id| rig.send(&unknown(id), host(2)));
    (2000..3000).for_each(|id| rig.send(&forge(small(id), 0), host(3)));
    rig.drain();
    let first = &delivered(&rig.peer)[..1000];
    let junk = first.iter().filter(|&&id| id < 2000).count();
    assert!((450..=550).contains(&junk), "{junk}");
}
