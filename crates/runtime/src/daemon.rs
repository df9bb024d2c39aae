//! The handle that starts, updates and stops the daemon.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_base::Clock;
use sigverify_chain::Chain;
use sigverify_pipeline::{Control, Pipeline};
use sigverify_quic::Stakes;

use crate::hot_keys::{NodeTables, preload};
use crate::monitor::InForce;
use crate::threads::{Shared, Threads};
use crate::transport::{Egress, Transports};
use crate::{Monitor, OpenDestination, Policy, Spec, Warning, lock};

/// How long a change of policy waits for a new destination to connect.
const CONNECT_TIME: Duration = Duration::from_secs(1);

/// A daemon with its sockets and threads. Dropping it [stops](Self::stop) it.
pub struct Daemon {
    monitor: Arc<Monitor>,
    threads: Threads,
    /// Held while the policy changes, so that updates and the stop take turns. No packet thread
    /// takes it.
    control: Mutex<Control>,
}

impl Daemon {
    /// Binds the listeners, opens the destinations and sets the threads up.
    /// Packets wait in the sockets until [`Self::start`].
    pub fn open(spec: Spec) -> anyhow::Result<(Self, Vec<Warning>)> {
        let mut warnings = Vec::new();
        let chain = spec
            .chain_rules
            .then(|| Arc::new(Chain::new(rand::random())));
        let (pipeline, control) = Pipeline::new(&spec.pipeline, rand::random(), chain.clone());
        let shared = Arc::new(Shared {
            transports: Transports::open(&spec, &mut warnings)?,
            tables: NodeTables::new(&spec),
            spec,
            clock: Instant::now(),
            has_started: false.into(),
            is_stopping: false.into(),
        });
        let threads = Threads::spawn(&shared, pipeline, &mut warnings)?;
        let daemon = Self {
            monitor: Arc::new(Monitor::new(shared, threads.statuses(), chain)),
            threads,
            control: Mutex::new(control),
        };
        // Inherited sockets may hold packets already. Those are safest in the sockets until the
        // destinations have connected.
        let spec = daemon.spec();
        let has_backlog = spec
            .listeners
            .iter()
            .any(|listener| !listener.sockets.is_empty());
        daemon.apply(&spec.policy, has_backlog)?;
        Ok((daemon, warnings))
    }

    /// From now on, a packet sent to any listener will be handled.
    pub fn start(&self) {
        self.monitor.shared.has_started.store(true, Relaxed);
    }

    /// The spec that it was opened with.
    pub fn spec(&self) -> &Spec {
        &self.monitor.shared.spec
    }

    /// Returns the handle for reading counters and health.
    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    /// Replaces the stakes of QUIC peers, for open connections too.
    pub fn set_stakes(&self, stakes: Arc<Stakes>) {
        for (_, server) in &self.monitor.shared.transports.servers {
            server.set_stakes(Arc::clone(&stakes));
        }
    }

    /// Closes the connections that QUIC senders have now, within a tenth of a second.
    pub fn close_connections(&self) {
        for (_, server) in &self.monitor.shared.transports.servers {
            server.close_connections();
        }
    }

    /// Replaces the policy while packets flow, and returns once every thread follows it.
    pub fn update(&self, policy: &Policy) -> anyhow::Result<Option<Warning>> {
        let stalled = self.monitor.stalled().join(", ");
        ensure!(stalled.is_empty(), "threads are stalled: {stalled}");
        // A listener may have let the kernel choose its port, so the policy is checked again,
        // against the addresses that are really bound.
        let listeners = self.monitor.listeners().iter();
        let addresses: Vec<_> = listeners
            .map(|listener| listener.endpoint().address)
            .collect();
        policy.check(&addresses)?;
        self.apply(policy, true)?;

        // A thread looks for a new policy in every turn, and each turn starts with a heartbeat.
        let swapped = self.monitor.clock().now();
        self.threads.wake_all();
        ensure!(
            wait_until(self.spec().stall_timeout, || self
                .monitor
                .oldest_heartbeat()
                > swapped),
            "a packet thread is stalled; the others follow the change already"
        );
        let nodes = self
            .monitor
            .hot_key_tables()
            .filter(|_| !policy.hot_keys.is_empty());
        Ok(nodes
            .filter_map(|tables| preload(&mut tables.verifier(), &policy.hot_keys))
            .last())
    }

    /// Makes the threads follow `policy`. A destination that is open already keeps its owner,
    /// connections, queue and counters. After an error nothing has changed.
    fn apply(&self, policy: &Policy, await_destinations: bool) -> anyhow::Result<()> {
        let mut control = lock(&self.control);
        ensure!(!self.monitor.is_stopping(), "the daemon is stopping");
        let old = self.monitor.in_force();
        let (mut new, mut added) = (Vec::<OpenDestination>::new(), Vec::new());
        for &spec in &policy.destinations {
            let to = spec.endpoint;
            if let Some(same) = old.destinations.iter().find(|open| open.endpoint() == to) {
                new.push(OpenDestination {
                    spec,
                    ..same.clone()
                });
                continue;
            }
            // The owners of a transport take its destinations in turn.
            let turn = new
                .iter()
                .filter(|open| open.endpoint().scheme == to.scheme)
                .count();
            let owner = self.threads.owners(to.scheme).cycle().nth(turn);
            let owner = owner.expect("each transport has an owner");
            let (transport, egress) = Egress::open(to, self.spec())?;
            let outlet = Box::new(control.open(&to.to_string(), owner.waker.clone()));
            let queue = outlet.destination().clone();
            new.push(OpenDestination {
                spec,
                queue,
                egress,
            });
            added.push((owner, new.len() - 1, (outlet, transport)));
        }
        if let Some(xdp) = &self.monitor.shared.transports.xdp {
            xdp.follow(&policy.packets)?;
        }

        let mut awaited = Vec::new();
        for (owner, index, destination) in added {
            owner.give(destination);
            awaited.extend(await_destinations.then_some(&new[index]));
        }
        // An added destination gets a moment to connect, so that packets need not wait in a queue.
        wait_until(CONNECT_TIME, || awaited.iter().all(|to| to.is_up()));
        control.set_policy(sigverify_pipeline::Policy {
            routes: new.iter().map(OpenDestination::route).collect(),
            ..policy.packets.clone()
        });
        self.monitor.in_force.store(Arc::new(InForce {
            destinations: new,
            limits: policy.packets.limits.clone(),
            forwards_invalid: policy.packets.forward_invalid,
        }));
        Ok(())
    }

    /// Waits until a packet thread dies, and returns the cause.
    pub async fn failure(&self) -> anyhow::Error {
        self.threads.failure().await
    }

    /// Stops receiving, waits until every packet has its outcome, and joins the threads.
    /// It fails, in bounded time, if a thread is stuck or has died.
    pub fn stop(&self) -> anyhow::Result<()> {
        let (mut control, spec) = (lock(&self.control), self.spec());
        self.monitor.shared.is_stopping.store(true, Relaxed);
        let slack = spec.client_options.linger + spec.stall_timeout + Duration::from_secs(1);
        self.threads.join(spec.pipeline.longest_drain() + slack)?;
        // The empty policy drops the old one's observer, which can then finish its capture file.
        control.set_policy(Default::default());
        Ok(())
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

/// Waits until `is_done` or the timeout. This polls, because a packet thread would have to take a
/// lock to wake a sleeper.
fn wait_until(timeout: Duration, is_done: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    is_done()
}
