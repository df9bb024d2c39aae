//! The verifier's plots.

use super::Section;
use crate::draw::{Axis, Chart, Line, Mark, Plot};
use crate::markdown::table;
use crate::numbers::{bytes, figure, plain, short, whole};
use crate::results::{Record, Results};

const KEYS: [(&str, &str); 2] = [("hot-256", "256 hot keys"), ("new", "new keys")];
const SIMD: &str = "ed25519-simd";

/// What a link carries beside a message: the count of signatures, one of them, and the framing.
const OVERHEAD_BYTES: f64 = 1.0 + 64.0 + super::FRAMING_BYTES;

fn rate_axis() -> Axis {
    Axis::linear("Signatures a second", short)
}

fn rate(point: Record) -> Mark {
    Mark::spread(point.number("x"), point, "per_second")
}

fn series<'a>(points: &[Record<'a>], name: &str) -> Vec<Record<'a>> {
    let points = points.iter().copied();
    points
        .filter(|point| point.text("series") == name)
        .collect()
}

/// Ours and a peer, with hot keys and with new ones.
fn beside(peer: &str, points: &[Record], mark: impl Fn(Record) -> Mark) -> Vec<Line> {
    let mut lines = Vec::new();
    for (colour, who) in ["ours", peer].into_iter().enumerate() {
        for (workload, keys) in KEYS {
            let marks = series(points, &format!("{workload}/{who}"))
                .into_iter()
                .map(&mark);
            lines
                .push(Line::new(format!("{who}, {keys}"), colour, marks).dashed(workload == "new"));
        }
    }
    lines
}

fn rates(title: &str, x: Axis, lines: impl IntoIterator<Item = Line>) -> Option<Section> {
    let chart = Chart::new(x, rate_axis(), lines);
    Some(Section::plot(Plot::charts(title, [chart])))
}

pub fn lanes(results: &Results) -> Option<Section> {
    let x = Axis::at_marks("lanes in use: signatures in each call", whole);
    let lines = beside(SIMD, &results.sweep("lanes")?, rate);
    rates("Throughput against lanes in use", x, lines)
}

pub fn threads(results: &Results) -> Option<Section> {
    let lines = beside(SIMD, &results.sweep("threads")?, rate);
    let x = Axis::at_marks("threads", whole);
    rates("Throughput against threads", x, lines)
}

pub fn large_batches(results: &Results) -> Option<Section> {
    let points = results.sweep("large-batches")?;
    let rows = KEYS.into_iter().filter_map(|(workload, keys)| {
        let [ours, theirs] =
            ["ours", "commonware-batch"].map(|who| series(&points, &format!("{workload}/{who}")));
        let wins = (ours.iter().zip(theirs))
            .filter(|(ours, theirs)| theirs.number("per_second") > ours.number("per_second"));
        let wins = Vec::from_iter(wins.map(|(ours, _)| whole(ours.number("x")))).join(", ");
        let largest = results.verifier(workload, "large-batch-vs-commonware")?;
        let wins = if wins.is_empty() { "none" } else { &wins };
        Some([format!("With {keys}"), wins.to_owned(), largest.ratio()])
    });
    let heading =
        "Workload | Batch sizes at which commonware wins | Ours, × commonware at the largest";
    let x = Axis::at_marks("signatures in each call", whole).logarithmic();
    let lines = beside("commonware-batch", &points, rate);
    Some(rates("Against the batch equation", x, lines)?.and(table(heading, rows)))
}

/// The median, p75 and p99 of records whose `x` is known.
pub fn quantiles(records: &[Record], x: &str) -> [Line; 3] {
    [
        (0, "median", "p50_us"),
        (2, "p75", "p75_us"),
        (1, "p99", "p99_us"),
    ]
    .map(|(colour, name, key)| {
        let mark = |record: &Record| Mark::new(record.number(x), record.number(key));
        Line::new(name, colour, records.iter().map(mark))
    })
}

pub fn latency(results: &Results) -> Option<Section> {
    let points = results.sweep("latency")?;
    let charts = KEYS.map(|(workload, keys)| {
        Chart::new(
            Axis::at_marks("signatures in the call", whole).logarithmic(),
            Axis::linear(&format!("µs for a call, {keys}"), plain).logarithmic(),
            quantiles(&series(&points, &format!("{workload}/ours")), "x"),
        )
    });
    Some(Section::plot(Plot::charts(
        "Latency against batch size",
        charts,
    )))
}

