//! Spawning the packet threads, reaching them, and hearing of their end.

mod command;
mod owner;
mod packet_thread;
mod status;

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::Notify;

pub(crate) use self::command::Command;
use self::packet_thread::PacketThread;
pub(crate) use self::packet_thread::{Shared, ThreadHandle};
pub(crate) use self::status::ThreadStatus;
pub use self::status::VerifierStats;
use crate::{Placement, Scheme, Warning, lock};

type SetUpResult = anyhow::Result<(ThreadHandle, Vec<Warning>)>;

/// Why the first thread to die did.
#[derive(Default)]
struct Failure {
    cause: OnceLock<String>,
    notify: Notify,
}

pub(crate) struct Threads {
    handles: Vec<ThreadHandle>,
    joins: Mutex<Vec<JoinHandle<()>>>,
    /// Gets a message when a thread dies, and is closed once all have ended.
    deaths: Receiver<()>,
    failure: Arc<Failure>,
}

impl Threads {
    /// Returns once every thread has set itself up. After an error all have ended.
    pub(crate) fn spawn(shared: Shared, warnings: &mut Vec<Warning>) -> anyhow::Result<Self> {
        let (report_death, deaths) = crossbeam_channel::unbounded();
        let mut threads = Self {
            handles: Vec::new(),
            joins: Mutex::default(),
            deaths,
            failure: Arc::default(),
        };
        let layout = &shared.spec.layout;
        let starting = Vec::from_iter(
            (layout.threads().iter().chain(layout.standby()))
                .map(|placement| threads.spawn_one(placement, &shared, &report_death)),
        );
        let results =
            Vec::from_iter(starting.into_iter().map(|set_up| {
                (set_up?.recv()).context("a packet thread panicked while starting")?
            }));
        // A thread that has yet to start ends when its handle is dropped.
        let ready: Vec<_> = (results.into_iter().collect::<Result<_, _>>())
            .inspect_err(|_| threads.join_ended())?;
        for (handle, own_warnings) in ready {
            threads.handles.push(handle);
            // Most causes are the same for every thread.
            for warning in own_warnings {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        Ok(threads)
    }

    fn spawn_one(
        &self,
        placement: &Placement,
        shared: &Shared,
        report_death: &Sender<()>,
    ) -> anyhow::Result<Receiver<SetUpResult>> {
        let (name, placement, shared) = (placement.name(), placement.clone(), shared.clone());
        let (report_death, failure) = (report_death.clone(), Arc::clone(&self.failure));
        let (report_set_up, set_up) = crossbeam_channel::bounded(1);
        let builder = thread::Builder::new().name(name.clone());
        let body = move || {
            let mut warnings = Vec::new();
            let thread = match PacketThread::new(&placement, shared, &mut warnings) {
                Ok((thread, handle)) => {
                    let _ = report_set_up.send(Ok((handle, warnings)));
                    thread
                }
                Err(error) => return drop(report_set_up.send(Err(error))),
            };
            drop(report_set_up);
            let cause = match panic::catch_unwind(AssertUnwindSafe(|| thread.run())) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => format!("the thread {name} failed: {error}"),
                Err(_) => format!("the thread {name} panicked"),
            };
            let _ = failure.cause.set(cause);
            failure.notify.notify_waiters();
            let _ = report_death.send(());
        };
        let join = (builder.spawn(body)).context("cannot start a packet thread")?;
        lock(&self.joins).push(join);
        Ok(set_up)
    }

    pub(crate) fn statuses(&self) -> Vec<Arc<ThreadStatus>> {
        let handles = self.handles.iter();
        handles.map(|thread| Arc::clone(&thread.status)).collect()
    }

    /// The threads that can own destinations of this transport. There is at least one.
    pub(crate) fn owners(&self, scheme: Scheme) -> impl Iterator<Item = &ThreadHandle> + Clone {
        let owns = move |(owned, _)| owned == scheme;
        let threads = self.handles.iter();
        threads.filter(move |thread| thread.placement.owns.is_some_and(owns))
    }

    /// The workers of a NUMA node share their tables, so one can act for all.
    pub(crate) fn one_worker_per_node(&self) -> impl Iterator<Item = &ThreadHandle> {
        let mut nodes = HashSet::new();
        let placed = |thread: &&ThreadHandle| thread.placement.worker.is_some();
        let workers = self.handles.iter().filter(placed);
        workers.filter(move |worker| nodes.insert(worker.placement.node))
    }

    pub(crate) fn send_to_all(&self, command: impl Fn() -> Command) {
        (self.handles.iter()).for_each(|thread| thread.send(command()));
    }

    /// Waits until a thread dies, and says why it did.
    pub(crate) async fn failure(&self) -> anyhow::Error {
        loop {
            let died = self.failure.notify.notified();
            match self.failure.cause.get() {
                Some(cause) => return anyhow!("{cause}"),
                None => died.await,
            }
        }
    }

    /// Waits for threads that have been told to stop.
    pub(crate) fn join(&self, timeout: Duration) -> anyhow::Result<()> {
        (self.handles.iter()).for_each(|thread| thread.waker.wake_by_ref());
        let result = self.deaths.recv_timeout(timeout);
        if let Some(cause) = self.failure.cause.get() {
            bail!("{cause}");
        }
        if result == Err(RecvTimeoutError::Timeout) {
            bail!("a packet thread is stuck, and was not drained");
        }
        self.join_ended();
        Ok(())
    }

    fn join_ended(&self) {
        // A panic has been reported as the thread's failure.
        (lock(&self.joins).drain(..)).for_each(|thread| drop(thread.join()));
    }
}
