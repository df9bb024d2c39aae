//! A thread's role as the owner of some destinations.

use std::time::{Duration, Instant};

use sigverify_base::Clock;
use sigverify_pipeline::{Ledger, Outlet};
use sigverify_quic::Sleep;

use crate::transport::Egress;

pub(super) struct Owner {
    pub ledger: Ledger,
    /// A destination stays until it has no route and has sent what it could.
    pub destinations: Vec<(Box<Outlet>, Egress)>,
}

impl Owner {
    pub(crate) fn step(&mut self, clock: Instant) {
        self.destinations.retain_mut(|(outlet, egress)| {
            if egress.receive() {
                outlet.retry();
            }
            outlet.step(egress, &self.ledger, &clock);
            !egress.transmit(outlet.is_finished())
        });
    }

    /// How long, up to `limit`, the thread may sleep if no parcel and no datagram comes.
    pub(crate) fn max_sleep(&self, limit: Duration, clock: Instant) -> Duration {
        let outlets = self.destinations.iter().map(|(outlet, _)| outlet);
        let waiting = outlets.filter(|outlet| !outlet.is_empty());
        waiting.fold(limit, |limit, outlet| outlet.max_sleep(limit, clock.now()))
    }

    pub(crate) fn prepare(&mut self, sleep: &mut Sleep) {
        for (_, egress) in &mut self.destinations {
            if let Egress::Quic(pool) = egress {
                pool.prepare(sleep);
            }
        }
    }
}
