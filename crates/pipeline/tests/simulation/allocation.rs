//! Memory is fixed at the start.

use std::num::NonZeroU32;

use sigverify_pipeline::{Config, Listeners, Outcome, SourceRules};

use crate::rig::*;

#[test]
fn a_flood_from_ever_new_sources_allocates_nothing() {
    let mut rig = Rig::new(Config {
        stream_intakes: 1,
        signature_memory: 1 << 20,
        ..config()
    });
    let peers = [SendStatus::Sent, SendStatus::Blocked].map(peer);
    peers[0].borrow_mut().records = false;
    rig.route(&peers.each_ref().map(|peer| (peer, Listeners::ALL)));
    rig.turn();
    let accounts: Vec<_> = (0..1000).map(|_| Account::default()).collect();
    rig.set_unstaked_rate(200);
    let rules = SourceRules::default()
        .with_range_rates([("10.0.0.0/16".parse().unwrap(), NonZeroU32::new(10))]);
    rig.set_rules(rules);
    rig.turn();
    let mut packets = [small(0), transaction(0, 12, 4096)];
    let allocations = allocation_counter::measure(|| {
        for id in 0..100_000_u32 {
            let packet = &mut packets[usize::from(id > 50_000 && id % 7 == 0)];
            packet[8..12].copy_from_slice(&id.to_le_bytes());
            let sender = connection(host(id), &accounts[id as usize / 2 % accounts.len()]);
            if id % 2 == 0 {
                rig.send(packet, host(id));
            } else if rig.credit(0, &sender, 0, 100) > 0 && rig.intakes[0].has_room(&sender, 0) {
                rig.send_stream(packet, host(id), sender.account);
            }
            if id % 200 == 0 {
                rig.turn();
            }
        }
    });
    let totals = rig.drain();
    assert!(totals[ShedReason::QueueFull] > 0 && totals[Outcome::Forwarded] > 0);
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn the_memory_bound_holds_through_reloads_while_the_destinations_are_stuck() {
    for (intakes, workers, destinations) in [(1, 1, 1), (2, 3, 3)] {
        let config = Config {
            intakes,
            workers,
            queue_memory: 5 << 20,
            signature_memory: 1 << 20,
            destination_wait: std::time::Duration::from_secs(60),
            ..config()
        };
        let allocations = allocation_counter::measure(|| {
            let mut rig = Rig::new(config);
            // Its handle would keep the first destination's parcels.
            rig.peer.borrow_mut().destinations.clear();
            let mut ids = 0..;
            for _ in 0..100 {
                let peers: Vec<_> = (0..destinations)
                    .map(|_| peer(SendStatus::Blocked))
                    .collect();
                let routes: Vec<_> = peers.iter().map(|peer| (peer, Listeners::ALL)).collect();
                rig.route(&routes);
                for worker in 0..workers {
                    rig.send(&small(ids.next().unwrap()), host(1));
                    rig.intakes[0].dispatch(&rig.clock);
                    rig.work(worker);
                }
            }
            rig.clock.advance(60_001 * MILLISECOND);
            assert!(rig.drain()[Outcome::SendFailed] >= 100);
        });
        let (used, bound) = (
            allocations.bytes_max as usize,
            config.memory_bound(destinations),
        );
        assert!(
            used <= bound && bound < used * 5 / 4,
            "{used} bytes against {bound}"
        );
    }
}
