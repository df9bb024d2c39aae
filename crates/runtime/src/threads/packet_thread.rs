//! The loop of a packet thread, which takes turns at its roles: intake, worker, and owner
//! of destinations.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use sigverify_base::{Clock, Counter};
use sigverify_ed25519::Verifier;
use sigverify_pipeline::{Intake, Ledger, Outlet, Pipeline, Worker};
use sigverify_quic::Sleep;

use crate::hot_keys::NodeTables;
use crate::transport::{Egress, Ingress, Transports};
use crate::{Placement, Scheme, Spec, Warning};

/// The longest sleep, after which an idle thread shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// How long a thread sleeps while it waits for the start, or for workers to finish its packets.
const SHORT_SLEEP: Duration = Duration::from_millis(1);

/// How long after the signal to stop the sockets are still being emptied.
const SOCKET_DRAIN_TIME: Duration = Duration::from_millis(100);

/// What every thread is set up from, and the two signals that all follow.
pub(crate) struct Shared {
    pub spec: Spec,
    pub transports: Transports,
    pub tables: NodeTables,
    pub clock: Instant,
    /// Until this is set, the threads leave their listeners alone.
    pub has_started: AtomicBool,
    pub is_stopping: AtomicBool,
}

/// What a packet thread shows of itself. It has cache lines of its own, for its heartbeat.
#[repr(align(128))]
pub(crate) struct ThreadStatus {
    pub placement: Placement,
    pub io: Option<&'static str>,
    /// One ledger for each of the thread's roles.
    pub ledgers: Vec<Arc<Ledger>>,
    /// When it last went round its loop.
    pub heartbeat: Counter,
}

/// The sending end of a destination.
type Owned = (Box<Outlet>, Egress);

/// A running thread, as others reach it.
pub(crate) struct ThreadHandle {
    pub status: Arc<ThreadStatus>,
    pub waker: Waker,
    gifts: Sender<Owned>,
}

impl ThreadHandle {
    /// Makes the thread a destination's owner, unless it has ended.
    pub(crate) fn give(&self, destination: Owned) {
        _ = self.gifts.send(destination);
        self.waker.wake_by_ref();
    }
}

pub(super) struct PacketThread {
    shared: Arc<Shared>,
    status: Arc<ThreadStatus>,
    ingress: Box<dyn Ingress>,
    intake: Option<Intake>,
    worker: Option<Worker<Verifier>>,
    /// Where the thread records what becomes of its destinations' packets, if it may own any.
    owners_ledger: Option<Arc<Ledger>>,
    /// A destination stays until it has no route and has sent what it could.
    destinations: Vec<Owned>,
    gifts: Receiver<Owned>,
}

impl PacketThread {
    /// Pins the calling thread, and only then allocates, so that its memory is near its CPU.
    pub(crate) fn new(
        placement: Placement,
        shared: Arc<Shared>,
        pipeline: Pipeline,
    ) -> anyhow::Result<(Self, (ThreadHandle, Vec<Warning>))> {
        sigverify_host::confine(&placement.cpus)?;
        let (spec, mut warnings) = (&shared.spec, Vec::new());
        let ingress = shared.transports.ingress(spec, &placement, &mut warnings)?;
        if !spec.xdp.is_empty() {
            sigverify_host::drop_capabilities().context("cannot give up capabilities")?;
        }
        let worker = placement.verifier.map(|number| {
            let verifier = shared.tables.verifier(placement.node, spec, &mut warnings);
            Worker::new(&pipeline, number, verifier, ingress.waker())
        });
        let mut intake = placement
            .has_intake
            .then(|| Intake::new(&pipeline, ingress.waker()));
        if let Some(intake) = intake.as_mut().filter(|_| placement.is_helper) {
            intake.expect_help();
        }
        // An owner gets eight parts of the memory for signatures for each of its destinations. One
        // without any gets a little, in case an update gives it a destination.
        let part = |thread: &Placement| (8 * thread.destinations).max(thread.owns.len());
        let parts = spec.layout.with_standby().map(part).sum();
        let owners_ledger =
            (part(&placement) > 0).then(|| pipeline.owners_ledger(part(&placement), parts));

        let ledgers = [
            intake.as_ref().map(Intake::ledger),
            worker.as_ref().map(Worker::ledger),
            owners_ledger.as_ref(),
        ];
        let status = Arc::new(ThreadStatus {
            placement,
            io: ingress.io(),
            ledgers: ledgers.into_iter().flatten().cloned().collect(),
            heartbeat: Counter::default(),
        });
        status.heartbeat.set(shared.clock.now());
        // The channel is unbounded, since only that kind drops the destinations in it when the
        // receiving thread ends.
        let (sender, gifts) = crossbeam_channel::unbounded();
        let handle = ThreadHandle {
            status: Arc::clone(&status),
            waker: ingress.waker(),
            gifts: sender,
        };
        let thread = Self {
            shared,
            status,
            ingress,
            intake,
            worker,
            owners_ledger,
            destinations: Vec::new(),
            gifts,
        };
        Ok((thread, (handle, warnings)))
    }

