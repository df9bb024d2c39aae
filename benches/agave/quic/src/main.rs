//! The daemon's QUIC, measured against Agave's client and server.
//!
//! Prints a table on standard error and a JSON array of rows on standard output.
//! `docs/internals/benchmarks.md` describes the method.

#![forbid(unsafe_code)]

#[allow(dead_code)]
#[path = "../../daemon/src/agave.rs"]
mod agave;
#[allow(dead_code)]
#[path = "../../daemon/src/cpus.rs"]
mod cpus;
#[path = "../../daemon/src/report.rs"]
mod report;
mod scenarios;
#[allow(dead_code)]
#[path = "../../daemon/src/workload.rs"]
mod workload;

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use cpus::Cpus;
use scenarios::{Bench, ON_REQUEST, SCENARIOS};

const PART: &str = "quic";

/// Measures the built daemon's QUIC against Agave's.
#[derive(Parser)]
struct Args {
    /// What to measure [default: all but bursts and loss]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.map(|(name, _)| name)))]
    scenarios: Vec<String>,

    /// Fewer and shorter rounds
    #[arg(long)]
    quick: bool,

    /// Rounds for each row [default: 5, or 2 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,

    /// Compare `in`, `through` and `latency` with this other build of the daemon instead, or
    /// measure its `bursts` and `loss`
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let (rounds, transactions) = if args.quick {
        (2, 150_000)
    } else {
        (5, 300_000)
    };
    let bench = Bench {
        cpus: Cpus::choose()?,
        rounds: args.rounds.map_or(rounds, usize::from),
        against: args.against,
        transactions,
        workloads: Default::default(),
    };
    sigverify_host::pin(bench.cpus.load())?;
    let mut rows = Vec::new();
    report::print_heading();
    for (name, scenario) in SCENARIOS {
        let is_default = args.scenarios.is_empty() && !ON_REQUEST.contains(&name);
        if is_default || args.scenarios.iter().any(|chosen| chosen == name) {
            let row = scenario(&bench)?;
            row.print();
            rows.push(row);
        }
    }
    println!("{}", serde_json::to_string_pretty(&rows)?);
    Ok(())
}
