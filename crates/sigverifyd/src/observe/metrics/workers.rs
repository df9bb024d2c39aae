//! The figures of the workers and their verifiers.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_ed25519::SharedTables;
use sigverify_pipeline::{Count, Snapshot};
use sigverify_runtime::{Monitor, VerifierStats};

use super::Page;

pub(crate) fn encode(page: &mut Page, monitor: &Monitor, totals: &Snapshot) -> fmt::Result {
    page.counter(
        "signatures_verified",
        "Signatures checked, good or bad.",
        totals[Count::Signatures],
    )?;
    page.counter("batches", "Batches verified.", totals[Count::Batches])?;
    let busy = monitor
        .workers()
        .enumerate()
        .map(|(number, worker)| ([number], Counter::new(worker.busy.as_secs_f64())));
    page.family(
        "worker_busy_seconds",
        "Time spent verifying and sending; its rate is the busy share.",
        ["worker"],
        busy,
    )?;
    verifiers(page, monitor)
}

fn verifiers(page: &mut Page, monitor: &Monitor) -> fmt::Result {
    let verifiers = Vec::from_iter(monitor.workers().map(|worker| worker.verifier));
    for &(name, help, figure) in VerifierStats::METRICS {
        page.counter(name, help, verifiers.iter().map(figure).sum::<u64>())?;
    }
    let tables = || monitor.hot_key_tables();
    page.gauge(
        "hot_key_tables",
        "Tables held, on all NUMA nodes together.",
        tables().map(SharedTables::hot_key_count).sum(),
    )?;
    page.gauge(
        "hot_key_memory_bytes",
        "The memory of those tables.",
        tables().map(SharedTables::memory_bytes).sum(),
    )
}
