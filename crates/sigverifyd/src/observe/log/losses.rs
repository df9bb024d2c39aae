//! Warnings of lost packets and stalled threads.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sigverify_pipeline::Outcome;
use sigverify_runtime::{Endpoint, Monitor, OpenDestination};
use tokio::time::sleep;
use tracing::{error, info, warn};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The least time between two warnings of one kind.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Decides when a growing count deserves a warning.
#[derive(Default)]
pub(super) struct WarningLimiter {
    reported: u64,
    last_warning: Option<Instant>,
}

impl WarningLimiter {
    /// The growth since the last warning, if another is due.
    pub(crate) fn due(&mut self, count: u64) -> Option<u64> {
        let is_time = self
            .last_warning
            .is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        (is_time && count > self.reported).then(|| {
            self.last_warning = Some(Instant::now());
            count - std::mem::replace(&mut self.reported, count)
        })
    }
}

/// Warns of lost packets and stalled threads, for ever.
pub(crate) async fn losses(monitor: &Monitor) {
    let (mut drops, mut shed) = (WarningLimiter::default(), WarningLimiter::default());
    let mut destinations = HashMap::<Endpoint, WarningLimiter>::new();
    let mut was_stalled = false;
    loop {
        sleep(CHECK_INTERVAL).await;
        if let Some(packets) = drops.due(monitor.socket_drops()) {
            warn!(
                packets,
                "the kernel dropped packets; raise udp.receive_buffer for bursts, or add ingest threads"
            );
        }
        if let Some(packets) = shed.due(monitor.totals()[Outcome::Shed]) {
            warn!(
                packets,
                "overloaded, so shedding from the heaviest sources; more workers would verify more"
            );
        }
        let open = &monitor.in_force().destinations;
        destinations.retain(|endpoint, _| open.iter().any(|to| to.endpoint() == *endpoint));
        for to in open {
            warn_of_destination(to, destinations.entry(to.endpoint()).or_default());
        }
        let stalled = monitor.stalled();
        match (was_stalled, !stalled.is_empty()) {
            (false, true) => error!(threads = stalled.join(","), "packet threads have stalled"),
            (true, false) => info!("the packet threads are running again"),
            _ => {}
        }
        was_stalled = !stalled.is_empty();
    }
}

fn warn_of_destination(to: &OpenDestination, limiter: &mut WarningLimiter) {
    let stats = to.figures();
    let errors = stats.failed + stats.overflowed + stats.expired + to.udp().icmp_errors;
    if let Some(errors) = limiter.due(errors) {
        let likely = if to.is_up() {
            "it can't keep up"
        } else {
            "not connected"
        };
        let cause = to.take_error().unwrap_or(likely.into());
        warn!(destination = %to.endpoint(), errors, cause, "a destination is losing packets");
    }
}
