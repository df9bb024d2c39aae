//! The `reload` command.

use std::process::ExitCode;

use super::output::{note, printable};
use crate::control::request_reload;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The daemon's process ID
    pid: u32,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let Err(cause) = request_reload(args.pid)? else {
        return Ok(ExitCode::SUCCESS);
    };
    note(format_args!(
        "the daemon did not reload: {}",
        printable(&cause)
    ));
    Ok(ExitCode::FAILURE)
}
