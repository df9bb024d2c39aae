//! The log lines that sum the daemon up: its start, its rates and its totals.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use sigverify_pipeline::{Count, Gauge, Of, Outcome, Stage};
use sigverify_runtime::{Daemon, Monitor, Scheme};
use tokio::time::sleep;
use tracing::info;

use super::ALWAYS;
use crate::config::size;

fn list(items: impl Iterator<Item = impl Display>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(",")
}

pub(crate) fn destinations(monitor: &Monitor) -> String {
    list(
        monitor
            .in_force()
            .destinations
            .iter()
            .map(|to| to.endpoint()),
    )
}

pub(crate) fn started(daemon: &Daemon, max_memory: usize, metrics: SocketAddr) {
    let (spec, monitor) = (daemon.spec(), daemon.monitor());
    for attachment in monitor.xdp() {
        info!(
            target: ALWAYS,
            interface = %attachment.interface().name(),
            queues = attachment.queues(),
            mode = %attachment.mode().name(),
            zero_copy = attachment.is_zero_copy(),
            "receiving through AF_XDP, ahead of the firewall"
        );
    }
    let mut threads = spec.layout.threads().iter();
    let uses_quic = threads.any(|thread| thread.scheme() == Some(Scheme::Quic));
    info!(
        target: ALWAYS,
        version = %env!("CARGO_PKG_VERSION"),
        backend = %spec.backend.name(),
        io = %monitor.io(),
        rule = %spec.rule.name(),
        layout = spec.layout.to_string(),
        max_memory = size(max_memory).to_string(),
        listen = %list(monitor.listeners().iter().map(|listener| listener.endpoint())),
        forward = %destinations(monitor),
        identity = uses_quic.then(|| display(&spec.identity)),
        %metrics,
        "started"
    );
}

pub(crate) fn totals(monitor: &Monitor) {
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
pub(crate) async fn rates(monitor: &Monitor, interval: Duration) {
    if interval.is_zero() {
        return std::future::pending().await;
    }
    let (mut since, mut before) = (Instant::now(), monitor.totals());
    loop {
        sleep(interval).await;
        let (now, totals) = (Instant::now(), monitor.totals());
        let rate =
            |from: u64, to: u64| ((to - from) as f64 / (now - since).as_secs_f64()).round() as u64;
        let stage = |stage: Stage| rate(before.stage(stage).count(), totals.stage(stage).count());
        let outcome = |outcome: Outcome| rate(before[outcome], totals[outcome]);
        let busy_nanos = rate(before[Of::BusyNanos], totals[Of::BusyNanos]);
        info!(
            ingest_tps = stage(Stage::Ingest),
            verify_tps = stage(Stage::Verify),
            forward_tps = stage(Stage::Forward),
            shed_tps = outcome(Outcome::Shed),
            queued = totals[Gauge::Queued],
            busy_percent = busy_nanos / 10_000_000 / monitor.workers().count() as u64,
            "rates"
        );
        (since, before) = (now, totals);
    }
}
