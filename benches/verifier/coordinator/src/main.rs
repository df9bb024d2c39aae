//! The verifier beside its peers.

mod comparison;
mod contenders;
mod mainnet;
mod process;
mod rounds;
mod sweeps;
mod traffic;
mod workload;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use rows::Report;
use serde_json::json;
use sigverify_host::Topology;

use sweeps::{Bench, SWEEPS};
use workload::WORKLOADS;

const PEERS: [&str; 5] = [
    "ed25519-dalek",
    "ed25519-simd",
    "solana-ed25519",
    "aws-lc-rs",
    "commonware-cryptography-curve25519",
];

/// Times the verifier beside its peers. JSON goes to standard output, and tables to standard
/// error. A wrong verdict is an error; a missed target is not.
#[derive(Parser)]
#[command(name = "measure")]
struct Args {
    /// Run few rounds, and by default without the slow sweeps.
    #[arg(long, conflicts_with = "rounds")]
    quick: bool,
    /// Rounds for each workload and sweep [default: 25 and 11].
    #[arg(long)]
    rounds: Option<NonZero<usize>>,
    /// The workloads and sweeps to run [default: all].
    #[arg(value_parser = PossibleValuesParser::new(names()))]
    names: Vec<String>,
}

fn names() -> impl Iterator<Item = &'static str> {
    let workloads = WORKLOADS.iter().map(|workload| workload.name);
    workloads.chain(SWEEPS.iter().map(|&(name, ..)| name))
}

fn main() -> Result<()> {
    let args = Args::parse();
    let counts = if args.quick { [5, 2] } else { [25, 11] };
    let [rounds, sweep_rounds] = counts.map(|count| args.rounds.map_or(count, NonZero::get));
    let bench = Bench {
        cpus: cpus()?,
        rounds: sweep_rounds,
    };
    let is_chosen = |name, by_default| match args.names.as_slice() {
        [] => by_default,
        names => names.iter().any(|chosen| chosen == name),
    };

    let (mut report, mut sweeps) = (Report::new("verifier"), BTreeMap::new());
    for workload in WORKLOADS {
        if is_chosen(workload.name, true) {
            comparison::measure(workload, rounds, &bench.cpus, &mut report)?;
        }
    }
    for (name, is_quick, sweep) in SWEEPS {
        if is_chosen(name, is_quick || !args.quick) {
            let (points, rows) = sweep(&bench).context(name)?;
            for point in &points {
                eprintln!("{name}: {}", json!(point));
            }
            rows.into_iter().for_each(|row| report.add(row));
            sweeps.insert(name, points);
        }
    }
    let versions = BTreeMap::from(PEERS.map(|peer| (peer, rows::version(peer))));
    report.finish(json!({ "versions": versions, "sweeps": sweeps }));
    Ok(())
}

/// The allowed CPUs from the last down, with SMT siblings after all others.
fn cpus() -> Result<Vec<usize>> {
    let allowed = sigverify_host::affinity()?;
    let mut cpus = Topology::read(Path::new("/"))?.cpus;
    cpus.retain(|cpu| allowed.contains(cpu.id));
    cpus.reverse();
    cpus.sort_by_key(|cpu| cpu.id != cpu.core);
    Ok(cpus.iter().map(|cpu| cpu.id).collect())
}
