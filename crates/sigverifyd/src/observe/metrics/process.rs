//! The `process_*` metrics that Prometheus's client libraries agree on.

use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs};

use procfs_core::FromRead;
use procfs_core::process::Status;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::Page;

#[derive(Debug)]
pub(crate) struct ProcessCollector {
    /// When the process started, as the time since the Unix epoch.
    start_time: Duration,
}

impl ProcessCollector {
    pub(crate) fn new(started: Instant) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start_time = now.saturating_sub(started.elapsed());
        Self { start_time }
    }
}

impl Collector for ProcessCollector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let cpu = ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        page.single("cpu_seconds", "User and system CPU time.", cpu)?;
        let start = ConstGauge::new(self.start_time.as_secs_f64());
        page.single(
            "start_time_seconds",
            "The start, since the Unix epoch.",
            start,
        )?;

        // What cannot be read, or has no limit, is left out.
        let status = Status::from_file("/proc/self/status").ok();
        let bytes = |kib: fn(&Status) -> Option<u64>| Some(kib(status.as_ref()?)? * 1024);
        // The listing includes the descriptor that reads it, so one entry is skipped.
        let open = fs::read_dir("/proc/self/fd").map(|files| files.skip(1).count() as u64);
        let gauges = [
            (
                "resident_memory_bytes",
                "Memory in use.",
                bytes(|status| status.vmrss),
            ),
            (
                "virtual_memory_bytes",
                "Address space in use.",
                bytes(|status| status.vmsize),
            ),
            (
                "virtual_memory_max_bytes",
                "The limit on address space.",
                getrlimit(Resource::As).current,
            ),
            (
                "threads",
                "Threads.",
                status.as_ref().map(|status| status.threads),
            ),
            ("open_fds", "Open file descriptors.", open.ok()),
            (
                "max_fds",
                "The limit on file descriptors.",
                getrlimit(Resource::Nofile).current,
            ),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            value.map_or(Ok(()), |value| page.gauge(name, help, value))
        })
    }
}
