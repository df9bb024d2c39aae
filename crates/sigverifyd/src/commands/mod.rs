//! Commands that work on recorded traffic.

mod bench;
mod generate;
mod hot_keys;
mod identity;
mod input;
pub mod interrupt;
mod judge;
pub mod manual;
pub mod output;
mod progress;
mod replay;
mod sink;
pub mod top;
mod verify;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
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
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Verify(args) => verify::run(args),
            Self::Gen(args) => generate::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Sink(args) => sink::run(args),
            Self::HotKeys(args) => hot_keys::run(args),
            Self::Identity(command) => identity::run(command),
            Self::Bench(args) => bench::run(args),
        }
    }
}
