//! The handle that starts, updates and stops the daemon.

use std::iter::from_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use crossbeam_channel::RecvTimeoutError;
use sigverify_chain::Chain;
use sigverify_ed25519::HotKey;
use sigverify_pipeline::{Outcome, Pipeline, RejectObserver};
use sigverify_quic::Stakes;

use crate::hot_keys::{NodeTables, preload_warning};
use crate::threads::{Command, Shared, Threads};
use crate::transport::Transports;
use crate::{Monitor, OpenDestination, Policy, Spec, Warning, lock};

/// How long packets are kept from a new destination that has yet to answer.
const CONNECT_TIME: Duration = Duration::from_secs(1);

/// A daemon with its sockets and threads. Dropping it [stops](Self::stop) it.
pub struct Daemon {
    spec: Arc<Spec>,
    monitor: Arc<Monitor>,
    threads: Threads,
    /// Held while the policy changes, so that updates and the stop take turns.
    updating: Mutex<()>,
}

impl Daemon {
    /// Binds the listeners, opens the destinations and sets the threads up.
    /// Packets wait in the sockets until [`Self::start`].
    pub fn open(spec: Spec) -> anyhow::Result<(Self, Vec<Warning>)> {
        let (spec, mut warnings) = (Arc::new(spec), Vec::new());
        let addresses = spec.listeners.iter().map(|own| own.endpoint.address);
        spec.policy.check(&Vec::from_iter(addresses))?;
        let transports = Arc::new(Transports::open(Arc::clone(&spec), &mut warnings)?);
        let (clock, stopping) = (Instant::now(), Arc::<AtomicBool>::default());
        let tables = Arc::new(NodeTables::new(&spec));
        let chain = (spec.chain_rules).then(|| Arc::new(Chain::new(rand::random())));
        let shared = Shared {
            spec: Arc::clone(&spec),
            transports: Arc::clone(&transports),
            pipeline: Pipeline::with_chain(&spec.pipeline(), rand::random(), chain.clone()),
            tables: Arc::clone(&tables),
            clock,
            stopping: Arc::clone(&stopping),
        };
        let threads = Threads::spawn(shared, &mut warnings)?;
        let monitor = Arc::new(Monitor {
            threads: threads.statuses(),
            transports,
            tables,
            chain,
            destinations: Default::default(),
            forwards_invalid: Default::default(),
            clock,
            stall_timeout: spec.stall_timeout,
            stopping,
        });
        let daemon = Self {
            spec,
            monitor,
            threads,
            updating: Mutex::default(),
        };
        // What gathered in inherited sockets is safest there until it can be sent on.
        let has_backlog = (daemon.spec.listeners.iter()).any(|own| !own.sockets.is_empty());
        daemon.apply(&daemon.spec.policy, has_backlog)?;
        Ok((daemon, warnings))
    }

    /// From now on, a packet sent to any listener will be handled.
    pub fn start(&self) {
        self.threads.send_to_all(|| Command::Start);
    }

    /// The spec that it was opened with.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// What it is doing.
    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    /// Replaces the stakes of QUIC peers, for open connections too.
    pub fn set_stakes(&self, stakes: Arc<Stakes>) {
        for (_, server) in self.monitor.transports.quic.servers() {
            server.set_stakes(Arc::clone(&stakes));
        }
    }

    /// Closes the connections that QUIC senders have now, within a tenth of a second.
    pub fn close_connections(&self) {
        for (_, server) in self.monitor.transports.quic.servers() {
            server.close_connections();
        }
    }

    /// Shows `observer` the packets that are rejected from now on.
    pub fn set_reject_observer(
        &self,
        observer: Option<Arc<dyn RejectObserver>>,
    ) -> anyhow::Result<()> {
        if let Some(xdp) = &self.monitor.transports.xdp {
            let wants_refused = observer
                .as_ref()
                .is_some_and(|own| own.wants(Outcome::Refused));
            xdp.set_refusals_observed(wants_refused)?;
        }
        (self.threads).send_to_all(|| Command::SetRejectObserver(observer.clone()));
        self.barrier()
    }

    /// Replaces the policy while packets flow, and returns once every thread follows it.
    pub fn update(&self, policy: &Policy) -> anyhow::Result<Vec<Warning>> {
        let stalled = self.monitor.stalled().join(", ");
        ensure!(stalled.is_empty(), "threads are stalled: {stalled}");
        // Only now is the port known of a listener that let the kernel choose.
        let listeners = self.monitor.listeners().iter();
        policy.check(&Vec::from_iter(listeners.map(|own| own.endpoint().address)))?;
        self.apply(policy, true)?;

        self.barrier()?;
        Ok(Vec::from_iter(self.preload(&policy.hot_keys)))
    }

