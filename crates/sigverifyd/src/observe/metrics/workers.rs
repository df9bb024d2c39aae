//! The figures of the workers and their verifiers.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_ed25519::SharedTables;
use sigverify_runtime::Monitor;

use super::Page;

pub(crate) fn encode(page: &mut Page, monitor: &Monitor) -> fmt::Result {
    let busy = monitor
        .workers()
        .enumerate()
        .map(|(number, busy)| ([number], Counter::new(busy.as_secs_f64())));
    page.family(
        "worker_busy_seconds",
        "Time spent verifying and sending; its rate is the busy share.",
        ["worker"],
        busy,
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
