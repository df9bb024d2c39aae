//! What the scenarios share. Every trial has a new daemon, so no packet or key is known to it from
//! an earlier one, and every round measures its own baseline.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use rows::Row;
use sigverify_host::CpuSet;

use crate::cpus::Cpus;
use crate::workload::Workload;

pub type Rows = anyhow::Result<Vec<Row>>;
pub type Scenario = (&'static str, fn(&Bench) -> Rows);

/// Why this host cannot measure a scenario, through no fault of the daemon.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unmeasurable(pub String);

#[derive(Clone)]
pub struct Bench {
    pub binary: PathBuf,
    /// Another build, to take the place of Agave as the baseline.
    pub against: Option<PathBuf>,
    pub cpus: Cpus,
    pub rounds: usize,
    /// About how long a trial over UDP is timed for.
    pub seconds: f64,
    /// The transactions in a trial over QUIC.
    pub transactions: usize,
    pub soak_seconds: u32,
    pub workloads: RefCell<HashMap<String, &'static Workload>>,
}

impl Bench {
    pub fn repeat<T>(
        &self,
        mut round: impl FnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        (0..self.rounds).map(|_| round()).collect()
    }

    /// Runs `start` on `cpus`, where the threads and processes that it makes stay. This thread then
    /// goes to the load's CPU.
    pub fn within<T>(&self, cpus: &CpuSet, start: impl FnOnce() -> T) -> anyhow::Result<T> {
        sigverify_host::confine(cpus)?;
        let started = start();
        sigverify_host::pin(self.cpus.load())?;
        Ok(started)
    }

    pub fn on<T>(&self, cpu: usize, start: impl FnOnce() -> T) -> anyhow::Result<T> {
        self.within(&CpuSet::from_iter([cpu]), start)
    }

    /// Signing takes longer than a trial, so a workload is made once, and kept under its name.
    pub fn workload(
        &self,
        name: &str,
        make: impl FnOnce() -> anyhow::Result<Workload>,
    ) -> anyhow::Result<&'static Workload> {
        if let Some(workload) = self.workloads.borrow().get(name) {
            return Ok(workload);
        }
        let workload = &*Box::leak(Box::new(self.within(&self.cpus.all, make)??));
        self.workloads.borrow_mut().insert(name.into(), workload);
        Ok(workload)
    }
}
