//! The loop of a packet thread, which takes turns at its roles: intake, worker, and owner
//! of destinations.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use sigverify_base::Clock;
use sigverify_ed25519::Verifier;
use sigverify_pipeline::{Intake, Pipeline, Worker};

use super::command::{Command, Preload};
use super::owner::Owner;
use super::status::ThreadStatus;
use crate::hot_keys::NodeTables;
use crate::transport::{Ingress, Transports};
use crate::{Placement, Scheme, Spec, Warning};

/// The longest sleep, after which an idle thread shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// How long a thread sleeps while it waits for the start, or for workers to finish its packets.
const SHORT_SLEEP: Duration = Duration::from_millis(1);

/// How long after the signal to stop the sockets are still being emptied.
const SOCKET_DRAIN_TIME: Duration = Duration::from_millis(100);

/// A thread with this many commands waiting is stuck.
const MAX_PENDING_COMMANDS: usize = 16;

/// What every thread is set up from.
#[derive(Clone)]
pub(crate) struct Shared {
    pub spec: Arc<Spec>,
    pub transports: Arc<Transports>,
    pub pipeline: Pipeline,
    pub tables: Arc<NodeTables>,
    pub clock: Instant,
    pub stopping: Arc<AtomicBool>,
}

/// A running thread, as others reach it.
pub(crate) struct ThreadHandle {
    pub status: Arc<ThreadStatus>,
    pub placement: Placement,
    commands: Sender<Command>,
    pub waker: Waker,
}

impl ThreadHandle {
    pub(crate) fn send(&self, command: Command) {
        // A thread that has ended needs no commands.
        let _ = self.commands.send(command);
        self.waker.wake_by_ref();
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.commands.len() >= MAX_PENDING_COMMANDS
    }
}

pub(super) struct PacketThread {
    ingress: Box<dyn Ingress>,
    intake: Option<Intake>,
    worker: Option<Worker<Verifier>>,
    owner: Option<Owner>,
    idle_sleep: Duration,
    commands: Receiver<Command>,
    has_started: bool,
    preload: Option<Preload>,
    status: Arc<ThreadStatus>,
    clock: Instant,
    stopping: Arc<AtomicBool>,
}

