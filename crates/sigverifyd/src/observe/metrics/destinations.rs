//! The figures of the destinations.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_quic::ClientStats;
use sigverify_runtime::{DestinationStats, Endpoint, OpenDestination};

use super::{Page, gauge};

pub fn encode(page: &mut Page, destinations: &[OpenDestination]) -> fmt::Result {
    let all = Vec::from_iter(destinations.iter().map(|to| (to.endpoint(), to.stats())));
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
    let mut counter = |name, help, figure: fn(&DestinationStats) -> u64| {
        let series = all
            .iter()
            .map(|(to, stats)| ([to], Counter::new(figure(stats))));
        page.family(name, help, ["destination"], series)
    };
    counter("destination_sent_bytes", "Bytes sent.", |stats| {
        stats.sent_bytes
    })?;
    counter(
        "destination_icmp_errors",
        "ICMP errors, as when nothing listens there.",
        |stats| stats.udp.icmp_errors,
    )?;
    counter(
        "destination_gso_trains",
        "GSO messages sent, each of several packets.",
        |stats| stats.udp.trains,
    )?;
    counter(
        "destination_gso_packets",
        "Packets sent as segments of GSO messages.",
        |stats| stats.udp.datagrams_in_trains,
    )?;
    counter(
        "destination_gso_fallbacks",
        "Batches sent again without GSO.",
        |stats| stats.udp.gso_fallbacks,
    )?;

    let clients = all
        .iter()
        .filter_map(|(to, stats)| Some((*to, stats.quic?)));
    quic(page, &Vec::from_iter(clients))
}

fn quic(page: &mut Page, clients: &[(Endpoint, ClientStats)]) -> fmt::Result {
    page.family(
        "destination_connections",
        "QUIC connections that are up.",
        ["destination"],
        (clients.iter()).map(|(to, stats)| ([to], gauge(stats.connections))),
    )?;
    page.family(
        "destination_throttled_seconds",
        "Time for which packets waited because the destination allowed no more streams.",
        ["destination"],
        (clients.iter()).map(|(to, stats)| ([to], Counter::new(stats.throttled.as_secs_f64()))),
    )?;
    let mut counter = |name, help, figure: fn(&ClientStats) -> u64| {
        let series = clients
            .iter()
            .map(|(to, stats)| ([to], Counter::new(figure(stats))));
        page.family(name, help, ["destination"], series)
    };
    counter(
        "destination_handshakes",
        "QUIC connections made.",
        |stats| stats.handshakes,
    )?;
    counter(
        "destination_redials",
        "Connections made anew because the destination throttled the old ones.",
        |stats| stats.redials,
    )?;
    counter(
        "destination_connection_failures",
        "Attempts to connect that failed, and connections lost.",
        |stats| stats.failures,
    )?;
    counter(
        "destination_unacknowledged_packets",
        "Sent packets that were unacknowledged when their stream was stopped or their connection ended.",
        |stats| stats.unacknowledged,
    )?;
    counter("destination_datagrams", "QUIC datagrams sent.", |stats| {
        stats.datagrams
    })
}
