//! What became of the packets, how long that took, and how many are waiting.

use std::fmt;

use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_pipeline::{Count, Gauge, Snapshot, Stage};

use super::Page;
use crate::observe::By;
use crate::observe::figures::Figures;

pub(crate) fn encode(page: &mut Page, figures: &Figures, totals: &Snapshot) -> fmt::Result {
    for count in Count::ALL {
        page.counter(count.label(), count.description(), totals[count])?;
    }
    for gauge in Gauge::ALL {
        page.gauge(gauge.label(), gauge.description(), totals[gauge])?;
    }
    outcomes(page, figures)?;
    stages(page, totals)
}

fn outcomes(page: &mut Page, figures: &Figures) -> fmt::Result {
    let mut family = |name, help, label, counts: &By<u64>| {
        let series = counts
            .iter()
            .map(|(value, &count)| ([value], Counter::new(count)));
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
    )
}

fn stages(page: &mut Page, totals: &Snapshot) -> fmt::Result {
    let steps = Stage::ALL
        .into_iter()
        .filter(|&stage| stage != Stage::Total);
    let steps = steps.map(|stage| ([stage.label()], Counter::new(totals.stage(stage).count())));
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
        let latencies = totals.stage(stage);
        // The encoder writes f64::MAX as +Inf.
        let buckets: Vec<_> = latencies
            .buckets()
            .map(|(bound, count)| {
                (
                    bound.map_or(f64::MAX, |bound| bound.as_micros() as f64 / 1e6),
                    count,
                )
            })
            .collect();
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
