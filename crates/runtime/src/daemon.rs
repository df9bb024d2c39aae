//! The handle that starts, updates and stops the daemon.

use std::iter::from_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use crossbeam_channel::{Receiver, TryRecvError};
use sigverify_chain::Chain;
use sigverify_ed25519::HotKey;
use sigverify_pipeline::{Control, Outcome, Pipeline, RejectObserver};
use sigverify_quic::Stakes;

use crate::hot_keys::{NodeTables, preload_warning};
use crate::threads::{Command, Shared, Threads};
use crate::transport::{Egress, Transports};
use crate::{Monitor, OpenDestination, Policy, Spec, Warning, lock};

/// How long packets are kept from a new destination that has yet to answer.
const CONNECT_TIME: Duration = Duration::from_secs(1);

/// How often a caller looks for what it awaits of the packet threads.
const POLL: Duration = Duration::from_millis(1);

/// A daemon with its sockets and threads. Dropping it [stops](Self::stop) it.
pub struct Daemon {
    spec: Arc<Spec>,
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
        let (spec, mut warnings) = (Arc::new(spec), Vec::new());
        let addresses = spec.listeners.iter().map(|own| own.endpoint.address);
        spec.policy.check(&Vec::from_iter(addresses))?;
        let transports = Arc::new(Transports::open(Arc::clone(&spec), &mut warnings)?);
        let (clock, stopping) = (Instant::now(), Arc::<AtomicBool>::default());
        let tables = Arc::new(NodeTables::new(&spec));
        let chain = (spec.chain_rules).then(|| Arc::new(Chain::new(rand::random())));
        let (pipeline, control) = Pipeline::new(&spec.pipeline(), rand::random(), chain.clone());
        let shared = Shared {
            spec: Arc::clone(&spec),
            transports: Arc::clone(&transports),
            pipeline,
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
            control: Mutex::new(control),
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
        let (barrier, passed) = crossbeam_channel::unbounded::<()>();
        self.threads
            .send_to_all(move || Command::Barrier(barrier.clone()));
        self.replies(&passed).for_each(drop);
        ensure!(
            passed.try_recv() == Err(TryRecvError::Disconnected),
            "a packet thread is stalled; the others follow the change already"
        );
        Ok(())
    }

    /// What the threads send, until they are done or count as stalled. It polls, because a
    /// thread would have to take a lock to wake a receiver that sleeps on the channel.
    fn replies<T>(&self, channel: &Receiver<T>) -> impl Iterator<Item = T> {
        let deadline = Instant::now() + self.spec.stall_timeout;
        from_fn(move || {
            loop {
                match channel.try_recv() {
                    Err(TryRecvError::Empty) if Instant::now() < deadline => thread::sleep(POLL),
                    result => return result.ok(),
                }
            }
        })
    }

    /// Has the threads follow `policy`. A destination that is open already keeps its owner,
    /// connections, queue and counters. After an error nothing has changed.
    fn apply(&self, policy: &Policy, await_destinations: bool) -> anyhow::Result<()> {
        let mut control = lock(&self.control);
        ensure!(!self.monitor.is_stopping(), "the daemon is stopping");
        let (old, transports) = (self.monitor.destinations(), &self.monitor.transports);
        let (mut new, mut added) = (Vec::<OpenDestination>::new(), Vec::new());
        for &spec in &policy.destinations {
            let to = spec.endpoint;
            if let Some(same) = old.iter().find(|open| open.endpoint() == to) {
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
            let (transport, egress) = Egress::open(to, &self.spec)?;
            let outlet = Box::new(control.open(&to.to_string(), owner.waker.clone()));
            let queue = outlet.destination().clone();
            new.push(OpenDestination {
                spec,
                queue,
                egress,
            });
            added.push((owner, Command::Own(outlet, transport)));
        }
        if let Some(xdp) = &transports.xdp {
            xdp.set_rules(&policy.source_rules)?;
        }

        for (owner, command) in added {
            owner.send(command);
        }
        if await_destinations {
            await_added(&new, &old);
        }
        let mut rules = policy.source_rules.clone();
        for (number, server) in transports.quic.servers() {
            server.set_limits(policy.limits[number].quic);
            rules = rules.with_unstaked_rate(number, policy.limits[number].unstaked_rate);
        }
        control.set_policy(sigverify_pipeline::Policy {
            rules,
            forward_invalid: policy.forward_invalid,
            routes: new.iter().map(OpenDestination::route).collect(),
        });
        self.monitor
            .forwards_invalid
            .store(policy.forward_invalid, Relaxed);
        self.monitor.destinations.store(Arc::new(new));
        Ok(())
    }

    /// Workers that are too busy to finish in time go on afterwards.
    fn preload(&self, keys: &[[u8; 32]]) -> Option<Warning> {
        if keys.is_empty() {
            return None;
        }
        let shared = Arc::<[_]>::from(keys);
        let (reply, replies) = crossbeam_channel::unbounded();
        for worker in self.threads.one_worker_per_node() {
            worker.send(Command::Preload(Arc::clone(&shared), reply.clone()));
        }
        drop(reply);
        let preloaded = self.replies(&replies).min()?;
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
        self.replies(&replies).flatten().collect()
    }

    /// Waits until a packet thread dies, and says why it did.
    pub async fn failure(&self) -> anyhow::Error {
        self.threads.failure().await
    }

    /// Stops receiving, waits until every packet has its outcome, and joins the threads.
    /// It fails, in bounded time, if a thread is stuck or has died.
    pub fn stop(&self) -> anyhow::Result<()> {
        let _control = lock(&self.control);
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
        thread::sleep(POLL);
    }
}
