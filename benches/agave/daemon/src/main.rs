//! The whole daemon, measured from outside against Agave's verify stage.
//!
//! Prints a table on standard error and a JSON array of rows on standard output.
//! `docs/internals/benchmarks.md` describes the method.

#![forbid(unsafe_code)]

mod agave;
mod cpus;
mod daemon;
mod load;
mod relay;
mod report;
mod scenarios;
mod workload;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde_json::json;

use cpus::Cpus;
use scenarios::{Bench, SCENARIOS, Unmeasurable};

/// What the name of every row starts with.
const PART: &str = "daemon";

const BUILT_DAEMON: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../../target/release/sigverifyd"
);

/// Measures the built daemon against Agave's verify stage.
#[derive(Parser)]
struct Args {
    /// What to measure [default: all but soak]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.map(|(name, _)| name)))]
    scenarios: Vec<String>,

    /// Fewer and shorter rounds
    #[arg(long)]
    quick: bool,

    /// Rounds for each row [default: 5, or 2 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,

    /// How long the soak floods the daemon
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(10..))]
    soak_seconds: u32,

    /// The binary to measure
    #[arg(long, value_name = "FILE", default_value = BUILT_DAEMON, hide_default_value = true)]
    daemon: PathBuf,

    /// Compare small-hot, mixed-hot and small-new with this other build of the daemon instead
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    ensure!(
        args.daemon.is_file(),
        "{} is missing; run `cargo build --release` at the root of the repository",
        args.daemon.display()
    );
    let bench = Bench {
        binary: args.daemon,
        against: args.against,
        cpus: Cpus::choose()?,
        rounds: args.rounds.unwrap_or(if args.quick { 2 } else { 5 }).into(),
        seconds: if args.quick { 0.3 } else { 1.0 },
        soak_seconds: args.soak_seconds,
        sized: Default::default(),
    };

    let (mut rows, mut status) = (Vec::new(), ExitCode::SUCCESS);
    report::print_heading();
    for (name, scenario) in SCENARIOS {
        let by_default = args.scenarios.is_empty() && name != "soak";
        if !by_default && !args.scenarios.iter().any(|chosen| chosen == name) {
            continue;
        }
        match scenario(&bench) {
            Ok(new_rows) => {
                new_rows.iter().for_each(report::Row::print);
                rows.extend(new_rows.iter().map(|row| json!(row)));
            }
            Err(error) if error.is::<Unmeasurable>() => {
                eprintln!("{name} was not measured: {error}");
                rows.push(json!({ "name": format!("{PART}/{name}"), "reason": error.to_string() }));
            }
            Err(error) => {
                eprintln!("{name} failed: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    serde_json::to_writer_pretty(io::stdout(), &rows)?;
    println!();
    Ok(status)
}
