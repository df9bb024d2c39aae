//! The `sigverifyd` command.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod commands;
mod config;
mod control;
mod observe;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use commands::Command;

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

/// Commands return `Err` for bad usage, configuration or input, and
/// `Ok(ExitCode::FAILURE)` for a negative result.
fn main() -> ExitCode {
    let matches = config::options::ignoring_case(Cli::command()).try_get_matches();
    let matches = matches.unwrap_or_else(|error| exit_without_urls(&error));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = cli.command.run(Cli::command);
    result.unwrap_or_else(|error| {
        // With standard error closed, the status is all that is left to report.
        let _ = writeln!(io::stderr(), "error: {error:#}");
        ExitCode::from(2)
    })
}

/// Prints a usage error without any URL, and exits. clap's errors quote the argument at fault,
/// which may be an RPC's URL with a token in it.
fn exit_without_urls(error: &clap::Error) -> ! {
    let shown = error.render().to_string();
    let hidden = std::env::args_os().fold(shown.clone(), |text, argument| {
        match config::find_url(&argument.to_string_lossy()) {
            Some(url) => text.replace(url, config::HIDDEN),
            None => text,
        }
    });
    if hidden == shown {
        error.exit();
    }
    let _ = write!(io::stderr(), "{hidden}");
    std::process::exit(error.exit_code())
}