    /// Waits until every thread has carried out the commands sent so far.
    fn barrier(&self) -> anyhow::Result<()> {
        let (barrier, passed) = crossbeam_channel::bounded::<()>(0);
        (self.threads).send_to_all(move || Command::Barrier(barrier.clone()));
        ensure!(
            passed.recv_timeout(self.spec.stall_timeout) != Err(RecvTimeoutError::Timeout),
            "a packet thread is stalled; the others follow the change already"
        );
        Ok(())
    }

    /// Tells the threads to follow `policy`. After an error nothing has changed.
    fn apply(&self, policy: &Policy, await_destinations: bool) -> anyhow::Result<()> {
        let _updating = lock(&self.updating);
        ensure!(!self.monitor.is_stopping(), "the daemon is stopping");
        let (old, workers) = (self.monitor.destinations(), self.spec.layout.workers());
        let transports = &self.monitor.transports;
        let new = OpenDestination::open_all(&policy.destinations, &old, transports, workers)?;
        if let Some(xdp) = &transports.xdp {
            xdp.set_rules(&policy.source_rules)?;
        }

        let key = |to: &OpenDestination| (to.endpoint(), to.spec.listeners);
        if !new.iter().map(key).eq(old.iter().map(key)) {
            let routes = |worker| Vec::from_iter(new.iter().map(|to| to.route(worker)));
            let routes = Vec::from_iter((0..workers).map(routes));
            if await_destinations {
                await_added(&new, &old);
            }
            for (worker, routes) in self.threads.workers().zip(routes) {
                worker.send(Command::SetRoutes(routes));
            }
        }
        new.iter().for_each(|to| to.state.set_rate(to.spec.rate));
        let mut rules = policy.source_rules.clone();
        for (number, server) in transports.quic.servers() {
            server.set_limits(policy.limits[number].quic);
            rules = rules.with_flow_control(number, policy.limits[number].unstaked_rate);
        }
        let rules = Arc::new(rules);
        (self.threads).send_to_all(|| Command::SetRules(Arc::clone(&rules)));
        (self.threads).send_to_all(|| Command::SetForwardInvalid(policy.forward_invalid));
        (self.monitor.forwards_invalid).store(policy.forward_invalid, Relaxed);
        self.monitor.destinations.store(Arc::new(new));
        Ok(())
    }

    /// Workers that are too busy to finish in time go on afterwards.
    fn preload(&self, keys: &[[u8; 32]]) -> Option<Warning> {
        if keys.is_empty() {
            return None;
        }
        let deadline = Instant::now() + self.spec.stall_timeout;
        let shared = Arc::<[_]>::from(keys);
        let (reply, replies) = crossbeam_channel::unbounded();
        for worker in self.threads.one_worker_per_node() {
            worker.send(Command::Preload(Arc::clone(&shared), reply.clone()));
        }
        drop(reply);
        let preloaded = from_fn(|| replies.recv_deadline(deadline).ok()).min()?;
        preload_warning(preloaded, keys.len())
    }

    /// The hot keys of every NUMA node, leaving out a node whose worker is stuck on them.
    pub fn hot_keys(&self) -> Vec<HotKey> {
        let (reply, replies) = crossbeam_channel::unbounded();
        for worker in self
            .threads
            .one_worker_per_node()
            .filter(|worker| !worker.is_stuck())
        {
            worker.send(Command::ReportHotKeys(reply.clone()));
        }
        drop(reply);
        let deadline = Instant::now() + self.spec.stall_timeout;
        (from_fn(|| replies.recv_deadline(deadline).ok()).flatten()).collect()
    }

    /// Waits until a packet thread dies, and says why it did.
    pub async fn failure(&self) -> anyhow::Error {
        self.threads.failure().await
    }

    /// Stops receiving, waits until every packet has its outcome, and joins the threads.
    /// It fails, in bounded time, if a thread is stuck or has died.
    pub fn stop(&self) -> anyhow::Result<()> {
        let _updating = lock(&self.updating);
        self.monitor.stopping.store(true, Relaxed);
        let spec = &self.spec;
        let slack = spec.client_options.linger + spec.stall_timeout + Duration::from_secs(1);
        self.threads.join(spec.pipeline.longest_drain() + slack)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if !self.monitor.is_stopping() {
            // A caller that wants the error calls `stop` itself.
            let _ = self.stop();
        }
    }
}

/// Gives the added destinations a moment to connect, so that packets need not wait in a queue.
fn await_added(new: &[OpenDestination], old: &[OpenDestination]) {
    let deadline = Instant::now() + CONNECT_TIME;
    let is_added = |to: &&OpenDestination| old.iter().all(|old| old.endpoint() != to.endpoint());
    while !new.iter().filter(is_added).all(OpenDestination::is_up) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
}
