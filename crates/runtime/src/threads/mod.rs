//! Spawning the packet threads, reaching them, and hearing of their end.

mod packet_thread;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use sigverify_pipeline::Pipeline;
use tokio::sync::SetOnce;

use self::packet_thread::{PacketThread, ThreadHandle};
pub(crate) use self::packet_thread::{Shared, ThreadStatus};
use crate::{Scheme, Warning};

pub(crate) struct Threads {
    handles: Vec<ThreadHandle>,
    /// Gets a message when a thread dies, and is closed once all have ended.
    deaths: Receiver<()>,
    /// The cause of the first death.
    failure: Arc<SetOnce<String>>,
}

impl Threads {
    /// Returns once every thread has set itself up. After an error the threads end by themselves,
    /// since a thread that is waiting for the start ends when its handle is dropped.
    pub(crate) fn spawn(
        shared: &Arc<Shared>,
        pipeline: Pipeline,
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Self> {
        let (report_death, deaths) = crossbeam_channel::unbounded();
        let failure = Arc::new(SetOnce::new());
        let mut starting = Vec::new();
        for placement in shared.spec.layout.with_standby() {
            let (name, placement) = (placement.name(), placement.clone());
            let (shared, pipeline) = (Arc::clone(shared), pipeline.clone());
            let (report_death, failure) = (report_death.clone(), Arc::clone(&failure));
            let (report_set_up, set_up) = crossbeam_channel::bounded(1);
            let builder = thread::Builder::new().name(name.clone());
            let body = move || {
                let thread = match PacketThread::new(placement, shared, pipeline) {
                    Ok((thread, parts)) => {
                        _ = report_set_up.send(Ok(parts));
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
                _ = failure.set(cause);
                _ = report_death.send(());
            };
            builder
                .spawn(body)
                .context("cannot start a packet thread")?;
            starting.push(set_up);
        }
        let mut handles = Vec::new();
        for set_up in starting {
            let (handle, mut its_warnings) = set_up
                .recv()
                .context("a packet thread panicked while starting")??;
            handles.push(handle);
            // Most warnings are the same for every thread, and need to be given only once.
            its_warnings.retain(|warning| !warnings.contains(warning));
            warnings.append(&mut its_warnings);
        }
        Ok(Self {
            handles,
            deaths,
            failure,
        })
    }

    pub(crate) fn statuses(&self) -> Vec<Arc<ThreadStatus>> {
        let threads = self.handles.iter();
        threads.map(|thread| Arc::clone(&thread.status)).collect()
    }

    /// The threads that can own destinations of this transport. There is at least one.
    pub(crate) fn owners(&self, scheme: Scheme) -> impl Iterator<Item = &ThreadHandle> + Clone {
        let threads = self.handles.iter();
        threads.filter(move |thread| thread.status.placement.owns.contains(&scheme))
    }

    pub(crate) fn wake_all(&self) {
        self.handles
            .iter()
            .for_each(|thread| thread.waker.wake_by_ref());
    }

    /// Waits until a thread dies, and returns the cause.
    pub(crate) async fn failure(&self) -> anyhow::Error {
        anyhow!("{}", self.failure.wait().await)
    }

    /// Waits for threads that have been told to stop.
    pub(crate) fn join(&self, timeout: Duration) -> anyhow::Result<()> {
        self.wake_all();
        match (self.deaths.recv_timeout(timeout), self.failure.get()) {
            (_, Some(cause)) => bail!("{cause}"),
            (Err(RecvTimeoutError::Timeout), _) => {
                bail!("a packet thread is stuck, and was not drained")
            }
            _ => Ok(()),
        }
    }
}
