//! A read-only view of the running daemon, for metrics, health checks and logs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use sigverify_base::{Clock, Limits, Nanos};
use sigverify_chain::Chain;
use sigverify_ed25519::SharedTables;
use sigverify_pipeline::{Activity, Of, Snapshot};
use sigverify_quic::ServerState;
use sigverify_xdp::Attachment;

use crate::threads::{Shared, ThreadStatus};
use crate::{OpenDestination, OpenListener, Scheme};

/// What any thread can see of a [`Daemon`](crate::Daemon), even after it has stopped.
pub struct Monitor {
    pub(crate) shared: Arc<Shared>,
    pub(crate) in_force: ArcSwap<InForce>,
    threads: Vec<Arc<ThreadStatus>>,
    activity: Activity,
    chain: Option<Arc<Chain>>,
}

/// What readers are shown of the policy in force.
#[derive(Default)]
pub struct InForce {
    /// Where valid packets go.
    pub destinations: Vec<OpenDestination>,
    /// The limits of each listener, by its number.
    pub limits: Vec<Limits>,
    /// Whether invalid packets are forwarded, and only counted.
    pub forwards_invalid: bool,
}

impl Monitor {
    pub(crate) fn new(
        shared: Arc<Shared>,
        threads: Vec<Arc<ThreadStatus>>,
        chain: Option<Arc<Chain>>,
    ) -> Self {
        Self {
            shared,
            in_force: ArcSwap::default(),
            activity: threads
                .iter()
                .flat_map(|thread| thread.ledgers.clone())
                .collect(),
            threads,
            chain,
        }
    }

    /// The moment from which the pipeline counts its time.
    pub fn clock(&self) -> Instant {
        self.shared.clock
    }

    /// The pipeline's counters, summed over the threads, with what XDP programs have dropped.
    pub fn totals(&self) -> Snapshot {
        let mut totals = self.activity.totals();
        for (listener, refused) in self
            .shared
            .transports
            .xdp
            .iter()
            .flat_map(|xdp| xdp.refused())
        {
            totals.add_refused(listener, refused.packets, refused.bytes);
        }
        totals
    }

    /// The state behind the [chain rules](crate::Spec::chain_rules), whose times count
    /// from [`Self::clock`].
    pub fn chain(&self) -> Option<&Arc<Chain>> {
        self.chain.as_ref()
    }

    /// The busiest senders, and the outcomes of recent signatures.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// The time that each worker's thread has spent verifying and sending.
    pub fn workers(&self) -> impl Iterator<Item = Duration> {
        let workers = self
            .threads
            .iter()
            .filter(|thread| thread.placement.is_worker());
        let busy = |thread: &Arc<ThreadStatus>| {
            let ledgers = thread.ledgers.iter();
            Duration::from_nanos(ledgers.map(|ledger| ledger.snapshot()[Of::BusyNanos]).sum())
        };
        workers.map(busy)
    }

    /// The tables for frequent signers, one set for each NUMA node that has workers.
    pub fn hot_key_tables(&self) -> impl Iterator<Item = &SharedTables> {
        self.shared.tables.iter()
    }

    /// The kernel interfaces that the threads receive with, joined by `+`.
    pub fn io(&self) -> String {
        let mut names: Vec<_> = self.threads.iter().filter_map(|thread| thread.io).collect();
        names.sort_unstable();
        names.dedup();
        names.join("+")
    }

    /// The listeners, in the order of their numbers.
    pub fn listeners(&self) -> &[OpenListener] {
        &self.shared.transports.listeners
    }

    /// The interfaces that are read through AF_XDP.
    pub fn xdp(&self) -> &[Attachment] {
        let xdp = self.shared.transports.xdp.as_ref();
        xdp.map_or(&[], |xdp| &xdp.attachments)
    }

    /// The QUIC listeners, each with its number and its state.
    pub fn quic_listeners(&self) -> impl Iterator<Item = (usize, &OpenListener, &ServerState)> {
        let servers = self.shared.transports.servers.iter();
        servers.map(|(number, state)| (*number, &self.listeners()[*number], &**state))
    }

    /// The policy in force now, which an update may replace.
    pub fn in_force(&self) -> Arc<InForce> {
        self.in_force.load_full()
    }

    /// The first listener that has senders whose destinations are all down, if there is one.
    pub fn listener_without_destination(&self) -> Option<&OpenListener> {
        let in_force = self.in_force();
        let up: Vec<_> = in_force
            .destinations
            .iter()
            .filter(|to| to.is_up())
            .collect();
        let serves = |number, is_staked| {
            up.iter()
                .any(|to| to.spec.listeners.contains(number, is_staked))
        };
        let is_unserved = |&number: &usize| !(serves(number, true) && serves(number, false));
        Some(&self.listeners()[(0..self.listeners().len()).find(is_unserved)?])
    }

    /// Packets that the kernel dropped. QUIC's datagrams don't count, as their senders resend them.
    pub fn socket_drops(&self) -> u64 {
        let listeners = self.listeners().iter();
        let udp = listeners.filter(|listener| listener.endpoint().scheme == Scheme::Udp);
        let xdp = self.shared.transports.xdp.iter().map(|xdp| xdp.drops());
        udp.map(OpenListener::drops).chain(xdp).sum()
    }

    /// Whether [`Daemon::stop`](crate::Daemon::stop) has been called.
    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping.load(Relaxed)
    }

    /// Every packet thread has gone round its loop since this time.
    pub fn oldest_heartbeat(&self) -> Nanos {
        let heartbeats = self.threads.iter().map(|thread| thread.heartbeat.get());
        heartbeats.min().unwrap_or(0)
    }

    /// The names of the packet threads that have stopped making progress.
    pub fn stalled(&self) -> Vec<String> {
        let now = self.clock().now();
        let is_stalled = |thread: &&Arc<ThreadStatus>| {
            Duration::from_nanos(now.saturating_sub(thread.heartbeat.get()))
                > self.shared.spec.stall_timeout
        };
        let stalled = self.threads.iter().filter(is_stalled);
        stalled.map(|thread| thread.placement.name()).collect()
    }
}
