//! Seeded random interleavings of every step and every fault.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use sigverify_pipeline::{Clock, Config, Count, Listeners, Outcome, Snapshot, Stage, Treatment};

use crate::rig::*;

const STATUSES: [SendStatus; 3] = [SendStatus::Sent, SendStatus::Failed, SendStatus::Blocked];

/// The valid transaction with this id.
fn original(id: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(id);
    let signatures = if id.is_multiple_of(4) {
        random.usize(1..=12)
    } else {
        1
    };
    let most = if id.is_multiple_of(3) { 4096 } else { 600 };
    transaction(id, signatures, random.usize(..=most))
}

fn random_packet(random: &mut Rng, ids: u64) -> Vec<u8> {
    let packet = original(random.u64(..ids));
    match random.u8(..10) {
        0 => packet[..random.usize(..packet.len())].to_vec(),
        1 => forge(packet.clone(), random.usize(..usize::from(packet[1]))),
        _ => packet,
    }
}

fn upset(peer: &SharedPeer, random: &mut Rng) {
    let mut peer = peer.borrow_mut();
    let (mut own, kinds) = (random.fork(), [(); 2].map(|()| STATUSES[random.usize(..3)]));
    peer.script = Box::new(move || kinds[own.usize(..2)]);
}

fn run(seed: u64) -> Snapshot {
    let mut random = Rng::with_seed(seed);
    let config = Config {
        intakes: random.usize(1..=3),
        stream_intakes: 3 * (seed as usize % 2),
        workers: random.usize(1..=4),
        queue_memory: Config::MIN_QUEUE_MEMORY << random.u8(..2),
        queue_wait: Duration::from_millis(random.u64(1..100)),
        destination_wait: Duration::from_millis(random.u64(1..100)),
        repeat_window: Duration::from_secs(3600),
        repeat_memory: 1 << 20,
        ..config()
    };
    let (ids, hosts) = (random.u64(100..1500), 1 << random.u8(..12));
    let mut rig = Rig::new(config);
    let accounts: Vec<_> = (0..config.stream_intakes)
        .map(|_| Account::default())
        .collect();
    let peers = [
        rig.peer.clone(),
        peer(SendStatus::Sent),
        peer(SendStatus::Sent),
    ];
    for _ in 0..300 {
        let intake = &mut rig.intakes[random.usize(..config.intakes)];
        match random.u8(..24) {
            0..4 => {
                for _ in 0..1 << random.u8(..8) {
                    let (packet, from) = (random_packet(&mut random, ids), random.u32(..hosts));
                    let (arrival, now) = (arrival(&packet, host(from)), rig.clock.now());
                    match accounts.get(random.usize(..6)) {
                        Some(account) => intake.accept_stream(&arrival, account, now),
                        None => intake.accept(&arrival, now),
                    }
                }
            }
            4..9 => intake.dispatch(&rig.clock),
            9..15 => drop(rig.workers[random.usize(..config.workers)].step(&rig.clock)),
            15 | 20..23 => rig.forward(),
            16 | 23 => rig.clock.advance(random.u64(..10 * MILLISECOND)),
            17 => upset(&peers[random.usize(..3)], &mut random),
            18 => {
                let treatment = [Treatment::Refuse, Treatment::Weight(random.u32(..))];
                let rule = (
                    host(random.u32(..hosts)).into(),
                    treatment[random.usize(..2)],
                );
                rig.set_rules([rule].into_iter().collect());
            }
            _ => {
                let chosen = peers.iter().filter(|_| random.bool());
                rig.route(&Vec::from_iter(chosen.map(|peer| (peer, Listeners::ALL))));
            }
        }
    }
    // A stream waits for as long as a destination is up.
    peers
        .iter()
        .for_each(|peer| peer.borrow_mut().is_down = true);
    let totals = rig.drain();
    check_books(&totals, &peers);
    assert!(accounts.iter().all(|account| account.get() == (0, 0)));

    // Whatever became of its copies so far, one more try gets every transaction through.
    behave(&peers[0], SendStatus::Sent);
    rig.route(&[(&peers[0], Listeners::ALL)]);
    rig.set_rules(Default::default());
    for id in 0..ids {
        rig.send(&original(id), host(0));
        rig.turn();
    }
    let last = rig.drain();
    check_books(&last, &peers);
    assert_eq!(delivered(&peers[0]).len() as u64, ids);
    totals
}

/// Only originals were delivered, once to a destination, and the counters agree.
fn check_books(totals: &Snapshot, peers: &[SharedPeer]) {
    let mut all = HashMap::new();
    for peer in peers.iter().map(|peer| peer.borrow()) {
        let mut own = HashSet::new();
        for (_, bytes) in &peer.delivered {
            assert!(own.insert(id_of(bytes)));
            assert_eq!(
                bytes,
                all.entry(id_of(bytes))
                    .or_insert_with(|| original(id_of(bytes)))
            );
        }
        let figures = || peer.destinations.iter().map(|to| to.counters().snapshot());
        assert_eq!(figures().map(|all| all.sent).sum::<u64>(), own.len() as u64);
        assert!(figures().all(|all| all.queued == 0));
    }
    let judged = [
        Outcome::Forwarded,
        Outcome::BadSignature,
        Outcome::SendFailed,
    ];
    // A later copy is forwarded too, if it reaches a destination that missed the first.
    let copies = peers.iter().map(|peer| delivered(peer).len() as u64).sum();
    assert!((all.len() as u64..=copies).contains(&totals[Outcome::Forwarded]));
    assert_eq!(
        totals.stage(Stage::Total).count(),
        totals[Outcome::Forwarded]
    );
    assert_eq!(totals.stage(Stage::Ingest).count(), totals[Count::Received]);
    let judged = judged.iter().map(|&outcome| totals[outcome]).sum();
    let with_repeats = judged + totals[Outcome::Duplicate];
    assert!((judged..=with_repeats).contains(&totals.stage(Stage::Verify).count()));
}

#[test]
fn every_packet_has_one_outcome_and_no_valid_one_is_lost_for_good() {
    sweep(40, |seed| _ = run(seed));
}

#[test]
fn the_schedules_reach_every_outcome() {
    let runs: Vec<_> = (0..40).map(run).collect();
    for outcome in Outcome::ALL {
        assert!(
            runs.iter().any(|totals| totals[outcome] > 0),
            "no run had {outcome:?}"
        );
    }
    for reason in [ShedReason::QueueFull, ShedReason::Expired] {
        assert!(
            runs.iter().any(|totals| totals[reason] > 0),
            "no run had {reason:?}"
        );
    }
}
