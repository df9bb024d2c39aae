//! The figures of the workers and their verifiers.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_ed25519::{SharedTables, Stats};
use sigverify_pipeline::{Count, Snapshot};
use sigverify_runtime::Monitor;

use super::Page;

pub fn encode(page: &mut Page, monitor: &Monitor, totals: &Snapshot) -> fmt::Result {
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
    let sum = |figure: fn(&Stats) -> u64| -> u64 { verifiers.iter().map(figure).sum() };
    let mut counter = |name, help, figure| page.counter(name, help, sum(figure));
    counter("lanes_run", "Vector lanes computed.", |stats| {
        stats.lanes_run
    })?;
    counter(
        "lanes_used",
        "Those of them that held a signature.",
        |stats| stats.lanes_used,
    )?;
    counter(
        "hot_key_hits",
        "Signatures whose key had a table.",
        |stats| stats.hits,
    )?;
    counter(
        "hot_key_misses",
        "Signatures whose key had none.",
        |stats| stats.misses,
    )?;
    counter("hot_key_tables_built", "Tables built.", |stats| {
        stats.tables_built
    })?;
    counter(
        "hot_key_evictions",
        "Tables that gave way to another.",
        |stats| stats.evictions,
    )?;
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
