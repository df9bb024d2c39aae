//! The figures of the destinations.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_base::Metric;
use sigverify_pipeline::DestinationFigures;
use sigverify_quic::ClientStats;
use sigverify_runtime::{Endpoint, OpenDestination};
use sigverify_udp::SendStats;

use super::{Page, gauge};

pub(crate) fn encode(page: &mut Page, destinations: &[OpenDestination]) -> fmt::Result {
    let all: Vec<_> = destinations
        .iter()
        .map(|to| (to.endpoint(), to.figures()))
        .collect();
    let results = all.iter().flat_map(|(to, stats)| {
        let results = [
            ("sent", stats.sent),
            ("failed", stats.failed),
            ("queue_full", stats.overflowed),
            ("expired", stats.expired),
        ];
        results.map(|(result, count)| ([to.to_string(), result.into()], Counter::new(count)))
    });
    page.family(
        "destination_packets",
        "Valid packets by what each destination did with them.",
        ["destination", "result"],
        results,
    )?;
    page.family(
        "destination_queue_depth",
        "Packets waiting to be sent.",
        ["destination"],
        all.iter().map(|(to, stats)| ([to], gauge(stats.queued))),
    )?;
    counters(page, DestinationFigures::METRICS, &all)?;
    let sockets: Vec<_> = destinations
        .iter()
        .map(|to| (to.endpoint(), to.udp()))
        .collect();
    counters(page, SendStats::METRICS, &sockets)?;
    let client = |to: &OpenDestination| Some((to.endpoint(), to.quic()?.stats()));
    quic(
        page,
        &destinations.iter().filter_map(client).collect::<Vec<_>>(),
    )
}

fn quic(page: &mut Page, clients: &[(Endpoint, ClientStats)]) -> fmt::Result {
    page.family(
        "destination_connections",
        "QUIC connections that are up.",
        ["destination"],
        clients
            .iter()
            .map(|(to, stats)| ([to], gauge(stats.connections))),
    )?;
    page.family(
        "destination_throttled_seconds",
        "Time for which packets waited because the destination allowed no more streams.",
        ["destination"],
        clients
            .iter()
            .map(|(to, stats)| ([to], Counter::new(stats.throttled.as_secs_f64()))),
    )?;
    counters(page, ClientStats::METRICS, clients)
}

fn counters<T>(page: &mut Page, metrics: &[Metric<T>], all: &[(Endpoint, T)]) -> fmt::Result {
    metrics.iter().try_for_each(|&(name, help, figure)| {
        let series = all
            .iter()
            .map(|(to, stats)| ([to], Counter::new(figure(stats))));
        page.family(name, help, ["destination"], series)
    })
}
