//! The state of the daemon as a whole, of its workers, and of its guard.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use sigverify_ed25519::SharedTables;

use super::page::{Page, export};
use crate::observe::figures::Figures;
use crate::observe::log;
use crate::observe::status::Status;

pub(super) fn encode(page: &mut Page, status: &Status, figures: &Figures) -> fmt::Result {
    let (build, monitor) = (&figures.build, &status.monitor);
    let (reloads, rejects) = (&status.reloads, &status.rejects);
    export! { page:
        /// What is in use.
        Gauge build_info[version, backend, io, rule] =
            [([&build.version, &build.backend, &build.io, &build.rule], 1)];
        /// Time since the start.
        Gauge uptime_seconds = figures.uptime;
        /// 1 while malformed and forged packets are forwarded.
        Gauge observing = figures.is_observing;
        /// Packet threads that make no progress.
        Gauge stalled_threads = figures.stalled_threads;
        /// Log lines lost because nothing was reading them.
        Counter log_lines_dropped = log::dropped_lines();
        /// Attempts to reload the settings.
        Counter config_reloads[result] =
            [(["ok"], reloads.ok.get()), (["failed"], reloads.failed.get())];
        /// 0 while the last attempt to reload has failed.
        Gauge config_last_reload_successful = !reloads.last_failed.load(Relaxed);
        /// Rejected packets that were chosen for the capture.
        Counter rejects_recorded[result] =
            [(["written"], rejects.written.load(Relaxed)), (["lost"], rejects.lost.load(Relaxed))];
        /// Time spent verifying and sending; its rate is the busy share.
        Counter worker_busy_seconds[worker] =
            (0..).map(|number| [number]).zip(figures.workers.iter().copied());
        /// Tables held, on all NUMA nodes together.
        Gauge hot_key_tables = figures.verifiers.hot_keys;
        /// The memory of those tables.
        Gauge hot_key_memory_bytes =
            monitor.hot_key_tables().map(SharedTables::memory_bytes).sum::<u64>();
    }
    let Some(guard) = status.guard.status() else {
        return Ok(());
    };
    let packets = guard.report.packets;
    export! { page:
        /// 1 while the guard is alive and sends new senders to the daemon.
        Gauge guard_diverted = guard.is_diverting();
        /// Time since the guard last reported.
        Gauge guard_report_age_seconds = guard.age;
        /// Packets to the validator's ports that went by way of the daemon.
        Counter guard_steered_packets =
            packets.map(|packets| packets.steered.saturating_add(packets.handshakes));
        /// Packets that went to the validator directly.
        Counter guard_bypassed_packets = packets.map(|packets| packets.bypassed);
    }
    Ok(())
}
