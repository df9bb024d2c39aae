//! The subcommands.

mod bench;
mod check;
mod demo;
mod generate;
mod guard;
mod hot_keys;
mod identity;
mod input;
mod interrupt;
mod judge;
mod manual;
mod output;
mod ports;
mod progress;
mod reload;
mod remote;
mod replay;
mod setup;
mod sink;
mod top;
mod verify;

use std::process::ExitCode;

use crate::config::Flags;
use crate::control;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run the daemon: receive transactions, verify them, and forward the valid ones
    Run(Flags),
    /// Check the configuration and this host, and print the fix for each finding
    ///
    /// Takes the flags of `run`, needs no privileges and changes nothing. Exits with 1
    /// if the daemon could not start here, and with 2 if the configuration is bad.
    /// With --live it checks a running daemon against its validator instead.
    Check(check::Args),
    /// Write the daemon's configuration and the guard's flags for a running Agave validator
    ///
    /// For one host, give --ledger. For two, give --advertise and --metrics on both: first
    /// with --rpc on the daemon's host, and then with --ledger on the validator's. It
    /// starts nothing, and changes nothing in the validator.
    Setup(setup::Args),
    /// Have a running daemon read its configuration again, and wait for the result
    ///
    /// Does what SIGHUP does, but exits with 1 and prints the cause if the daemon refuses.
    Reload(reload::Args),
    /// Show the daemon at work on loopback, with made-up traffic
    Demo(demo::Args),
    /// Watch a running daemon: rates, latencies, drops, workers and destinations
    ///
    /// Reads its metrics port. The arrow keys scroll, and q quits. If the output is not a
    /// terminal it prints one report, and exits with 1 if the daemon is down or stalled.
    Top(top::Args),
    /// Give the verdict on each recorded packet, offline.
    ///
    /// Prints a line for each packet, in input order: its number, `ok`,
    /// `malformed` or `bad_signature`, the reason, and the transaction's first
    /// signature. Exits with 1 if any packet is rejected.
    Verify(verify::Args),
    /// Write synthetic, properly signed traffic to a capture or text file.
    ///
    /// The defaults follow mainnet. Anyone can derive the private keys from the
    /// seed, so never send them funds.
    Gen(generate::Args),
    /// Send recorded packets to a daemon or a validator.
    ///
    /// Ends with the rate that it really reached. Exits with 1 if any packet
    /// could not be sent.
    Replay(replay::Args),
    /// Stand where the validator would: count, and optionally record, what arrives.
    ///
    /// Runs until it is interrupted or reaches a limit, and then prints its totals.
    Sink(sink::Args),
    /// Rank the signers of the valid transactions in recorded traffic.
    ///
    /// Prints their keys, the busiest first, as `run --hot-keys` reads them.
    HotKeys(hot_keys::Args),
    /// Make or look at the daemon's own QUIC identity.
    #[command(subcommand)]
    Identity(identity::Command),
    /// Measure what this machine can verify, and the cores that a link needs.
    ///
    /// Times the verifier alone on generated traffic, for some seconds, and checks
    /// every verdict. Exits with 1 if one is wrong.
    Bench(bench::Args),
    /// Beside the validator: send its traffic through the daemon while that works, and
    /// around it otherwise.
    ///
    /// Gives the daemon its stake through the validator's admin socket, and steers new
    /// connections to it or advertises its address. Undoes both when the daemon stops
    /// forwarding, and when it is stopped itself. SIGUSR1 ends it without undoing anything,
    /// for the next guard to take over.
    Guard(guard::Args),
    /// Reset the connections of a dead daemon. The guard runs this as its child
    #[command(hide = true)]
    Resetter,
    #[command(flatten)]
    Manual(manual::Command),
}

impl Command {
    /// `cli` describes all the commands, for those that write the manual.
    pub(crate) fn run(self, cli: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(flags) => control::run(flags),
            Self::Check(args) => check::run(args),
            Self::Setup(args) => setup::run(&args),
            Self::Reload(args) => reload::run(&args),
            Self::Demo(args) => demo::run(&args),
            Self::Top(args) => top::run(&args),
            Self::Verify(args) => verify::run(args),
            Self::Gen(args) => generate::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Sink(args) => sink::run(args),
            Self::HotKeys(args) => hot_keys::run(args),
            Self::Identity(command) => identity::run(command),
            Self::Bench(args) => bench::run(args),
            Self::Guard(args) => guard::run(args),
            Self::Resetter => guard::resetter::run(),
            Self::Manual(command) => command.run(cli()),
        }
    }
}
