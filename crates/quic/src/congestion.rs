//! Cubic, with its window kept within bounds.

use std::any::Any;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::congestion::{Controller, ControllerFactory, Cubic, CubicConfig};
use quinn_proto::{Connection, RttEstimator};

/// Makes controllers whose window, in bytes, stays in this range and starts at `initial`.
pub(crate) struct WindowBounds {
    pub initial: u64,
    pub range: RangeInclusive<u64>,
}

#[derive(Clone)]
struct BoundedCubic {
    cubic: Cubic,
    range: RangeInclusive<u64>,
    largest_acked: u64,
}

/// The largest packet number that the peer has acknowledged. quinn shows that only to the
/// congestion controller, which must have come from [`WindowBounds`].
pub(crate) fn largest_acked(quic: &Connection) -> u64 {
    let controller = quic.congestion_state().clone_box().into_any();
    let controller = controller.downcast_ref::<BoundedCubic>();
    controller.map_or(0, |controller| controller.largest_acked)
}

impl ControllerFactory for WindowBounds {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut config = CubicConfig::default();
        config.initial_window(self.initial);
        Box::new(BoundedCubic {
            cubic: Cubic::new(Arc::new(config), now, mtu),
            range: self.range.clone(),
            largest_acked: 0,
        })
    }
}

impl Controller for BoundedCubic {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_end_acks(&mut self, _: Instant, _: u64, _: bool, largest_acked: Option<u64>) {
        self.largest_acked = self.largest_acked.max(largest_acked.unwrap_or(0));
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        let (least, most) = (*self.range.start(), *self.range.end());
        self.cubic.window().clamp(least, most)
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
