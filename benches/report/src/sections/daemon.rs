//! The daemon over UDP.

use super::Section;
use super::sweeps::quantiles;
use crate::draw::{Axis, Bars, Chart, Line, Mark, Plot};
use crate::markdown::table;
use crate::numbers::{figure, plain, short, whole};
use crate::results::{Record, Results};

pub const SMALL_HOT: &str = "215 bytes, 256 signers";
pub const MIXED_HOT: &str = "300 to 1,200 bytes, shuffled, 256 signers";
pub const SMALL_NEW: &str = "215 bytes, every signer new";

fn row<'a>(results: &'a Results, name: &str) -> Option<Record<'a>> {
    results.row(&format!("daemon/{name}"))
}

fn percent(share: f64) -> String {
    let digits = format!("{:.3}", 100.0 * share);
    digits
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
        + "%"
}

pub fn throughput(results: &Results) -> Option<Section> {
    let scenarios = [
        ("small-hot", SMALL_HOT, "Agave"),
        ("mixed-hot", MIXED_HOT, "Agave"),
        ("small-new", SMALL_NEW, "Agave"),
        ("uring-vs-mmsg", "As the first, with io_uring", "recvmmsg"),
        (
            "two-cores",
            "As the first, with ingest and worker on a core each",
            "Agave",
        ),
        (
            "two-workers",
            "As the first, with two workers",
            "one worker",
        ),
        (
            "replay",
            "`replay --rate max` of the first, on one core",
            "the daemon",
        ),
    ];
    let rows = scenarios.into_iter().filter_map(|(name, what, baseline)| {
        let row = row(results, name)?;
        let shared = if row.is("load_shares_the_cores") {
            "; the load shares their cores"
        } else {
            ""
        };
        let solana = (row.child("vs_solana_ed25519"))
            .map(|row| format!(", {} × solana-ed25519", row.ratio()));
        Some([
            format!("{what}{shared}"),
            row.figure("per_second"),
            format!("{} × {baseline}{}", row.ratio(), solana.unwrap_or_default()),
            row.optional("load_alone_per_second"),
        ])
    });
    table("Traffic | Packets a second | Ratio | The load alone", rows).map(Section::text)
}

pub fn signatures(results: &Results) -> Option<Section> {
    row(results, "signatures/hot-2")?;
    let chart = |title, factor: fn(f64) -> f64| {
        let line = |label, colour, keys, key| {
            let marks = [1, 2, 5, 12].into_iter().filter_map(|count| {
                let name = match count {
                    1 => format!("small-{keys}"),
                    _ => format!("signatures/{keys}-{count}"),
                };
                let (x, rate) = (f64::from(count), row(results, &name)?.number(key));
                Some(Mark::new(x, rate * factor(x)))
            });
            Line::new(label, colour, marks).dashed(keys == "new")
        };
        let lines = [
            line("the daemon, 256 signers", 0, "hot", "per_second"),
            line("the daemon, every signer new", 0, "new", "per_second"),
            line("Agave's verify stage alone", 1, "hot", "agave_per_second"),
        ];
        let x = Axis::at_marks("signatures on each transaction", whole);
        Chart::new(x, Axis::linear(title, short), lines)
    };
    let charts = [
        chart("Transactions a second", |_| 1.0),
        chart("Signatures a second", |count| count),
    ];
    Some(Section::plot(Plot::charts(
        "Transactions with several signatures, on one core",
        charts,
    )))
}

