//! Memory is fixed at the start.

use std::sync::Arc;

use sigverify_pipeline::{Count, Destination, Listeners, Outcome, Outlet, SendStatus};

use crate::rig::*;

struct Always(SendStatus);

impl Destination for Always {
    fn send(&mut self, _: &[&[u8]], statuses: &mut [SendStatus]) {
        statuses.fill(self.0);
    }
}

#[test]
fn a_flood_from_ever_new_sources_allocates_nothing() {
    let mut rig = Rig::new(config());
    let outlets = [SendStatus::Sent, SendStatus::Blocked].map(|status| Outlet {
        destination: Box::new(Always(status)),
        listeners: Listeners::ALL,
        counters: Arc::default(),
    });
    rig.workers[0].set_outlets(outlets.into());
    let mut packets = [small(0), transaction(0, 12, 4096)];
    let allocations = allocation_counter::measure(|| {
        for id in 0..100_000_u32 {
            let packet = &mut packets[usize::from(id > 50_000 && id % 7 == 0)];
            packet[8..12].copy_from_slice(&id.to_le_bytes());
            rig.send(packet, host(id));
            if id % 200 == 0 {
                rig.turn();
            }
        }
        let totals = rig.drain();
        assert!(totals[Count::ShedFull] > 0 && totals[Outcome::Forwarded] > 0);
    });
    assert_eq!(allocations.count_total, 0);
}
