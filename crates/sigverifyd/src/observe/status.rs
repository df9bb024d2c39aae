//! The figures that the binary keeps beside the runtime's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use sigverify_base::Counter;
use sigverify_chain_feed::Feed;
use sigverify_runtime::{Daemon, Monitor};

use super::gain::LeaderWindow;
use super::guard::GuardLink;
use super::rejects::RejectCounts;
use crate::config::stakes::StakeMap;

/// All that the metrics and the health checks read.
pub(crate) struct Status {
    pub daemon: Arc<Daemon>,
    pub monitor: Arc<Monitor>,
    pub guard: GuardLink,
    /// Set as soon as a signal asks for the stop, while senders are still served.
    pub is_stopping: AtomicBool,
    pub reloads: Reloads,
    pub rejects: Arc<RejectCounts>,
    pub stakes: StakeStatus,
    pub chain: Option<Arc<Feed>>,
    pub last_leader_window: ArcSwapOption<LeaderWindow>,
    /// Whether senders and signatures are shown to clients that are not on loopback.
    pub allow_remote_activity: AtomicBool,
}

impl Status {
    pub(crate) fn new(daemon: &Arc<Daemon>, chain: Option<Arc<Feed>>) -> Self {
        Self {
            daemon: Arc::clone(daemon),
            monitor: Arc::clone(daemon.monitor()),
            guard: GuardLink::default(),
            is_stopping: AtomicBool::new(false),
            reloads: Reloads::default(),
            rejects: Arc::default(),
            stakes: StakeStatus::default(),
            chain,
            last_leader_window: ArcSwapOption::empty(),
            allow_remote_activity: AtomicBool::new(false),
        }
    }
}

#[derive(Default)]
pub(crate) struct Reloads {
    pub ok: Counter,
    pub failed: Counter,
    pub last_failed: AtomicBool,
}

impl Reloads {
    pub(crate) fn count(&self, ok: bool) {
        self.last_failed.store(!ok, Relaxed);
        if ok { &self.ok } else { &self.failed }.add(1);
    }
}

#[derive(Default)]
pub(crate) struct StakeStatus {
    /// Keys that count as staked.
    pub peers: Counter,
    /// The cluster's stakes without overrides, and their sum.
    pub cluster: ArcSwap<StakeMap>,
    pub total: Counter,
    pub override_count: Counter,
    pub threshold: Counter,
    pub rpc: StakeSourceStatus,
    pub overrides: StakeSourceStatus,
}

impl StakeStatus {
    /// The sources that are configured, each with its name.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&'static str, &StakeSourceStatus)> {
        let sources = [("rpc", &self.rpc), ("overrides", &self.overrides)];
        sources
            .into_iter()
            .filter(|(_, source)| source.in_use.load(Relaxed))
    }
}

#[derive(Default)]
pub(crate) struct StakeSourceStatus {
    pub in_use: AtomicBool,
    pub successes: Counter,
    pub failures: Counter,
    pub last_success: ArcSwapOption<SystemTime>,
}

impl StakeSourceStatus {
    pub(crate) fn age(&self) -> Option<Duration> {
        Some(self.last_success.load_full()?.elapsed().unwrap_or_default())
    }
}
