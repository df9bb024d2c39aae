//! The `process_*` metrics that Prometheus's client libraries agree on.

use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs};

use procfs_core::FromRead;
use procfs_core::process::Status;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::page::{Page, export};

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
    /// What cannot be read, or has no limit, is left out.
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        let status = Status::from_file("/proc/self/status").ok();
        let bytes = |kib: fn(&Status) -> Option<u64>| Some(kib(status.as_ref()?)? * 1024);
        // The listing includes the descriptor that reads it, so one entry is skipped.
        let open = fs::read_dir("/proc/self/fd").map(|files| files.skip(1).count() as u64);
        export! { page:
            /// User and system CPU time.
            Counter cpu_seconds = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).ok();
            /// The start, since the Unix epoch.
            Gauge start_time_seconds = self.start_time;
            /// Memory in use.
            Gauge resident_memory_bytes = bytes(|status| status.vmrss);
            /// Address space in use.
            Gauge virtual_memory_bytes = bytes(|status| status.vmsize);
            /// The limit on address space.
            Gauge virtual_memory_max_bytes = getrlimit(Resource::As).current;
            /// Threads.
            Gauge threads = status.as_ref().map(|status| status.threads);
            /// Open file descriptors.
            Gauge open_fds = open.ok();
            /// The limit on file descriptors.
            Gauge max_fds = getrlimit(Resource::Nofile).current;
        }
        Ok(())
    }
}
