//! The loop of a packet thread, which drives an intake, a worker, or both in turn.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use sigverify_ed25519::Verifier;
use sigverify_pipeline::{Clock, Intake, Worker};

use super::command::{Command, Preload};
use super::{Shared, ThreadHandle, ThreadStatus};
use crate::transport::Ingress;
use crate::{Placement, Scheme, Warning};

/// The longest sleep, after which an idle thread shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// How long a thread sleeps while it waits for the start, or for workers to finish its packets.
const SHORT_SLEEP: Duration = Duration::from_millis(1);

/// How long after the signal to stop the sockets are still being emptied.
const SOCKET_DRAIN_TIME: Duration = Duration::from_millis(100);

pub(super) struct PacketThread {
    ingress: Box<dyn Ingress>,
    intake: Option<Intake>,
    worker: Option<Worker<Verifier>>,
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
    pub fn new(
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
        let mut intake = (placement.has_intake).then(|| Intake::new(pipeline, ingress.waker()));
        let mut worker = placement.worker.map(|_| {
            let verifier = shared.tables.verifier(placement.node, spec, warnings);
            Worker::with_waker(pipeline, verifier, ingress.waker())
        });

        // The intakes share one half of the memory for signatures, and the workers the other.
        let (half, layout) = (spec.signature_memory / 2, &spec.layout);
        let activity = [
            (intake.as_mut()).map(|own| own.record_activity(half / layout.intakes())),
            (worker.as_mut()).map(|own| own.record_activity(half / layout.workers())),
        ];

        let status = Arc::new(ThreadStatus {
            name: placement.name(),
            io: ingress.io(),
            intake: intake.as_ref().map(|own| Arc::clone(own.counters())),
            worker: worker.as_ref().map(|own| Arc::clone(own.counters())),
            activity: activity.into_iter().flatten().collect(),
            heartbeat: Default::default(),
            verifier: Default::default(),
        });
        status.heartbeat.set(shared.clock.now());
        if let Some(worker) = &mut worker {
            status.verifier.publish(worker.verifier().stats());
        }
        // Unbounded, since only that kind drops what it holds when its thread ends.
        let (sender, commands) = crossbeam_channel::unbounded();
        let handle = ThreadHandle {
            status: Arc::clone(&status),
            node: placement.node,
            commands: sender,
            waker: ingress.waker(),
        };
        // A QUIC thread's tasks run only while it waits, and it may share a worker's CPU.
        let spins = spec.busy_poll && placement.scheme() != Some(Scheme::Quic);
        let thread = Self {
            ingress,
            intake,
            worker,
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
    pub fn run(mut self) -> io::Result<()> {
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
        while !(self.worker.as_mut().is_none_or(|own| own.is_finished())
            && self.ingress.is_finished())
        {
            self.turn(self.idle_sleep)?;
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
                Err(RecvTimeoutError::Timeout) if !stopping => self.ingress.wait(Duration::ZERO)?,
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
        if !self.work() && received == 0 && !sleep.is_zero() {
            let sleep = (self.intake.as_ref()).map_or(sleep, |intake| intake.max_sleep(sleep));
            let sleep = match &mut self.worker {
                Some(worker) => worker.park().then(|| worker.max_sleep(sleep)),
                None => Some(sleep),
            };
            sleep.map_or(Ok(()), |sleep| self.ingress.wait(sleep))?;
        }
        Ok(received)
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
        self.status.verifier.publish(worker.verifier().stats());
        worked
    }

    #[cold]
    fn execute(&mut self, command: Command) {
        match (command, &mut self.intake, &mut self.worker) {
            (Command::Start, ..) => self.has_started = true,
            (Command::SetRules(rules), Some(intake), _) => intake.set_rules(rules),
            (Command::SetForwardInvalid(forward), Some(intake), _) => {
                intake.set_forward_invalid(forward)
            }
            (Command::SetRejectObserver(observer), Some(intake), _) => {
                intake.set_reject_observer(observer)
            }
            (Command::SetRoutes(routes), _, Some(worker)) => {
                worker.set_routes(routes.into_iter().map(Into::into).collect());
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