    /// Runs until told to stop, and then until its packets have their outcomes.
    pub(crate) fn run(mut self) -> io::Result<()> {
        if !self.await_start()? {
            return Ok(());
        }
        // A QUIC thread that is not a worker may share a worker's CPU, so it must not spin.
        let placement = &self.status.placement;
        let spins = self.shared.spec.busy_poll && (!self.is_quic() || placement.is_worker());
        let idle_sleep = if spins { Duration::ZERO } else { HEARTBEAT };
        while !self.shared.is_stopping.load(Relaxed) {
            self.turn(idle_sleep)?;
        }
        let deadline = Instant::now() + SOCKET_DRAIN_TIME;
        while self.turn(Duration::ZERO)? > 0 && Instant::now() < deadline {}
        self.ingress
            .close(self.intake.as_mut(), self.shared.clock)?;
        while self.turn(SHORT_SLEEP)? > 0 || !self.intake.as_ref().is_none_or(Intake::is_idle) {}
        // Workers finish once every intake is gone, and destinations close once every worker is.
        self.intake = None;
        self.worker.take_if(|_| self.status.placement.is_helper);
        while !self.worker.as_ref().is_none_or(Worker::is_finished) {
            self.turn(idle_sleep)?;
        }
        self.worker = None;
        while !self.destinations.is_empty() {
            self.turn(SHORT_SLEEP)?;
        }
        Ok(())
    }

    fn is_quic(&self) -> bool {
        self.status.placement.scheme() == Some(Scheme::Quic)
    }

    /// Returns false if the daemon stopped, or failed to open, before it started.
    fn await_start(&mut self) -> io::Result<bool> {
        loop {
            self.status.heartbeat.set(self.shared.clock.now());
            // `is_stopping` is read before `has_started`, so that a start that came just before the
            // stop is not missed.
            let is_stopping = self.shared.is_stopping.load(Relaxed);
            if self.shared.has_started.load(Relaxed) {
                return Ok(true);
            }
            match self.gifts.recv_timeout(SHORT_SLEEP) {
                Ok(destination) => self.destinations.push(destination),
                // The destinations are driven before the start, so that they can connect.
                Err(RecvTimeoutError::Timeout) if !is_stopping => {
                    self.forward();
                    self.wait(Duration::ZERO)?;
                }
                Err(_) => return Ok(false),
            }
        }
    }

    /// Gives each role one step, and then sleeps for up to `sleep` if none has more to do. Returns
    /// the count from [`Ingress::receive`].
    fn turn(&mut self, sleep: Duration) -> io::Result<usize> {
        let (clock, is_helper) = (self.shared.clock, self.status.placement.is_helper);
        self.status.heartbeat.set(clock.now());
        self.destinations.extend(self.gifts.try_iter());
        let mut received = 0;
        if let Some(intake) = &mut self.intake {
            intake.follow_policy();
            received = self.ingress.receive(intake, clock)?;
            intake.dispatch(&clock);
        }
        match (&mut self.worker, &mut self.intake) {
            (Some(helper), Some(intake)) if is_helper => helper.help(intake, &clock),
            (Some(worker), _) => _ = worker.step(&clock),
            (None, _) => {}
        }
        self.forward();
        if let Some(intake) = &mut self.intake {
            self.ingress.respond(intake, clock);
        }
        let worker = self.worker.as_mut().filter(|_| !is_helper);
        if received == 0 && !sleep.is_zero() && worker.is_none_or(Worker::park) {
            self.wait(sleep)?;
        } else if self.is_quic() {
            // A QUIC thread learns which of its sockets are readable only by waiting, so it waits
            // for no time.
            self.wait(Duration::ZERO)?;
        }
        Ok(received)
    }

    fn forward(&mut self) {
        let Some(ledger) = &self.owners_ledger else {
            return;
        };
        self.destinations.retain_mut(|(outlet, egress)| {
            if egress.receive() {
                outlet.retry();
            }
            outlet.step(egress, ledger, &self.shared.clock);
            !egress.transmit(outlet.is_finished())
        });
    }

    /// Sleeps for up to `limit`, or until one of its roles has something to do.
    fn wait(&mut self, limit: Duration) -> io::Result<()> {
        let outlets = self.destinations.iter().map(|(outlet, _)| outlet);
        let limit = outlets.fold(limit, |limit, outlet| {
            outlet.max_sleep(limit, &self.shared.clock)
        });
        let mut sleep = Sleep::new(limit);
        for (_, egress) in &mut self.destinations {
            if let Egress::Quic(pool) = egress {
                pool.prepare(&mut sleep);
            }
        }
        self.ingress.wait(sleep)
    }
}
