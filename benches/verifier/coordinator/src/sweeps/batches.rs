//! How many signatures go into one call, from one to thousands.

use anyhow::Result;
use sigverify_ed25519::Backend;

use super::{Bench, Cell, Findings, ours_and_simd, rates};
use crate::comparison::Row;
use crate::contenders::Build::{Native, Ordinary, Others};
use crate::contenders::ours;
use crate::rounds::Heat;
use crate::statistics::{median, quantiles, rounded};
use crate::workload::{HOT, NEW};

/// Times `count` calls in each round.
fn calls(count: usize) -> impl Fn(Heat, usize) -> Heat {
    move |heat, batch| Heat {
        batch,
        signatures: count * batch,
        ..heat
    }
}

pub fn lanes(bench: &Bench) -> Result<Findings> {
    let lanes = [1, 2, 3, 4, 5, 6, 7, 8];
    bench.grid(&ours_and_simd(), &lanes, calls(128), rates)
}

pub fn latency(bench: &Bench) -> Result<Findings> {
    let point = |cell: &Cell| {
        let replies = cell.rounds.replies(cell.contender);
        let calls = replies.flat_map(|reply| &reply.calls);
        let micros = calls.map(|call| 1e6 * call.as_secs_f64());
        let [p50, p75, p99] = quantiles(micros, [0.5, 0.75, 0.99]).map(rounded);
        cell.point()
            .with("p50_us", p50)
            .with("p75_us", p75)
            .with("p99_us", p99)
    };
    let sizes = [1, 2, 4, 8, 16, 32, 64, 128, 256];
    bench.grid(&[("ours", vec![ours()])], &sizes, calls(96), |cells| {
        cells.iter().map(point).collect()
    })
}

pub fn single(bench: &Bench) -> Result<Findings> {
    let both_builds = |name| (name, vec![Ordinary.of(name), Native.of(name)]);
    let mut series = Vec::from(ours_and_simd());
    if Backend::avx512().is_some() {
        series.push(("ours-avx2", vec![Ordinary.of("avx2")]));
    }
    if Backend::best() != Backend::portable() {
        series.push(("ours-portable", vec![Ordinary.of("portable")]));
    }
    series.extend(["ed25519-dalek", "solana-ed25519", "solana-ed25519-simd0376"].map(both_builds));
    if Others.exists() {
        series.extend(["aws-lc", "commonware"].map(|name| (name, vec![Others.of(name)])));
    }
    bench.grid(&series, &[1], calls(512), |cells| {
        let mut findings = rates(cells);
        for (workload, target, aim) in [(HOT, 4.5, Some(6.0)), (NEW, 1.8, None)] {
            let row = |label, is_peer: fn(&str) -> bool| {
                against_fastest(cells, workload.name, 1, label, is_peer)
            };
            // Without the other peers, the fastest here might not be the fastest.
            if Others.exists() {
                findings
                    .rows
                    .extend(row("single-vs-fastest-peer", is_any_peer));
            }
            if let Some(mut row) = row("single-vs-ed25519-dalek", |series| {
                series == "ed25519-dalek"
            }) {
                if Backend::avx512().is_some() {
                    (row.target, row.aim) = (Some(target), aim);
                }
                findings.rows.push(row);
            }
        }
        findings
    })
}

pub fn large(bench: &Bench) -> Result<Findings> {
    const LARGEST: usize = 65_536;
    let series = [
        ("ours", vec![ours()]),
        ("commonware-batch", vec![Others.of("commonware-batch")]),
    ];
    let vary = |heat: Heat, batch: usize| Heat {
        batch,
        signatures: batch.max(heat.signatures),
        ..heat
    };
    let sizes = [64, 256, 1024, 4096, 16_384, LARGEST];
    bench.grid(&series, &sizes, vary, |cells| {
        let label = "large-batch-vs-commonware";
        let row = |workload| against_fastest(cells, workload, LARGEST, label, is_any_peer);
        let mut findings = rates(cells);
        findings
            .rows
            .extend([HOT.name, NEW.name].into_iter().filter_map(row));
        findings
    })
}

fn is_any_peer(series: &str) -> bool {
    !series.starts_with("ours")
}

/// Returns our ratio at `x` to the fastest of the series that `is_peer` picks.
fn against_fastest(
    cells: &[Cell],
    workload: &str,
    x: usize,
    label: &str,
    is_peer: fn(&str) -> bool,
) -> Option<Row> {
    let cells = || {
        cells
            .iter()
            .filter(|cell| cell.workload == workload && cell.x == x)
    };
    let typical = |cell: &Cell| median(cell.nanos().into_iter());
    let ours = cells().find(|cell| cell.series == "ours")?;
    let peers = cells().filter(|cell| is_peer(cell.series));
    let peer = peers.min_by(|a, b| typical(a).total_cmp(&typical(b)))?;
    let name = format!("verifier/{workload}/{}-{label}", Backend::best().name());
    Some(Row::new(
        &name,
        &ours.nanos(),
        peer.contender,
        &peer.nanos(),
    ))
}
