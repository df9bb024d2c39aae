//! The figures of the destinations.

use std::fmt;

use prometheus_client::metrics::MetricType;
use sigverify_base::Metric;
use sigverify_pipeline::DestinationFigures;
use sigverify_quic::ClientStats;
use sigverify_runtime::{Endpoint, OpenDestination};
use sigverify_udp::SendStats;

use super::page::{Page, export};

pub(super) fn encode(page: &mut Page, destinations: &[OpenDestination]) -> fmt::Result {
    let queues = read(destinations, |to| Some(to.figures()));
    let sockets = read(destinations, |to| Some(to.udp()));
    let pools = read(destinations, |to| Some(to.quic()?.stats()));
    let results = queues.iter().flat_map(|(to, stats)| {
        let results = [
            ("sent", stats.sent),
            ("failed", stats.failed),
            ("queue_full", stats.overflowed),
            ("expired", stats.expired),
        ];
        results.map(|(result, count)| ([to.to_string(), result.into()], count))
    });
    export! { page:
        /// Valid packets by what each destination did with them.
        Counter destination_packets[destination, result] = results;
        /// Packets waiting to be sent.
        Gauge destination_queue_depth[destination] =
            queues.iter().map(|(to, stats)| ([to], stats.queued));
        /// QUIC connections that are up.
        Gauge destination_connections[destination] =
            pools.iter().map(|(to, stats)| ([to], stats.connections));
        /// Time for which packets waited because the destination allowed no more streams.
        Counter destination_throttled_seconds[destination] =
            pools.iter().map(|(to, stats)| ([to], stats.throttled));
    }
    counters(page, DestinationFigures::METRICS, &queues)?;
    counters(page, SendStats::METRICS, &sockets)?;
    counters(page, ClientStats::METRICS, &pools)
}

/// One kind of figures, from each destination that has them.
fn read<T>(
    all: &[OpenDestination],
    stats: fn(&OpenDestination) -> Option<T>,
) -> Vec<(Endpoint, T)> {
    let with_endpoint = |to: &OpenDestination| Some((to.endpoint(), stats(to)?));
    all.iter().filter_map(with_endpoint).collect()
}

fn counters<T>(page: &mut Page, metrics: &[Metric<T>], all: &[(Endpoint, T)]) -> fmt::Result {
    metrics.iter().try_for_each(|&(name, help, figure)| {
        let series = all.iter().map(|(to, stats)| ([to], figure(stats)));
        page.family(MetricType::Counter, name, help, ["destination"], series)
    })
}
