//! `sigverifyd identity`: make or look at the daemon's QUIC identity.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sigverify_quic::Identity;

use super::output::{self, note};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a new keypair file that only you can read, and print its public key
    New {
        /// Where to write it; an existing file is never replaced
        file: PathBuf,
    },
    /// Print the public key of a keypair file
    Show {
        /// A Solana keypair file
        file: PathBuf,
    },
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    let identity = match command {
        Command::New { file } => {
            let identity = Identity::generate();
            identity.create(&file)?;
            note(format_args!("wrote {file:?}; pass it as --identity"));
            identity
        }
        Command::Show { file } => read(&file)?,
    };
    output::delivered(writeln!(io::stdout(), "{identity}"), "standard output")?;
    Ok(ExitCode::SUCCESS)
}

/// Reads a keypair file, with a warning if others can too.
pub(crate) fn read(path: &Path) -> io::Result<Identity> {
    let identity = Identity::read(path)?;
    if let Some(warning) = Identity::exposure_warning(path) {
        note(format_args!("warning: {warning}"));
    }
    Ok(identity)
}
