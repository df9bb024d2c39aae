//! Sharing capacity among sources.

use std::net::{IpAddr, Ipv6Addr};

use sigverify_pipeline::{Arrival, Clock, Config, Count, Identity, Nanos, Outcome, Treatment};

use crate::rig::*;

const RUN: Nanos = 200 * MILLISECOND;

/// Calls `tick` for each 100 µs of the run, in which 25 signatures can be verified.
fn run(rig: &mut Rig, mut tick: impl FnMut(&mut Rig, u64)) {
    let mut ticks = 0;
    while rig.clock.now() < RUN {
        while ticks * 100 * MICROSECOND <= rig.clock.now() {
            tick(rig, ticks);
            ticks += 1;
        }
        if !rig.turn() {
            rig.clock.advance(10 * MICROSECOND);
        }
    }
}

/// Floods from each of several senders alike, and returns how many packets of each arrived.
fn shares<const N: usize>(mut rig: Rig, send: impl Fn(&mut Rig, usize, u64)) -> [f64; N] {
    run(&mut rig, |rig, tick| {
        for serial in tick * 25..(tick + 1) * 25 {
            (0..N).for_each(|sender| send(rig, sender, serial * N as u64 + sender as u64));
        }
    });
    let mut counts = [0.0; N];
    for id in delivered(&rig.peer) {
        counts[id as usize % N] += 1.0;
    }
    rig.drain();
    counts
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!(
        (actual / expected - 1.0).abs() < 0.03,
        "{actual} is not near {expected}"
    );
}

fn set_rule(rig: &mut Rig, range: &str, treatment: Treatment) {
    let rules = [(range.parse().unwrap(), treatment)].into_iter().collect();
    rig.set_rules(rules);
}

/// An honest sender at 10,000 a second beside `flood`; returns its worst latency.
fn honest_latency(mut rig: Rig, flood: impl Fn(&mut Rig, u64)) -> Nanos {
    let mut sent = 0;
    run(&mut rig, |rig, tick| {
        flood(rig, tick);
        rig.send(&small(tick), host(1));
        sent += 1;
    });
    assert!(rig.drain()[Outcome::Shed] > 0);
    let peer = rig.peer.borrow();
    assert_eq!(peer.delivered.len(), sent);
    let in_run = peer.delivered.iter().filter(|(time, _)| *time < RUN);
    let latencies = in_run.map(|(time, bytes)| time - id_of(bytes) * 100 * MICROSECOND);
    latencies.max().unwrap()
}

#[test]
fn a_flood_neither_loses_nor_much_delays_honest_packets() {
    for (signatures, size) in [(1, 215), (12, 4096)] {
        let each_tick = 75 / signatures as u64;
        let worst = honest_latency(Rig::new(config()), |rig, tick| {
            for id in tick * each_tick..(tick + 1) * each_tick {
                rig.send(&forge(transaction(id, signatures, size), 0), host(2));
            }
        });
        assert!(
            worst < MILLISECOND,
            "{worst} ns beside {signatures} signatures"
        );
    }
}

#[test]
fn a_weighted_range_survives_a_flood_from_ever_new_addresses() {
    let mut rig = Rig::new(config());
    set_rule(&mut rig, "10.0.0.1/32", Treatment::Weight(10_000));
    let worst = honest_latency(rig, |rig, tick| {
        for id in tick * 75..(tick + 1) * 75 {
            rig.send(&forge(small(id), 0), host(2 + id as u32));
        }
    });
    assert!(worst < 2 * MILLISECOND, "{worst} ns");
}

#[test]
fn sources_are_charged_for_signatures_and_bytes() {
    let shapes = [(1, 215), (1, 4096), (12, 4096)];
    let [plain, long, heavy] = shares(Rig::new(config()), |rig, sender, id| {
        let (signatures, size) = shapes[sender];
        rig.send(&transaction(id, signatures, size), host(sender as u32));
    });
    assert_near(plain / long, 8192.0 / 4311.0);
    assert_near(long / heavy, 12.0);
}

#[test]
fn shares_follow_the_weights_of_ranges() {
    let mut rig = Rig::new(config());
    set_rule(&mut rig, "10.0.0.1/32", Treatment::Weight(3));
    let [plain, by_range] = shares(rig, |rig, sender, id| {
        rig.send(&small(id), host(sender as u32));
    });
    assert_near(by_range / plain, 3.0);
}

#[test]
fn the_staked_share_four_fifths_by_weight_and_the_rest_keep_theirs() {
    // Whether the unstaked flood comes from one address or from many.
    for addresses in [1, 50] {
        let [unstaked, lesser, greater] = shares(Rig::new(config()), |rig, sender, id| {
            let identity = (sender > 0).then_some(Identity {
                key: [sender as u8; 32],
                weight: [0, 1000, 3000][sender],
            });
            // An identity gains nothing by changing its address.
            let address = host(if sender > 0 { id } else { id % addresses } as u32);
            rig.accept(&Arrival {
                identity,
                ..arrival(&small(id), address)
            });
        });
        assert_near(lesser / unstaked, 1.0);
        assert_near(greater / unstaked, 3.0);
    }
}

#[test]
fn an_ipv6_network_is_one_source_and_mapped_addresses_are_not() {
    let [network, first, second] = shares(Rig::new(config()), |rig, sender, id| {
        let address = match sender {
            0 => Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(id)),
            _ => Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0x0a00, sender as u16),
        };
        rig.send(&small(id), IpAddr::V6(address));
    });
    assert_near(network, first);
    assert_near(network, second);
}

#[test]
fn a_flooded_intake_does_not_crowd_out_another() {
    let rig = Rig::new(Config {
        intakes: 2,
        ..config()
    });
    let [first, second] = shares(rig, |rig, sender, id| {
        rig.intakes[sender].accept(&arrival(&small(id), host(1)), rig.clock.now());
    });
    assert_near(first, second);
}

#[test]
fn with_spare_capacity_one_source_is_not_limited() {
    let mut rig = Rig::new(config());
    run(&mut rig, |rig, tick| {
        (tick * 24..(tick + 1) * 24).for_each(|id| rig.send(&small(id), host(1)));
    });
    let totals = rig.drain();
    assert_eq!(totals[Outcome::Forwarded], totals[Count::Received]);
}

#[test]
fn one_source_keeps_every_worker_busy() {
    let mut rig = Rig::new(Config {
        intakes: 2,
        workers: 8,
        ..config()
    });
    (0..3_000).for_each(|id| rig.send(&small(id), host(1)));
    for worker in 0..8 {
        rig.intakes[0].dispatch(&rig.clock);
        assert!(rig.work(worker));
    }
}

#[test]
fn a_lone_packet_leaves_at_once_and_batches_grow_with_load() {
    let mut rig = Rig::new(config());
    rig.send(&small(0), host(1));
    rig.turn();
    assert_eq!(rig.peer.borrow().delivered[0].0, SIGNATURE_TIME);

    (1..3_000).for_each(|id| rig.send(&small(id), host(1)));
    let totals = rig.drain();
    assert!((50..90).contains(&(totals[Count::Signatures] / totals[Count::Batches])));
}

#[test]
fn a_refused_range_costs_no_verification() {
    let mut rig = Rig::new(config());
    set_rule(&mut rig, "10.0.0.0/24", Treatment::Refuse);
    rig.send(&small(1), host(255));
    rig.send(&small(1), host(256));
    let totals = rig.drain();
    assert_eq!(
        (totals[Outcome::Refused], totals[Count::Signatures]),
        (1, 1)
    );
    assert_eq!(delivered(&rig.peer), [1]);
}
