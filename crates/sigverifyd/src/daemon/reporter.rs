//! What the daemon logs: its start, its rates, its troubles and its totals.
//! Packet threads only count; the words come from here, at a limited rate.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use sigverify_pipeline::{Count, Outcome, Stage};
use sigverify_quic::Client;
use tokio::time::sleep;
use tracing::{error, info, warn};

use super::config::size;
use super::engine::Engine;
use super::logs::ALWAYS;
use super::monitor::Monitor;
use crate::config::url::Url;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The least time between two warnings of one trouble.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

fn urls(urls: impl Iterator<Item = impl Display>) -> String {
    Vec::from_iter(urls.map(|url| url.to_string())).join(",")
}

pub fn destinations(monitor: &Monitor) -> String {
    urls(monitor.destinations().iter().map(|view| &view.url))
}

pub fn started(engine: &Engine, metrics: SocketAddr) {
    let monitor = &engine.monitor;
    let uses_quic = !engine.plan.layout.quic.is_empty();
    info!(
        target: ALWAYS,
        version = %env!("CARGO_PKG_VERSION"),
        backend = %monitor.backend,
        io = %monitor.io,
        rule = %monitor.rule,
        layout = engine.plan.layout.to_string(),
        max_memory = size(engine.plan.memory()).to_string(),
        listen = %urls(monitor.listeners.iter().map(|listener| listener.url())),
        forward = %destinations(monitor),
        identity = uses_quic.then(|| display(&engine.plan.quic.identity)),
        %metrics,
        "started"
    );
}

pub fn totals(monitor: &Monitor) {
    let totals = monitor.totals();
    info!(
        target: ALWAYS,
        received = totals[Count::Received],
        forwarded = totals[Outcome::Forwarded],
        malformed = totals[Outcome::Malformed],
        duplicate = totals[Outcome::Duplicate],
        bad_signature = totals[Outcome::BadSignature],
        refused = totals[Outcome::Refused],
        shed = totals[Outcome::Shed],
        send_failed = totals[Outcome::SendFailed],
        socket_drops = monitor.socket_drops(),
        "totals"
    );
}

/// Logs each stage's rate, for ever.
pub async fn rates(monitor: &Monitor, interval: Duration) {
    if interval.is_zero() {
        return std::future::pending().await;
    }
    let (mut since, mut before) = (Instant::now(), monitor.totals());
    loop {
        sleep(interval).await;
        let (now, totals) = (Instant::now(), monitor.totals());
        let rate =
            |from: u64, to: u64| ((to - from) as f64 / (now - since).as_secs_f64()).round() as u64;
        let stage = |stage: Stage| rate(before[stage].count(), totals[stage].count());
        let outcome = |outcome: Outcome| rate(before[outcome], totals[outcome]);
        let busy_nanos = rate(before[Count::BusyNanos], totals[Count::BusyNanos]);
        info!(
            ingest_tps = stage(Stage::Ingest),
            verify_tps = stage(Stage::Verify),
            forward_tps = stage(Stage::Forward),
            shed_tps = outcome(Outcome::Shed),
            queued = totals[Count::Queued],
            busy_percent = busy_nanos / 10_000_000 / monitor.workers().count() as u64,
            "rates"
        );
        (since, before) = (now, totals);
    }
}

/// Decides when a growing count deserves a warning.
#[derive(Default)]
struct Trouble {
    reported: u64,
    last_warning: Option<Instant>,
}

impl Trouble {
    /// The growth since the last warning, if another is due.
    fn due(&mut self, count: u64) -> Option<u64> {
        let rested = self
            .last_warning
            .is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        (rested && count > self.reported).then(|| {
            self.last_warning = Some(Instant::now());
            count - std::mem::replace(&mut self.reported, count)
        })
    }
}

fn quic_trouble(client: &Client) -> Option<String> {
    let down = || (client.stats().connections == 0).then(|| "not connected".into());
    client.take_error().or_else(down)
}

/// Warns of lost packets and stalled threads, for ever.
pub async fn troubles(monitor: &Monitor) {
    let (mut drops, mut shed) = (Trouble::default(), Trouble::default());
    let mut destinations = HashMap::<Url, Trouble>::new();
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
        let views = monitor.destinations();
        destinations.retain(|url, _| views.iter().any(|view| view.url == *url));
        for view in views.iter() {
            let trouble = destinations.entry(view.url.clone()).or_default();
            let errors = view.sum(|link| {
                let counters = &link.counters;
                let lost =
                    counters.failed.get() + counters.overflowed.get() + counters.expired.get();
                lost + link.stats.read().icmp_errors
            });
            if let Some(errors) = trouble.due(errors) {
                let causes = view.links.iter().map(|link| link.last_error.read().take());
                let cause = (causes.fold(None, Option::or).map(|error| error.to_string()))
                    .or_else(|| view.client.as_ref().and_then(quic_trouble))
                    .unwrap_or("it can't keep up".into());
                warn!(destination = %view.url, errors, cause, "a destination is losing packets");
            }
        }
        let stalled = monitor.stalled();
        match (
            std::mem::replace(&mut was_stalled, !stalled.is_empty()),
            was_stalled,
        ) {
            (false, true) => error!(threads = stalled.join(","), "packet threads have stalled"),
            (true, false) => info!("the packet threads are running again"),
            _ => {}
        }
    }
}
