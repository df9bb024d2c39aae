//! Memory is fixed at the start.

use std::num::NonZeroU32;
use std::sync::Arc;

use sigverify_pipeline::{
    Arrival, Clock, Config, Count, CreditRequest, Destination, DestinationState, Listeners,
    Outcome, Route, SendStatus, SourceRules,
};

use crate::rig::*;

struct Always(SendStatus);

impl Destination for Always {
    fn send(&mut self, _: &[&[u8]], statuses: &mut [SendStatus]) {
        statuses.fill(self.0);
    }
}

pub fn route(status: SendStatus, state: &Arc<DestinationState>) -> Route {
    let destination = Box::new(Always(status));
    Route::new(destination, Listeners::ALL, Arc::default(), state.clone())
}

#[test]
fn a_flood_from_ever_new_sources_allocates_nothing() {
    let mut rig = Rig::new(config());
    let statuses = [SendStatus::Sent, SendStatus::Blocked];
    rig.workers[0].set_routes(statuses.map(|status| route(status, &Arc::default())).into());
    rig.record_activity(64 << 10);
    let rules = SourceRules::default()
        .with_flow_control(1, NonZeroU32::new(200))
        .with_range_rates([("10.0.0.0/16".parse().unwrap(), NonZeroU32::new(10))]);
    rig.intakes[0].set_rules(Arc::new(rules));
    let mut packets = [small(0), transaction(0, 12, 4096)];
    let allocations = allocation_counter::measure(|| {
        for id in 0..100_000_u32 {
            let packet = &mut packets[usize::from(id > 50_000 && id % 7 == 0)];
            packet[8..12].copy_from_slice(&id.to_le_bytes());
            let listener = id as usize % 2;
            rig.accept(&Arrival {
                listener,
                ..arrival(packet, host(id))
            });
            if listener == 1 {
                let request = CreditRequest::new(host(id), None, listener, 100);
                rig.intakes[0].stream_credit(&request, rig.clock.now());
            }
            if id % 200 == 0 {
                rig.turn();
            }
        }
        let totals = rig.drain();
        assert!(totals[Count::ShedFull] > 0 && totals[Outcome::Forwarded] > 0);
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn the_memory_bound_holds_through_reloads_while_the_destinations_are_stuck() {
    for (intakes, workers, destinations) in [(1, 1, 1), (2, 3, 3)] {
        let config = Config {
            intakes,
            workers,
            queue_memory: 5 << 20,
            destination_wait: std::time::Duration::from_secs(60),
            ..config()
        };
        let allocations = allocation_counter::measure(|| {
            let mut rig = Rig::new(config);
            let mut ids = 0..;
            for _ in 0..100 {
                let states = Vec::from_iter((0..destinations).map(|_| Arc::default()));
                for worker in &mut rig.workers {
                    let routes = states.iter().map(|state| route(SendStatus::Blocked, state));
                    worker.set_routes(routes.collect());
                    rig.intakes[0].accept(
                        &arrival(&small(ids.next().unwrap()), host(1)),
                        rig.clock.now(),
                    );
                    rig.intakes[0].dispatch(&rig.clock);
                    worker.step(&rig.clock);
                }
            }
            rig.clock.advance(60_000 * MILLISECOND);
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
