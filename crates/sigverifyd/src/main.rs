//! The `sigverifyd` command.

#![forbid(unsafe_code)]

mod commands;
mod config;
mod daemon;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{manual, top};

const EXIT_STATUS: &str = "Exit status: 0 for success; 1 for a negative result, such as a rejected \
    packet, a failed check or a daemon that failed while running; 2 for bad usage, configuration \
    or input.";

/// A signature-verification pre-filter for Solana validators.
#[derive(Parser)]
#[command(version, after_long_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Daemon(daemon::Command),
    /// Watch a running daemon: rates, latencies, drops, workers and destinations
    ///
    /// Reads its /metrics. The arrow keys scroll, and q quits. If the output is not a
    /// terminal it prints one report, and exits with 1 if the daemon is down or stalled.
    Top(top::Args),
    #[command(flatten)]
    Tool(Box<commands::Command>),
    #[command(flatten)]
    Manual(manual::Command),
}

/// Commands return `Err` for bad usage, configuration or input, and
/// `Ok(ExitCode::FAILURE)` for a negative result.
fn main() -> ExitCode {
    let matches = config::options::ignoring_case(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Daemon(command) => command.run(),
        Command::Top(args) => top::run(&args),
        Command::Tool(command) => command.run(),
        Command::Manual(command) => command.run(Cli::command()),
    };
    result.unwrap_or_else(|error| {
        // With standard error closed, the status is all that is left to report.
        let _ = writeln!(io::stderr(), "error: {error:#}");
        ExitCode::from(2)
    })
}
