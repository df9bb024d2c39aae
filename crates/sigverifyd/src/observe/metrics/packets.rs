//! What became of the packets and their fees, how long that took, and how many are waiting.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;
use sigverify_pipeline::{Count, Gauge, Of, Outcome, Snapshot, Stage};

use super::page::{Page, export};
use crate::observe::By;
use crate::observe::figures::Figures;
use crate::observe::gain::LeaderWindow;

pub(super) fn encode(page: &mut Page, figures: &Figures, totals: &Snapshot) -> fmt::Result {
    let mut single =
        |kind, name, help, value| page.family(kind, name, help, [], [([""; 0], value)]);
    for key in Count::ALL {
        single(
            MetricType::Counter,
            key.label(),
            key.description(),
            totals[key],
        )?;
    }
    for key in Gauge::ALL {
        single(
            MetricType::Gauge,
            key.label(),
            key.description(),
            totals[key],
        )?;
    }
    let steps = Stage::ALL
        .into_iter()
        .filter(|&stage| stage != Stage::Total);
    export! { page:
        /// Packets by their one outcome.
        Counter packets[outcome] = series(&figures.outcomes);
        /// Malformed packets by reason.
        Counter malformed_packets[reason] = series(&figures.malformed);
        /// Refused packets by reason.
        Counter refused_packets[reason] = series(&figures.refused);
        /// Shed packets by reason.
        Counter shed_packets[reason] = series(&figures.shed);
        /// Packets that only --observe let through, by reason.
        Counter would_drop_packets[reason] = series(&figures.would_drop);
        /// Packets that left each stage.
        Counter stage_packets[stage] =
            steps.map(|stage| ([stage.label()], totals.stage(stage).count()));
        /// The fees that verified transactions offered, by outcome. Only those that land are earned.
        Counter fees_lamports[outcome] =
            Outcome::ALL.map(|outcome| ([outcome.label()], totals[Of::Fees(outcome)]));
    }
    if let Some(LeaderWindow { first_slot, gain }) = &figures.last_leader_window {
        export! { page:
            /// The first slot of the validator's last leader window.
            Gauge leader_window_slot = *first_slot;
            /// The packets that ended during that window.
            Gauge leader_window_packets[result] =
                [(["forwarded"], gain.forwarded), (["kept_out"], gain.all_kept_out())];
            /// The fees that the verified ones among them offered.
            Gauge leader_window_fees_lamports[result] =
                [(["forwarded"], gain.fees_forwarded), (["kept_out"], gain.fees_kept_out)];
        }
    }
    latencies(page, totals)
}

fn series(counts: &By<u64>) -> impl Iterator<Item = ([&String; 1], u64)> {
    counts.iter().map(|(label, &count)| ([label], count))
}

fn latencies(Page(page): &mut Page, totals: &Snapshot) -> fmt::Result {
    let (name, help) = (
        "stage_latency_seconds",
        "The time that packets spent in each stage.",
    );
    let mut family = page.encode_descriptor(name, help, None, MetricType::Histogram)?;
    // The encoder writes f64::MAX as +Inf.
    let seconds =
        |bound: Option<Duration>| bound.map_or(f64::MAX, |bound| bound.as_micros() as f64 / 1e6);
    for stage in Stage::ALL {
        let latencies = totals.stage(stage);
        let buckets = latencies.buckets();
        let buckets: Vec<_> = buckets
            .map(|(bound, count)| (seconds(bound), count))
            .collect();
        let (sum, count) = (latencies.sum_seconds(), latencies.count());
        family
            .encode_family(&[("stage", stage.label())])?
            .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
    }
    Ok(())
}