pub fn message_size(results: &Results) -> Option<Section> {
    let points = results.sweep("message-size")?;
    let gigabits = |message: f64| 8.0 * (message + OVERHEAD_BYTES) / 1e9;
    let chart = |y: Axis, unit: &dyn Fn(f64) -> f64| {
        let links = [1.0, 10.0].map(|link: f64| {
            let sizes = series(&points, "new/ours")
                .into_iter()
                .map(|point| point.number("x"));
            let marks = sizes.map(|x| Mark::new(x, link / gigabits(x) * unit(x)));
            Line::reference(&format!("{link} Gbps"), link > 1.0, marks)
        });
        let measured = beside(SIMD, &points, |point| {
            rate(point).times(unit(point.number("x")))
        });
        let x = Axis::at_marks("bytes in the message", whole).logarithmic();
        Chart::new(x, y.logarithmic(), links.into_iter().chain(measured))
    };
    let charts = [
        chart(Axis::linear("Transactions a second", short), &|_| 1.0),
        chart(Axis::linear("Gbps on the link", plain), &gigabits),
    ];
    Some(Section::plot(Plot::charts(
        "One core's throughput against message size",
        charts,
    )))
}

pub fn sustained(results: &Results) -> Option<Section> {
    let seconds = series(&results.sweep("sustained")?, "sustained");
    let row = results.verifier("hot-256", "sustained-vs-short")?;
    let [long, brief] = ["microseconds", "baseline_microseconds"].map(|key| 1e6 / row.number(key));
    let level = [1.0, seconds.len() as f64].map(|second| Mark::new(second, brief));
    let slowest = seconds.iter().map(|second| second.number("per_second"));
    let cells = [brief, long, slowest.fold(f64::INFINITY, f64::min)].map(figure);
    let [brief, long, slowest] = cells;
    let heading =
        "Short runs, a second | Sustained, median second | Slowest second | Sustained, × short";
    let lines = [
        Line::new("short runs", 1, level).dashed(true),
        Line::new("sustained", 0, seconds.into_iter().map(rate)),
    ];
    let plot = rates(
        "All CPUs at work, with hot keys",
        Axis::linear("seconds", whole),
        lines,
    )?;
    Some(plot.and(table(heading, [[brief, long, slowest, row.ratio()]])))
}

pub fn table_size(results: &Results) -> Option<Section> {
    let workloads = [KEYS[0], ("hot-4096", "4,096 hot keys"), KEYS[1]];
    let mut rows = Vec::new();
    let mut chart = |sweep, whose: &str| {
        let points = results.sweep(sweep)?;
        for point in series(&points, "hot-256") {
            let same = |other: &&Record| other.text("shape") == point.text("shape");
            let [a, b, c] = workloads.map(|(workload, _)| {
                let found = series(&points, workload).iter().find(same).copied();
                found
                    .map(|point| figure(1e6 / point.number("per_second")))
                    .unwrap_or_default()
            });
            let default = if point.is("default") {
                ", **the default**"
            } else {
                ""
            };
            let shape = point.text("shape").replace('x', " × ") + default;
            let (size, additions) = (bytes(point.number("x")), whole(point.number("additions")));
            rows.push([whose.to_owned(), shape, size, additions, a, b, c]);
        }
        let lines = workloads
            .iter()
            .enumerate()
            .map(|(colour, (workload, keys))| {
                let mut marks = Vec::from_iter(series(&points, workload).into_iter().map(rate));
                // Of two shapes of one size, the faster is drawn.
                marks.sort_by(|a, b| a.x.total_cmp(&b.x).then(b.y.total_cmp(&a.y)));
                marks.dedup_by_key(|mark| bytes(mark.x));
                Line::new(keys, colour, marks)
            });
        let x = Axis::at_marks(&format!("{}'s tables", whose.to_lowercase()), bytes);
        Some(Chart::new(x.logarithmic(), rate_axis(), lines))
    };
    let charts = [
        chart("key-table", "A key")?,
        chart("base-table", "The base point")?,
    ];
    let heading = "Tables of | Teeth × tables | Size | Additions | 256 hot keys, µs | 4,096 hot keys, µs | New keys, µs";
    let plot = Plot::charts("Throughput against table size", charts);
    Some(Section::plot(plot).and(table(heading, rows)))
}

pub fn hot_keys(results: &Results) -> Option<Section> {
    let points = results.sweep("hot-keys")?;
    let lines = [
        ("default-cache", "default cache", 0),
        ("room-for-all", "with room for every key", 2),
    ];
    let lines = lines.map(|(name, label, colour)| {
        Line::new(label, colour, series(&points, name).into_iter().map(rate))
    });
    let x = Axis::at_marks("keys, signing equally often", whole).logarithmic();
    rates("Throughput against the number of hot keys", x, lines)
}
