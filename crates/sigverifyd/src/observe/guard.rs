//! What the guard tells the daemon, four times a second, in `POST /guard`.
//!
//! The guard serves no port, so the daemon shows its state in the metrics. The daemon in turn
//! learns when it has stake, and when it has been bypassed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use serde::{Deserialize, Serialize};
use sigverify_quic::{ResetSecret, boot_id};
use sigverify_runtime::Daemon;
use tracing::info;

/// The kernel ends a diversion this long after the guard last renewed it. So a guard that has
/// been silent for as long is taken for dead.
pub(crate) const LEASE: Duration = Duration::from_secs(5);

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct GuardReport {
    /// Whether new senders go to the daemon.
    pub diverted: bool,
    /// Why they don't, if the guard knows of a cause.
    pub problem: Option<String>,
    /// On one host, each of the validator's ports, with the daemon's that stands in for it.
    pub steered_ports: Vec<(u16, u16)>,
    /// For how long the validator has given new connections of the daemon their stake.
    pub staked_for: Option<Duration>,
    /// `None` if the guard cannot use nftables, which only one host needs.
    pub packets: Option<PacketCounts>,
}

/// The packets that other hosts have sent to the validator's ports.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct PacketCounts {
    /// The packets of handshakes that were steered to the daemon.
    pub handshakes: u64,
    /// The packets of the daemon's established connections. With two hosts, the packets that the
    /// daemon sent.
    pub steered: u64,
    /// The packets that went to the validator directly.
    pub bypassed: u64,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct GuardRequest {
    pub report: GuardReport,
    /// The kernel's boot ID, by which a guard shows that it is on the daemon's host. The
    /// client's address could not show that, since a proxy on this host may relay for anyone.
    pub boot_id: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct GuardReply {
    /// Given only to a guard on this host.
    pub reset_secret: Option<ResetSecret>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct GuardStatus {
    pub report: GuardReport,
    pub age: Duration,
}

impl GuardStatus {
    pub(crate) fn is_alive(&self) -> bool {
        self.age < LEASE
    }

    pub(crate) fn is_diverting(&self) -> bool {
        self.is_alive() && self.report.diverted
    }
}

#[derive(Default)]
pub(crate) struct GuardLink {
    latest: ArcSwapOption<(Instant, GuardReport)>,
    /// Whether a guard on this host last said that it steers senders here.
    is_steered: AtomicBool,
}

impl GuardLink {
    /// `None` until a guard has reported.
    pub(crate) fn status(&self) -> Option<GuardStatus> {
        let (time, report) = &*self.latest.load_full()?;
        Some(GuardStatus {
            report: report.clone(),
            age: time.elapsed(),
        })
    }

    pub(super) fn receive(&self, request: GuardRequest, daemon: &Daemon) -> GuardReply {
        let (report, now) = (request.report, Instant::now());
        let is_local = request.boot_id.is_some() && request.boot_id == boot_id().ok();
        // After a bypass on this host, senders that reconnect reach the validator, so their
        // connections are closed. With two hosts they would only come back here, since they keep an
        // advertised address for minutes.
        if is_local && self.is_steered.swap(report.diverted, Relaxed) && !report.diverted {
            info!("the guard has bypassed the daemon, so its senders are told to reconnect");
            daemon.close_connections();
        }
        if !report.diverted
            && let Some(staked) = report.staked_for.and_then(|time| now.checked_sub(time))
        {
            let in_force = daemon.monitor().in_force();
            for pool in in_force.destinations.iter().filter_map(|to| to.quic()) {
                pool.redial_older_than(staked);
            }
        }
        self.latest.store(Some((now, report).into()));
        GuardReply {
            reset_secret: is_local.then(|| daemon.spec().identity.reset_secret()),
        }
    }
}
