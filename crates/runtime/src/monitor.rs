//! A read-only view of the running daemon, for metrics, health checks and logs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use sigverify_chain::Chain;
use sigverify_ed25519::SharedTables;
use sigverify_pipeline::{Activity, Clock, Count, Counters, Listeners, Nanos, Snapshot};
use sigverify_quic::{Hint, ServerStats};
use sigverify_xdp::{Attachment, Refused};

use crate::hot_keys::NodeTables;
use crate::threads::{ThreadStatus, VerifierStats};
use crate::transport::Transports;
use crate::{Endpoint, OpenDestination, OpenListener, Scheme};

/// What any thread can see of a [`Daemon`](crate::Daemon), even after it has stopped.
pub struct Monitor {
    pub(crate) threads: Vec<Arc<ThreadStatus>>,
    pub(crate) transports: Arc<Transports>,
    pub(crate) tables: Arc<NodeTables>,
    pub(crate) chain: Option<Arc<Chain>>,
    pub(crate) destinations: ArcSwap<Vec<OpenDestination>>,
    pub(crate) forwards_invalid: AtomicBool,
    pub(crate) clock: Instant,
    pub(crate) stall_timeout: Duration,
    pub(crate) stopping: Arc<AtomicBool>,
}

/// One worker's figures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// The time that its thread has spent verifying and sending.
    pub busy: Duration,
    /// Its verifier's own figures.
    pub verifier: VerifierStats,
}

impl Monitor {
    /// The moment from which the pipeline counts its time.
    pub fn clock(&self) -> Instant {
        self.clock
    }

    /// The pipeline's counters, summed over the threads.
    pub fn totals(&self) -> Snapshot {
        // The last stage comes first, so that a packet in flight is not seen to end before it arrives.
        let threads = || self.threads.iter();
        let owners = threads().filter_map(|thread| thread.owner.as_deref());
        let workers = threads().filter_map(|thread| thread.worker.as_deref());
        let intakes = threads().filter_map(|thread| thread.intake.as_deref());
        let xdp = Counters::default();
        for (_, refused) in self.refused_by_xdp() {
            xdp.add_refused_by_transport(refused.packets, refused.bytes);
        }
        owners.chain(workers).chain(intakes).chain([&xdp]).collect()
    }

    /// The state behind the [chain rules](crate::Spec::chain_rules), whose times count
    /// from [`Self::clock`].
    pub fn chain(&self) -> Option<&Arc<Chain>> {
        self.chain.as_ref()
    }

    /// The busiest senders, and the outcomes of recent signatures.
    pub fn activity(&self) -> Activity {
        (self.threads.iter().flat_map(|thread| &thread.activity))
            .cloned()
            .collect()
    }

    /// In the order of their numbers.
    pub fn workers(&self) -> impl Iterator<Item = WorkerStats> {
        self.threads.iter().filter_map(|thread| {
            let roles = [thread.worker.as_deref()?].into_iter();
            let counters: Snapshot = roles.chain(thread.owner.as_deref()).collect();
            Some(WorkerStats {
                busy: Duration::from_nanos(counters[Count::BusyNanos]),
                verifier: thread.verifier.snapshot(),
            })
        })
    }

    /// The tables for frequent signers, one set for each NUMA node that has workers.
    pub fn hot_key_tables(&self) -> impl Iterator<Item = &SharedTables> {
        self.tables.iter()
    }

    /// The kernel interfaces that the threads receive with, joined by `+`.
    pub fn io(&self) -> String {
        let mut names = Vec::from_iter(self.threads.iter().filter_map(|thread| thread.io));
        names.sort_unstable();
        names.dedup();
        names.join("+")
    }

    /// In the order of their numbers.
    pub fn listeners(&self) -> &[OpenListener] {
        &self.transports.listeners
    }

    /// The interfaces that are read through AF_XDP.
    pub fn xdp(&self) -> &[Attachment] {
        (self.transports.xdp.as_ref()).map_or(&[], |xdp| &xdp.attachments)
    }

    /// What XDP programs have dropped, each with the number of the listener that it was sent to.
    /// It is part of [`Self::totals`], but not of [`Self::activity`].
    pub fn refused_by_xdp(&self) -> impl Iterator<Item = (usize, Refused)> {
        self.transports.xdp.iter().flat_map(|xdp| xdp.refused())
    }

    /// The QUIC listeners, each with its figures.
    pub fn quic_listeners(&self) -> impl Iterator<Item = (&OpenListener, ServerStats)> {
        let servers = self.transports.quic.servers();
        servers.map(|(number, state)| (&self.listeners()[number], state.stats()))
    }

    /// For each QUIC listener, the latest datagram or handshake to fail for each cause
    /// since this was last called.
    pub fn take_quic_hints(&self) -> impl Iterator<Item = (Endpoint, Hint)> {
        self.transports.quic.servers().flat_map(|(number, state)| {
            let listener = self.listeners()[number].endpoint();
            state
                .take_hints()
                .into_iter()
                .map(move |hint| (listener, hint))
        })
    }

    /// The destinations as they are now. An update may replace them.
    pub fn destinations(&self) -> Arc<Vec<OpenDestination>> {
        self.destinations.load_full()
    }

    /// The first listener that has senders whose destinations are all down, if there is one.
    pub fn listener_without_destination(&self) -> Option<&OpenListener> {
        let destinations = self.destinations();
        let up = destinations.iter().filter(|to| to.is_up());
        let served = up.fold(Listeners::NONE, |set, to| set.union(to.spec.listeners));
        let is_served = |number| served.contains(number, true) && served.contains(number, false);
        let mut listeners = self.listeners().iter().enumerate();
        listeners.find_map(|(number, listener)| (!is_served(number)).then_some(listener))
    }

    /// Packets that the kernel dropped. QUIC's datagrams don't count, as their senders resend them.
    pub fn socket_drops(&self) -> u64 {
        let listeners = self.listeners().iter();
        let udp = listeners.filter(|listener| listener.endpoint().scheme == Scheme::Udp);
        let xdp = self.transports.xdp.iter().map(|xdp| xdp.drops());
        udp.map(OpenListener::drops).chain(xdp).sum()
    }

    /// The [`Policy::forward_invalid`](crate::Policy::forward_invalid) in force.
    pub fn forwards_invalid(&self) -> bool {
        self.forwards_invalid.load(Relaxed)
    }

    /// Whether [`Daemon::stop`](crate::Daemon::stop) has been called.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Every packet thread has gone round its loop since this time.
    pub fn oldest_heartbeat(&self) -> Nanos {
        let heartbeats = self.threads.iter().map(|thread| thread.heartbeat.get());
        heartbeats.min().unwrap_or(0)
    }

    /// The names of the packet threads that have stopped making progress.
    pub fn stalled(&self) -> Vec<&str> {
        let now = self.clock.now();
        let is_stalled = |thread: &&Arc<ThreadStatus>| {
            Duration::from_nanos(now.saturating_sub(thread.heartbeat.get())) > self.stall_timeout
        };
        let stalled = self.threads.iter().filter(is_stalled);
        stalled.map(|thread| thread.name.as_str()).collect()
    }
}
