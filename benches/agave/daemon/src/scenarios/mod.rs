//! What is measured. Every trial has a new daemon, so no packet or key is known to
//! it from an earlier one, and every round measures its own baseline.

mod chain;
mod latency;
mod offered;
mod soak;
mod stages;
mod throughput;
mod trial;
mod xdp;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use sigverify_traffic::Profile;

use crate::agave;
use crate::cpus::{Cpus, Placement};
use crate::daemon::{Daemon, Started};
use crate::load::{self, Saturated, Sink};
use crate::report::Row;
use crate::workload::{Workload, signatures_each};
use trial::{Trial, slices};

type Rows = anyhow::Result<Vec<Row>>;
type Scenario = (&'static str, fn(&Bench) -> Rows);

pub const SCENARIOS: [Scenario; 22] = [
    ("small-hot", throughput::small_hot),
    ("mixed-hot", throughput::mixed_hot),
    ("small-new", throughput::small_new),
    ("signatures", throughput::signatures),
    ("chain", chain::chain),
    ("load", offered::rising_load),
    ("latency", latency::at_50k),
    ("latency-light", latency::at_10k),
    ("latency-busy-poll", latency::busy_polling),
    ("flood-small", latency::small_flood),
    ("flood-largest", latency::largest_flood),
    ("uring-vs-mmsg", throughput::uring_against_mmsg),
    ("xdp-flood", xdp::flood),
    ("xdp-small-hot", xdp::small_hot),
    ("xdp-mixed-hot", xdp::mixed_hot),
    ("xdp-small-new", xdp::small_new),
    ("two-cores", throughput::separate_cores),
    ("two-workers", throughput::two_workers),
    ("replay", throughput::replay),
    ("stages", stages::stages),
    ("path", stages::path),
    ("soak", soak::soak),
];

const AGAVE: &str = "solana-perf 4.2.2 on one core";

/// Why this host can't measure a scenario, through no fault of the daemon.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unmeasurable(String);

fn require_uring() -> Result<(), Unmeasurable> {
    sigverify_udp::probe_uring().map_err(|error| Unmeasurable(error.to_string()))
}

#[derive(Clone)]
pub struct Bench {
    pub binary: PathBuf,
    /// Another build, to take the place of Agave as the baseline.
    pub against: Option<PathBuf>,
    pub cpus: Cpus,
    pub rounds: usize,
    /// About how long a trial is timed for.
    pub seconds: f64,
    pub soak_seconds: u32,
    /// Signing takes longer than a trial, so scenarios share what they can.
    pub sized: RefCell<Vec<(Profile, Rc<Workload>)>>,
}

impl Bench {
    fn generate(&self, profile: &Profile, count: usize) -> anyhow::Result<Workload> {
        sigverify_host::confine(&self.cpus.all)?;
        Workload::generate(profile, count)
    }

    fn repeat<T>(&self, mut round: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
        (0..self.rounds).map(|_| round()).collect()
    }

    /// Runs `trial` between two runs of the baseline, and gives their mean time for
    /// a packet too.
    fn beside_agave<T>(
        &self,
        workload: &Workload,
        trial: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, f64)> {
        let baseline = || {
            agave::seconds_per_packet(
                self.cpus.daemon(),
                &workload.packets,
                workload.signatures_each,
            )
        };
        let (before, result) = (baseline()?, trial()?);
        Ok((result, before.midpoint(baseline()?)))
    }

    /// Starts a daemon that forwards to `sink`, and moves this thread to the load's CPU.
    fn start(&self, placement: &Placement, sink: &Sink, flags: &[&str]) -> anyhow::Result<Daemon> {
        sigverify_host::confine(&placement.load)?;
        Daemon::start(&self.binary, &placement.daemon, sink.address(), flags)
    }

    /// The throughput of a one-core daemon with default settings.
    fn saturate(&self, workload: &Workload) -> anyhow::Result<(Saturated, Started)> {
        let placement = self.cpus.place(1);
        let mut trial = Trial::warm_up(self, workload, &placement, &[])?;
        slices(workload).try_for_each(|slice| trial.run(slice))?;
        trial.finish()
    }

    /// Enough packets to keep a one-core daemon busy for a warm-up and a trial.
    fn sized_workload(&self, profile: &Profile) -> anyhow::Result<Rc<Workload>> {
        let mut sized = self.sized.borrow_mut();
        if let Some((_, workload)) = sized.iter().find(|(known, _)| known == profile) {
            return Ok(Rc::clone(workload));
        }
        let pilot = self.generate(profile, 30_000 / signatures_each(profile))?;
        let (run, _) = self.saturate(&pilot)?;
        let count = (1.5 * run.rate() * self.seconds) as usize;
        let workload = Rc::new(self.generate(profile, count.max(pilot.packets.len()))?);
        sized.push((profile.clone(), Rc::clone(&workload)));
        Ok(workload)
    }

    /// Packets a second that the load can send and check when it sends straight to itself.
    /// A daemon that comes near this was held back by the load.
    fn load_alone(&self, workload: &Workload) -> anyhow::Result<f64> {
        sigverify_host::pin(self.cpus.load())?;
        let (mut sink, mut run) = (Sink::new(workload)?, Saturated::default());
        let mut sender = load::sender(2, sink.address())?;
        sink.saturate(&mut sender, 0..workload.packets.len() / 2, &mut run)?;
        Ok(run.rate())
    }

    /// Packets a second that a one-core daemon gets through.
    fn capacity(&self, profile: &Profile) -> anyhow::Result<f64> {
        let workload = self.sized_workload(profile)?;
        let (run, _) = self.saturate(&workload)?;
        Ok(run.rate())
    }
}
