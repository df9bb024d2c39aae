//! The scenarios over UDP.

mod chain;
mod latency;
mod load;
mod offered;
mod relay;
mod soak;
mod throughput;
mod trial;
mod xdp;

use sigverify_harness::{Daemon, Launch};
use sigverify_traffic::Profile;

use crate::agave;
use crate::bench::{Bench, Rows, Scenario, Unmeasurable};
use crate::cpus::Placement;
use crate::workload::{Workload, signatures_each};
use load::Sink;
use trial::{Trial, slices};

pub const SCENARIOS: &[Scenario] = &[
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
    ("soak", soak::soak),
];

const AGAVE: &str = "solana-perf 4.2.2 on one core";

fn require_uring() -> Result<(), Unmeasurable> {
    sigverify_udp::probe_uring().map_err(|error| Unmeasurable(error.to_string()))
}

impl Bench {
    fn generate(&self, profile: &Profile, count: usize) -> anyhow::Result<Workload> {
        self.within(&self.cpus.all, || Workload::generate(profile, count))?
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

    /// Starts a daemon that forwards to `sink`, with default settings apart from `flags`. This
    /// thread goes to the load's CPUs.
    fn start(&self, placement: &Placement, sink: &Sink, flags: &str) -> anyhow::Result<Daemon> {
        let launch = Launch::with_defaults().binary(&self.binary);
        let launch = launch.args(&format!("--forward={} {flags}", sink.address()));
        let daemon = self.within(&placement.daemon, || launch.start())?;
        sigverify_host::confine(&placement.load)?;
        Ok(daemon)
    }

    /// Packets a second that a one-core daemon with default settings gets through.
    fn saturate(&self, workload: &Workload) -> anyhow::Result<f64> {
        let placement = self.cpus.place(1);
        let mut trial = Trial::warm_up(self, workload, &placement, "")?;
        slices(workload).try_for_each(|slice| trial.run(slice))?;
        Ok(trial.finish()?.rate())
    }

    /// Enough packets to keep a one-core daemon busy for a warm-up and a trial.
    fn sized_workload(&self, profile: &Profile) -> anyhow::Result<&'static Workload> {
        self.workload(&format!("{profile:?}"), || {
            let pilot = self.generate(profile, 30_000 / signatures_each(profile))?;
            let count = (1.5 * self.saturate(&pilot)? * self.seconds) as usize;
            self.generate(profile, count.max(pilot.packets.len()))
        })
    }

    /// Packets a second that a one-core daemon gets through.
    fn capacity(&self, profile: &Profile) -> anyhow::Result<f64> {
        self.saturate(self.sized_workload(profile)?)
    }
}