pub fn latency(results: &Results) -> Option<Section> {
    let scenarios = [
        ("latency", "50,000 a second"),
        ("latency-light", "10,000 a second"),
        ("latency-busy-poll", "10,000 a second, `--busy-poll`"),
        ("flood-small", "10,000 a second beside a flood of 215 bytes"),
        (
            "flood-largest",
            "10,000 a second beside a flood of 4,096 bytes and 12 signatures",
        ),
    ];
    let mut rows = Vec::new();
    for (scenario, what) in scenarios {
        for (figure_name, label) in [("p50", "median"), ("p99", "p99"), ("arrived", "arrived")] {
            let Some(row) = row(results, &format!("{scenario}/{figure_name}")) else {
                continue;
            };
            let [best, worst] = [1, 0].map(|end| figure(row.spread()[end].recip()));
            let measured = match figure_name {
                "arrived" => row.converted(percent),
                _ => format!(
                    "{} µs; {} units ({best} to {worst})",
                    row.figure("microseconds"),
                    figure(row.number("ratio").recip())
                ),
            };
            let what = if figure_name == "p50" { what } else { "" };
            rows.push([
                what.to_owned(),
                label.to_owned(),
                measured,
                row.optional("relay_microseconds"),
            ]);
        }
    }
    table("Valid traffic | | Measured | A bare relay, µs", rows).map(Section::text)
}

pub fn offered_load(results: &Results) -> Option<Section> {
    let steps = results
        .rows()
        .filter(|row| row.text("name").starts_with("daemon/load/"));
    let steps = Vec::from_iter(steps);
    let arrived = steps
        .iter()
        .map(|step| step.number("arrived_share"))
        .reduce(f64::min)?;
    let chart = Chart::new(
        Axis::linear("packets offered a second", short),
        Axis::linear("µs from sender to receiver", short).logarithmic(),
        quantiles(&steps, "offered_per_second"),
    );
    let plot = Plot::charts("Latency against offered load, on one core", [chart]);
    let note = format!(
        "At the worst rate, {} of the packets arrived.",
        percent(arrived)
    );
    Some(Section::plot(plot).and(Some(note)))
}

pub fn stages(results: &Results) -> Option<Section> {
    let stages = [
        ("receive_ns", "receive"),
        ("intake_ns", "parse, repeats, queue"),
        ("verify_ns", "verify"),
        ("worker_ns", "rest of the worker"),
        ("send_ns", "send"),
    ];
    let paths = [
        ("small-hot", SMALL_HOT),
        ("mixed-hot", MIXED_HOT),
        ("small-new", SMALL_NEW),
    ];
    let bars = Vec::from_iter(paths.into_iter().filter_map(|(name, what)| {
        let row = row(results, &format!("path/{name}"))?;
        Some((what, stages.map(|(key, _)| row.number(key) / 1e3).into()))
    }));
    let plot = (!bars.is_empty()).then(|| {
        let (axis, parts) = (
            Axis::linear("µs a packet", plain),
            stages.map(|(_, name)| name).into(),
        );
        Plot::bars(
            "Where a packet's time goes, from socket to socket",
            Bars { axis, parts, bars },
        )
    });

    let mut rows = Vec::new();
    for (sizes, packets) in [("small", "215 bytes"), ("mixed", "300 to 1,200 bytes")] {
        for (mode, label) in [
            ("uring", "io_uring"),
            ("mmsg", "recvmmsg"),
            ("no-gso", "io_uring, no GSO"),
        ] {
            let row = row(results, &format!("stages/{sizes}-{mode}"))?;
            let [a, b, c, d, total] = [
                "receive_ns",
                "intake_ns",
                "worker_ns",
                "send_ns",
                "total_ns",
            ]
            .map(|key| row.figure(key));
            rows.push([
                packets.to_owned(),
                label.to_owned(),
                a,
                b,
                c,
                d,
                total,
                row.ratio(),
            ]);
        }
    }
    let heading = "Without verifying, ns | Mode | Receive | Parse, repeats, queue | Worker | Send | Total | × Agave";
    let text = table(heading, rows);
    Some(Section { plot, text })
}

pub fn soak(results: &Results) -> Option<Section> {
    let (memory, flat) = (row(results, "soak/memory")?, row(results, "soak/flat")?);
    let cells = [
        memory.figure("seconds"),
        memory.figure("sent_per_second"),
        flat.figure("halfway_mib"),
        flat.figure("end_mib"),
        memory.figure("peak_mib"),
    ];
    let heading = "Seconds | Packets sent a second | MiB halfway | At the end | At the peak";
    table(heading, [cells]).map(Section::text)
}
