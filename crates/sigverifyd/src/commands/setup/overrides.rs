//! Getting the operator's overrides to the daemon, so that paying peers keep their stake.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::ensure;

use super::Args;
use crate::commands::remote::flags::ValidatorFlags;
use crate::config::stakes::{overrides_text, read_overrides};

pub(crate) struct Overrides {
    /// The file that the daemon is to read, by an absolute path.
    pub for_daemon: PathBuf,
    /// The text to write there, unless that is the operator's own file.
    pub copy: Option<String>,
    /// The file that the guard must be told of. It finds that of the validator's flag by
    /// itself, unless the path is relative.
    pub for_guard: Option<PathBuf>,
}

impl Overrides {
    pub(crate) fn find(args: &Args, flags: &ValidatorFlags) -> anyhow::Result<Option<Self>> {
        let given = args.overrides.as_ref().map(path::absolute).transpose()?;
        let own = match args.ledger {
            Some(_) => flags
                .overrides()
                .or_else(|error| given.as_ref().map(|_| None).ok_or(error))?,
            None => None,
        };
        let mut files: Vec<_> = own.iter().chain(&given).collect();
        files.dedup();
        if files.is_empty() {
            ensure!(
                !flags.passes_staked_traffic_on(),
                "copy the file of --staked-nodes-overrides to this host, and give it as --overrides"
            );
            return Ok(None);
        }
        let entries = read_overrides(&files)?;
        let (for_daemon, copy) = match files[..] {
            [file] if daemon_can_read(file, args) => (file.clone(), None),
            _ => (
                path::absolute(args.overrides_copy())?,
                Some(overrides_text(&entries)),
            ),
        };
        let is_relative = |_: &PathBuf| flags.overrides_as_typed().is_some_and(Path::is_relative);
        let for_guard = given.or(own.filter(is_relative));
        Ok(Some(Self {
            for_daemon,
            copy,
            for_guard,
        }))
    }
}

/// Whether the daemon could read `file` where it is. The unit runs the daemon under an account of
/// its own, and hides home folders and the ledger.
fn daemon_can_read(file: &Path, args: &Args) -> bool {
    let paths = fs::canonicalize(file)
        .ok()
        .zip(fs::canonicalize(&args.config_dir).ok());
    paths.is_some_and(|(file, folder)| file.starts_with(folder))
        && fs::metadata(file).is_ok_and(|file| file.permissions().mode() & 0o004 != 0)
}
