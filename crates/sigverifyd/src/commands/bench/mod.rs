//! `sigverifyd bench`: what this machine can verify.

mod daemon;
mod load;
mod report;
mod timing;
mod workload;

use std::fmt::Display;
use std::io::{self, Write};
use std::iter::successors;
use std::num::NonZero;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;
use sigverify_ed25519::Backend;
use sigverify_host::{CpuSet, Topology};

use super::output::{delivered, note};
use super::progress::Progress;
use crate::config::count;
use crate::config::options::BackendChoice;
use report::{Rate, Report};
use timing::{PASSES, WrongVerdict};
use workload::WORKLOADS;

/// About a tenth of a second's work for each of the backend's lanes.
const PACKETS_PER_LANE: u32 = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which verifier backend to measure
    #[arg(long, value_enum, default_value_t)]
    backend: BackendChoice,

    /// Measure the whole daemon, with QUIC in and out over loopback, instead of the verifier alone
    #[arg(long)]
    daemon: bool,

    /// Thread counts to measure, such as 1,8 [default: 1, 2, 4 and so on, up to every usable CPU,
    /// or to two thirds of them with --daemon]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = count::parse::<NonZero<usize>>)]
    threads: Vec<NonZero<usize>>,

    /// Transactions that a thread verifies in each timed pass, such as 50k [default: 4096 for each lane]
    #[arg(long, value_name = "N", value_parser = parse_packets)]
    packets: Option<u32>,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

fn parse_packets(text: &str) -> Result<u32, String> {
    let range = 64..=1 << 20;
    let packets = count::parse(text)
        .ok()
        .filter(|count| range.contains(count));
    packets.ok_or_else(|| {
        format!(
            "expected a number from {} to {}, such as 50k",
            range.start(),
            range.end()
        )
    })
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = match measure(&args) {
        Err(error) if error.is::<WrongVerdict>() => {
            note(format_args!("error: {error}"));
            return Ok(ExitCode::FAILURE);
        }
        other => other?,
    };
    delivered(writeln!(io::stdout(), "{text}"), "standard output")?;
    Ok(ExitCode::SUCCESS)
}

fn render(report: impl Display + Serialize, json: bool) -> anyhow::Result<String> {
    Ok(if json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.to_string()
    })
}

fn measure(args: &Args) -> anyhow::Result<String> {
    let backend = args.backend.resolve()?;
    let root = Path::new("/");
    let allowed = sigverify_host::affinity().context("cannot read the CPU affinity")?;
    // Without sysfs, every CPU counts as a core.
    let topology = Topology::read(root).unwrap_or(Topology { cpus: Vec::new() });
    let cpus = Cpus::new(&allowed, &topology);
    let usable = sigverify_host::cpu_limit(root).map_or(allowed.len() as f64, |quota| {
        quota.min(allowed.len() as f64)
    });
    let packets = args
        .packets
        .unwrap_or(PACKETS_PER_LANE * backend.lanes() as u32);
    if args.daemon {
        // The senders and the destination take about half as much CPU time as the daemon.
        let counts = cpus.thread_counts(&args.threads, usable * 2.0 / 3.0)?;
        let report = daemon::measure(args.backend, &cpus.in_order, &counts, packets as usize)?;
        return render(report, args.json);
    }
    let counts = cpus.thread_counts(&args.threads, usable)?;
    render(
        verifier(backend, &cpus, &counts, packets.into())?,
        args.json,
    )
}

fn verifier(
    backend: Backend,
    cpus: &Cpus,
    thread_counts: &[usize],
    packets: u64,
) -> anyhow::Result<Report> {
    let runs = WORKLOADS.len() * thread_counts.len() * PASSES;
    let progress = Progress::packets(Some(runs as u64 * packets));
    let mut done = 0;

    let mut report = Report::new(backend, thread_counts, cpus.cores);
    for workload in &WORKLOADS {
        let traffic = workload.generate(packets)?;
        let mut rates = Vec::new();
        for &threads in thread_counts {
            progress.message(workload.description.to_owned());
            let time = timing::median_pass(backend, &traffic, &cpus.in_order[..threads])?;
            rates.push(Rate::new(&traffic, threads, time));
            done += PASSES as u64 * packets;
            progress.set(done);
        }
        report.add(workload, &traffic, rates);
    }
    Ok(report)
}

/// Where the threads go.
struct Cpus {
    /// One of each physical core, and then their SMT siblings.
    in_order: Vec<usize>,
    cores: usize,
}

impl Cpus {
    fn new(allowed: &CpuSet, topology: &Topology) -> Self {
        let core = |id| topology.cpu(id).map_or(id, |cpu| cpu.core);
        let first_of_core = |&id: &usize| allowed.iter().find(|&i| core(i) == core(id)) == Some(id);
        let (first, siblings): (Vec<_>, _) = allowed.iter().partition(first_of_core);
        Self {
            cores: first.len(),
            in_order: [first, siblings].concat(),
        }
    }

    /// In ascending order. Unless some are `asked` for, none is above `quota` CPUs.
    fn thread_counts(&self, asked: &[NonZero<usize>], quota: f64) -> anyhow::Result<Vec<usize>> {
        let cpus = self.in_order.len();
        let mut counts: Vec<_> = asked.iter().map(|count| count.get()).collect();
        if counts.is_empty() {
            let most = (quota as usize).clamp(1, cpus);
            let doublings = successors(Some(1), |count| Some(count * 2));
            counts.extend(doublings.take_while(|&count| count < most));
            counts.extend([self.cores.min(most), most]);
        }
        counts.sort_unstable();
        counts.dedup();
        ensure!(
            counts.iter().all(|&count| count <= cpus),
            "--threads can be at most {cpus}, the number of CPUs that this process may use"
        );
        Ok(counts)
    }
}

#[cfg(test)]
mod tests {
    use sigverify_host::Cpu;

    use super::*;

    #[test]
    fn threads_fill_the_cores_before_their_siblings_and_stay_within_a_quota() {
        let cpu = |id| Cpu {
            id,
            core: id / 2 * 2,
            node: 0,
        };
        let topology = Topology {
            cpus: (0..8).map(cpu).collect(),
        };
        let cpus = Cpus::new(&(1..6).collect(), &topology);
        assert_eq!(cpus.in_order, [1, 2, 4, 3, 5]);
        assert_eq!(cpus.thread_counts(&[], 5.0).unwrap(), [1, 2, 3, 4, 5]);
        assert_eq!(cpus.thread_counts(&[], 2.5).unwrap(), [1, 2]);
        assert_eq!(cpus.thread_counts(&[], 0.5).unwrap(), [1]);
    }
}
