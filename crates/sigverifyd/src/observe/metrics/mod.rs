//! The threads' own counters, summed at scrape time. docs/metrics.md lists them.

mod chain;
mod destinations;
mod fees;
mod guard;
mod packets;
mod page;
mod process;
mod quic;
mod senders;
mod workers;
mod xdp;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter as Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use sigverify_runtime::Monitor;

use super::figures::{Figures, Fill};
use super::log;
use super::status::Status;
use page::{Page, gauge};

pub(crate) fn registry(status: Arc<Status>) -> Registry {
    let mut registry = Registry::default();
    let process = process::ProcessCollector::new(status.monitor.clock());
    registry
        .sub_registry_with_prefix("sigverify")
        .register_collector(Box::new(StatusCollector(status)));
    registry
        .sub_registry_with_prefix("process")
        .register_collector(Box::new(process));
    registry
}

struct StatusCollector(Arc<Status>);

impl fmt::Debug for StatusCollector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("StatusCollector")
    }
}

impl Collector for StatusCollector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (page, status, monitor) = (&mut Page(encoder), &*self.0, &*self.0.monitor);
        let totals = &monitor.totals();
        let figures = &Figures::new(status, totals);
        daemon(page, figures)?;
        reloads(page, status)?;
        packets::encode(page, figures, totals)?;
        fees::encode(page, figures, totals)?;
        chain::encode(page, status, totals)?;
        senders::encode(page, figures)?;
        rejects(page, status)?;
        sockets(page, monitor, figures)?;
        xdp::encode(page, monitor.xdp())?;
        workers::encode(page, monitor)?;
        destinations::encode(page, &monitor.in_force().destinations)?;
        guard::encode(page, status.guard.status())?;
        quic::encode(page, status)
    }
}

fn daemon(page: &mut Page, figures: &Figures) -> fmt::Result {
    let build = &figures.build;
    let build = [&build.version, &build.backend, &build.io, &build.rule];
    page.family(
        "build_info",
        "What is in use.",
        ["version", "backend", "io", "rule"],
        [(build, gauge(1))],
    )?;
    let uptime = ConstGauge::new(figures.uptime.as_secs_f64());
    page.single("uptime_seconds", "Time since the start.", uptime)?;
    page.gauge(
        "observing",
        "1 while malformed and forged packets are forwarded.",
        figures.is_observing.into(),
    )?;
    page.gauge(
        "stalled_threads",
        "Packet threads that make no progress.",
        figures.stalled_threads,
    )?;
    page.counter(
        "log_lines_dropped",
        "Log lines lost because nothing was reading them.",
        log::dropped_lines(),
    )
}

fn reloads(page: &mut Page, status: &Status) -> fmt::Result {
    let reloads = &status.reloads;
    let results = [("ok", &reloads.ok), ("failed", &reloads.failed)];
    page.family(
        "config_reloads",
        "Attempts to reload the settings.",
        ["result"],
        results.map(|(result, count)| ([result], Counter::new(count.get()))),
    )?;
    page.gauge(
        "config_last_reload_successful",
        "0 while the last attempt to reload has failed.",
        (!reloads.last_failed.load(Relaxed)).into(),
    )
}

fn rejects(page: &mut Page, status: &Status) -> fmt::Result {
    let counts = &status.rejects;
    let results = [("written", &counts.written), ("lost", &counts.lost)];
    page.family(
        "rejects_recorded",
        "Rejected packets that were chosen for the capture.",
        ["result"],
        results.map(|(result, count)| ([result], Counter::new(count.load(Relaxed)))),
    )
}

fn sockets(page: &mut Page, monitor: &Monitor, figures: &Figures) -> fmt::Result {
    page.counter(
        "socket_drops",
        "Datagrams that the kernel dropped before they were received.",
        figures.socket_drops,
    )?;
    let mut by_listener = |name, help, bytes: fn(Fill) -> u64| {
        let series = monitor.listeners().iter().map(|listener| {
            let bytes = bytes(Fill::of_socket_buffers(listener));
            ([listener.endpoint()], gauge(bytes))
        });
        page.family(name, help, ["listener"], series)
    };
    by_listener(
        "socket_buffer_bytes",
        "The kernel's room for waiting datagrams.",
        |fill| fill.size,
    )?;
    by_listener(
        "socket_buffer_used_bytes",
        "The part of it in use.",
        |fill| fill.used,
    )
}
