//! What became of the packets, how long that took, and how many are waiting.

use std::fmt;

use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_pipeline::{Count, Snapshot, Stage};

use super::Page;
use crate::observe::By;
use crate::observe::figures::Figures;

pub(crate) fn encode(page: &mut Page, figures: &Figures, totals: &Snapshot) -> fmt::Result {
    outcomes(page, figures, totals)?;
    stages(page, totals)?;
    queues(page, totals)
}

fn outcomes(page: &mut Page, figures: &Figures, totals: &Snapshot) -> fmt::Result {
    page.counter("packets_received", "Packets taken in.", figures.received)?;
    let mut family = |name, help, label, counts: &By<u64>| {
        let series = counts
            .iter()
            .map(|(own, &count)| ([own], Counter::new(count)));
        page.family(name, help, [label], series)
    };
    family(
        "packets",
        "Packets by their one outcome.",
        "outcome",
        &figures.outcomes,
    )?;
    family(
        "malformed_packets",
        "Malformed packets by reason.",
        "reason",
        &figures.malformed,
    )?;
    family(
        "refused_packets",
        "Refused packets by reason.",
        "reason",
        &figures.refused,
    )?;
    family(
        "shed_packets",
        "Shed packets by reason.",
        "reason",
        &figures.shed,
    )?;
    family(
        "would_drop_packets",
        "Packets that only --observe let through, by reason.",
        "reason",
        &figures.would_drop,
    )?;
    page.counter(
        "received_bytes",
        "Bytes taken in.",
        totals[Count::ReceivedBytes],
    )?;
    page.counter(
        "forwarded_bytes",
        "Bytes of forwarded packets, each counted once.",
        totals[Count::ForwardedBytes],
    )
}

fn stages(page: &mut Page, totals: &Snapshot) -> fmt::Result {
    let steps = Stage::ALL
        .into_iter()
        .filter(|&stage| stage != Stage::Total);
    let steps = steps.map(|stage| ([stage.label()], Counter::new(totals[stage].count())));
    page.family(
        "stage_packets",
        "Packets that left each stage.",
        ["stage"],
        steps,
    )?;

    let (name, help) = (
        "stage_latency_seconds",
        "The time that packets spent in each stage.",
    );
    let mut family = page
        .0
        .encode_descriptor(name, help, None, MetricType::Histogram)?;
    for stage in Stage::ALL {
        let latencies = &totals[stage];
        // The encoder writes f64::MAX as +Inf.
        let buckets = Vec::from_iter(latencies.buckets().map(|(bound, count)| {
            (
                bound.map_or(f64::MAX, |bound| bound.as_micros() as f64 / 1e6),
                count,
            )
        }));
        family
            .encode_family(&[("stage", stage.label())])?
            .encode_histogram::<NoLabelSet>(
                latencies.sum_seconds(),
                latencies.count(),
                &buckets,
                None,
            )?;
    }
    Ok(())
}

fn queues(page: &mut Page, totals: &Snapshot) -> fmt::Result {
    page.gauge(
        "queue_depth",
        "Packets waiting in the fair queues.",
        totals[Count::Queued],
    )?;
    page.gauge(
        "queue_sources",
        "Sources with a packet waiting.",
        totals[Count::Sources],
    )?;
    page.gauge(
        "pool_bytes",
        "The size of the packet pools.",
        totals[Count::PoolBytes],
    )?;
    page.gauge(
        "pool_used_bytes",
        "The part of them in use.",
        totals[Count::PoolBytesUsed],
    )?;
    page.gauge(
        "batches_in_flight",
        "Batches with or waiting for a worker.",
        totals[Count::BatchesOut],
    )
}