impl PacketThread {
    /// Pins the calling thread, and only then allocates, so that its memory is near its CPU.
    pub(crate) fn new(
        placement: &Placement,
        shared: Shared,
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<(Self, ThreadHandle)> {
        sigverify_host::confine(&placement.cpus)?;
        let (spec, pipeline) = (&shared.spec, &shared.pipeline);
        let ingress = shared.transports.ingress(placement, warnings)?;
        if !spec.xdp.is_empty() {
            sigverify_host::drop_capabilities().context("cannot give up capabilities")?;
        }
        let mut worker = placement.worker.map(|number| {
            let verifier = shared.tables.verifier(placement.node, spec, warnings);
            Worker::new(pipeline, number, verifier, ingress.waker())
        });
        let mut intake = placement
            .has_intake
            .then(|| Intake::new(pipeline, ingress.waker()));
        let mut ledger = placement.owns.map(|_| pipeline.ledger());

        // Of the memory for signatures, intakes get eight sixteenths, owners seven and workers one.
        // An owner gets a part for each of its destinations, and a little for a later one.
        let (sixteenth, layout) = (spec.signature_memory / 16, &spec.layout);
        let part = |destinations: usize| (8 * destinations).max(1);
        let parts: usize = layout.owners().map(part).sum();
        let owned = placement.owns.map_or(0, |(_, count)| part(count));
        let activity = [
            intake
                .as_mut()
                .map(|intake| intake.record_activity(8 * sixteenth / layout.intakes())),
            ledger
                .as_mut()
                .map(|ledger| ledger.record_activity(7 * sixteenth * owned / parts)),
            worker
                .as_mut()
                .map(|worker| worker.record_activity(sixteenth / layout.workers())),
        ];

        let status = Arc::new(ThreadStatus {
            name: placement.name(),
            io: ingress.io(),
            intake: intake.as_ref().map(|intake| Arc::clone(intake.counters())),
            worker: worker.as_ref().map(|worker| Arc::clone(worker.counters())),
            owner: ledger.as_ref().map(|ledger| Arc::clone(ledger.counters())),
            activity: activity.into_iter().flatten().collect(),
            heartbeat: Default::default(),
            verifier: Default::default(),
        });
        status.heartbeat.set(shared.clock.now());
        if let Some(worker) = &mut worker {
            status.publish(worker.verifier().stats());
        }
        // Unbounded, since only that kind drops what it holds when its thread ends.
        let (sender, commands) = crossbeam_channel::unbounded();
        let handle = ThreadHandle {
            status: Arc::clone(&status),
            placement: placement.clone(),
            commands: sender,
            waker: ingress.waker(),
        };
        // A QUIC thread reads its sockets only after a wait, and it may share a worker's CPU.
        let spins = spec.busy_poll && placement.scheme() != Some(Scheme::Quic);
        let thread = Self {
            ingress,
            intake,
            worker,
            owner: ledger.map(|ledger| Owner {
                ledger,
                destinations: Vec::new(),
            }),
            idle_sleep: if spins { Duration::ZERO } else { HEARTBEAT },
            commands,
            has_started: false,
            preload: None,
            status,
            clock: shared.clock,
            stopping: shared.stopping,
        };
        Ok((thread, handle))
    }

    /// Runs until told to stop, and then until its packets have their outcomes.
    pub(crate) fn run(mut self) -> io::Result<()> {
        if !self.await_start()? {
            return Ok(());
        }
        while !self.stopping.load(Relaxed) {
            self.turn(self.idle_sleep)?;
        }
        let deadline = Instant::now() + SOCKET_DRAIN_TIME;
        while self.turn(Duration::ZERO)? > 0 && Instant::now() < deadline {}
        self.ingress.close(self.intake.as_mut(), self.clock)?;
        while self.turn(SHORT_SLEEP)? > 0 || self.intake.as_ref().is_some_and(|own| !own.is_idle())
        {
        }
        // Workers finish once every intake is gone.
        self.intake = None;
        while self
            .worker
            .as_ref()
            .is_some_and(|worker| !worker.is_finished())
        {
            self.turn(self.idle_sleep)?;
        }
        // Destinations close once every worker is gone.
        self.worker = None;
        while self
            .owner
            .as_ref()
            .is_some_and(|owner| !owner.destinations.is_empty())
        {
            self.turn(SHORT_SLEEP)?;
        }
        Ok(())
    }

    /// Returns false if the daemon stopped, or failed to open, before it started.
    fn await_start(&mut self) -> io::Result<bool> {
        while !self.has_started {
            self.status.heartbeat.set(self.clock.now());
            // Read first, so that a start that came just before the stop is not missed.
            let stopping = self.stopping.load(Relaxed);
            match self.commands.recv_timeout(SHORT_SLEEP) {
                Ok(command) => self.execute(command),
                // Destinations connect meanwhile.
                Err(RecvTimeoutError::Timeout) if !stopping => {
                    self.forward();
                    self.wait(Duration::ZERO)?;
                }
                Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Gives each role one step, or else sleeps for up to `sleep`. Returns what
    /// [`Ingress::receive`] did.
    fn turn(&mut self, sleep: Duration) -> io::Result<usize> {
        self.status.heartbeat.set(self.clock.now());
        while let Ok(command) = self.commands.try_recv() {
            self.execute(command);
        }
        let received = match &mut self.intake {
            Some(intake) => self.ingress.receive(intake, self.clock)?,
            None => 0,
        };
        let worked = self.work();
        self.forward();
        if !worked
            && received == 0
            && !sleep.is_zero()
            && self.worker.as_mut().is_none_or(Worker::park)
        {
            self.wait(sleep)?;
        }
        Ok(received)
    }

    fn forward(&mut self) {
        if let Some(owner) = &mut self.owner {
            owner.step(self.clock);
        }
    }

    /// Sleeps for up to `limit`, or until one of its roles has something to do.
    fn wait(&mut self, limit: Duration) -> io::Result<()> {
        let Some(owner) = &mut self.owner else {
            return self.ingress.wait(limit);
        };
        let limit = owner.max_sleep(limit, self.clock);
        self.ingress
            .wait_with(limit, &mut |sleep| owner.prepare(sleep))
    }

    /// Says whether the worker had anything to do.
    fn work(&mut self) -> bool {
        let Some(worker) = &mut self.worker else {
            return false;
        };
        let mut worked = worker.step(&self.clock);
        // A table costs several signatures, so a busy worker that built some would fall behind.
        if !worked && !self.stopping.load(Relaxed) {
            (self.preload).take_if(|preload| !preload.step(worker.verifier()));
            worked = self.preload.is_some();
        }
        self.status.publish(worker.verifier().stats());
        worked
    }

    #[cold]
    fn execute(&mut self, command: Command) {
        match (command, &mut self.intake, &mut self.worker) {
            (Command::Start, ..) => self.has_started = true,
            (Command::SetRejectObserver(observer), Some(intake), _) => {
                intake.set_reject_observer(observer)
            }
            (Command::Own(outlet, egress), ..) => {
                let owner = self
                    .owner
                    .as_mut()
                    .expect("only owners are given destinations");
                owner.destinations.push((outlet, egress));
            }
            (Command::Preload(keys, reply), _, Some(_)) => {
                self.preload = Some(Preload::new(keys, reply));
            }
            (Command::ReportHotKeys(reply), _, Some(worker)) => {
                // The asker may have given up.
                let _ = reply.send(worker.verifier().hot_keys().collect());
            }
            (Command::Barrier(barrier), ..) => drop(barrier),
            _ => {}
        }
    }
}
