//! The built daemon, measured from outside against Agave.
//!
//! Prints a table on standard error and JSON on standard output.
//! `docs/reference/performance.md` describes the method.

#![forbid(unsafe_code)]

mod agave;
mod bench;
mod cpus;
mod process;
mod quic;
mod udp;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use rows::Report;

use bench::{Bench, Unmeasurable};
use cpus::Cpus;

/// These scenarios take minutes, and run only when they are named.
const ON_REQUEST: [&str; 3] = ["soak", "bursts", "loss"];

/// Measures the built daemon against Agave.
#[derive(Parser)]
struct Args {
    /// `daemon` has the scenarios over UDP
    #[arg(value_parser = ["daemon", "quic"])]
    part: String,

    /// What to measure [default: all but soak, bursts and loss]
    scenarios: Vec<String>,

    /// Print the scenarios' names
    #[arg(long)]
    list: bool,

    /// Fewer and shorter rounds
    #[arg(long)]
    quick: bool,

    /// Rounds for each row [default: 5, or 2 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,

    /// How long the soak floods the daemon
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(10..))]
    soak_seconds: u32,

    /// Make this other build of the daemon the baseline of throughput, CPU time and QUIC's latency,
    /// or measure its `bursts` and `loss`
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let (part, scenarios) = match args.part.as_str() {
        "quic" => ("quic", quic::SCENARIOS),
        _ => ("daemon", udp::SCENARIOS),
    };
    let names: Vec<_> = scenarios.iter().map(|&(name, _)| name).collect();
    if args.list {
        println!("{}", names.join("\n"));
        return Ok(ExitCode::SUCCESS);
    }
    let chosen: Vec<_> = args.scenarios.iter().map(String::as_str).collect();
    for name in &chosen {
        ensure!(names.contains(name), "no scenario {name}; see --list");
    }
    let binary = Path::new(sigverify_harness::binary());
    ensure!(binary.is_file(), "run benches/daemon/build first");
    let bench = Bench {
        binary: binary.into(),
        against: args.against,
        cpus: Cpus::choose()?,
        rounds: args.rounds.unwrap_or(if args.quick { 2 } else { 5 }).into(),
        seconds: if args.quick { 0.3 } else { 1.0 },
        transactions: if args.quick { 150_000 } else { 300_000 },
        soak_seconds: args.soak_seconds,
        workloads: Default::default(),
    };

    let (mut report, mut status) = (Report::new(part), ExitCode::SUCCESS);
    for (name, scenario) in scenarios {
        if !(chosen.contains(name) || chosen.is_empty() && !ON_REQUEST.contains(name)) {
            continue;
        }
        sigverify_host::pin(bench.cpus.load())?;
        match scenario(&bench) {
            Ok(rows) => rows.into_iter().for_each(|row| report.add(row)),
            Err(error) if error.is::<Unmeasurable>() => report.skip(name, &error.to_string()),
            Err(error) => {
                eprintln!("{name} failed: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    report.finish(Default::default());
    Ok(status)
}
