//! The verifier beside its peers.

mod comparison;
mod contenders;
mod mainnet;
mod process;
mod profile;
mod rounds;
mod statistics;
mod sweeps;
mod tables;
mod traffic;
mod workload;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde::Serialize;
use sigverify_ed25519::Backend;
use sigverify_host::Topology;

use comparison::{Comparison, NO_AVX512, Row, comparisons};
use contenders::Build;
use profile::Profile;
use rounds::Heat;
use sweeps::{Bench, Point, SWEEPS, Sweep};
use workload::{WORKLOADS, Workload};

/// Times the verifier beside its peers. JSON goes to standard output, and tables to standard
/// error. A wrong verdict is an error; a missed target is not.
#[derive(Parser)]
#[command(name = "measure")]
struct Args {
    /// Run few rounds, without phases, and by default without the slow sweeps.
    #[arg(long, conflicts_with = "rounds")]
    quick: bool,
    /// Rounds for each workload and sweep [default: 25 and 11].
    #[arg(long)]
    rounds: Option<NonZero<usize>>,
    /// The CPU to run on [default: the last one allowed].
    #[arg(long)]
    cpu: Option<usize>,
    /// The workloads and sweeps to run [default: all].
    #[arg(value_parser = PossibleValuesParser::new(names()))]
    names: Vec<String>,
}

fn names() -> impl Iterator<Item = &'static str> {
    let workloads = WORKLOADS.iter().map(|workload| workload.name);
    workloads.chain(SWEEPS.iter().map(|sweep| sweep.name))
}

#[derive(Default, Serialize)]
struct Report {
    versions: BTreeMap<&'static str, &'static str>,
    backend: &'static str,
    rounds: usize,
    sweep_rounds: usize,
    results: Vec<Row>,
    not_measured: Vec<NotMeasured>,
    profiles: Vec<Profile>,
    sweeps: BTreeMap<&'static str, Vec<Point>>,
}

#[derive(Serialize)]
struct NotMeasured {
    name: String,
    reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<f64>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let counts = if args.quick { [5, 2] } else { [25, 11] };
    let [rounds, sweep_rounds] = counts.map(|count| args.rounds.map_or(count, NonZero::get));
    let bench = Bench {
        cpus: cpus(args.cpu)?,
        rounds: sweep_rounds,
    };
    let mut report = Report {
        versions: peer_versions(),
        backend: Backend::best().name(),
        rounds,
        sweep_rounds,
        ..Report::default()
    };

    let chosen = |name, by_default| match args.names.as_slice() {
        [] => by_default,
        names => names.iter().any(|chosen| chosen == name),
    };
    for workload in WORKLOADS {
        if chosen(workload.name, true) {
            let profiled = workload.profiled && !args.quick && Build::Instruments.exists();
            report.measure(workload, profiled, &bench.cpus)?;
        }
    }
    for sweep in SWEEPS {
        if chosen(sweep.name, sweep.quick || !args.quick) {
            report.sweep(&sweep, &bench).context(sweep.name)?;
        }
    }
    let json = serde_json::to_string_pretty(&report)?;
    Ok(writeln!(io::stdout(), "{json}")?)
}

/// The allowed CPUs from the last down, with `first` before all, and SMT siblings after all.
fn cpus(first: Option<usize>) -> Result<Vec<usize>> {
    let allowed = sigverify_host::affinity()?;
    let mut cpus = Topology::read(Path::new("/"))?.cpus;
    cpus.retain(|cpu| allowed.contains(cpu.id) && Some(cpu.id) != first);
    cpus.reverse();
    cpus.sort_by_key(|cpu| cpu.id != cpu.core);
    Ok(first
        .into_iter()
        .chain(cpus.iter().map(|cpu| cpu.id))
        .collect())
}

fn peer_versions() -> BTreeMap<&'static str, &'static str> {
    let lock = include_str!("../../../Cargo.lock");
    let version = |name| {
        let (_, rest) = lock.split_once(&format!("name = \"{name}\"\nversion = \""))?;
        Some((name, rest.split_once('"')?.0))
    };
    let peers = [
        "ed25519-dalek",
        "ed25519-simd",
        "solana-ed25519",
        "aws-lc-rs",
        "commonware-cryptography-curve25519",
    ];
    peers.into_iter().filter_map(version).collect()
}

impl Report {
    fn measure(&mut self, workload: Workload, profiled: bool, cpus: &[usize]) -> Result<()> {
        tables::heading(workload.name, workload.description)?;
        let avx512 = Backend::avx512().is_some();
        let mut possible = Vec::new();
        for comparison in comparisons(&workload) {
            match comparison.obstacle {
                Some(reason) => self.skip(comparison.name, reason, comparison.target)?,
                None => possible.push(comparison),
            }
        }
        if profiled && !avx512 {
            let name = format!("verifier/{}/avx512-share-of-ifma-limit", workload.name);
            self.skip(name, NO_AVX512, None)?;
        }

        let mut heat = Heat::new(workload, possible.iter().flat_map(Comparison::contenders));
        if profiled {
            heat.contenders.extend(Profile::contenders());
            heat.probe_ifma = avx512;
        }
        let rounds = rounds::run(&[heat], self.rounds, cpus)?.remove(0);

        for comparison in possible {
            let row = comparison.row(&rounds);
            tables::row(&row)?;
            self.results.push(row);
        }
        if profiled {
            let profile = Profile::new(&workload, &rounds);
            tables::profile(&profile)?;
            self.profiles.push(profile);
        }
        Ok(())
    }

    fn sweep(&mut self, sweep: &Sweep, bench: &Bench) -> Result<()> {
        tables::heading(sweep.name, sweep.description)?;
        let findings = (sweep.run)(bench)?;
        findings.points.iter().try_for_each(tables::point)?;
        findings.rows.iter().try_for_each(tables::row)?;
        self.sweeps.insert(sweep.name, findings.points);
        self.results.extend(findings.rows);
        Ok(())
    }

    fn skip(&mut self, name: String, reason: &'static str, target: Option<f64>) -> io::Result<()> {
        tables::not_measured(&name, reason)?;
        self.not_measured.push(NotMeasured {
            name,
            reason,
            target,
        });
        Ok(())
    }
}
