//! The operator's own overrides. The admin socket can only replace the validator's whole map,
//! and cannot show it, so the guard must load these again with the daemon's stake.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};

use super::args::Args;
use super::stake::ensure_total_fits;
use crate::commands::remote::flags::ValidatorFlags;
use crate::config::PublicKey;
use crate::config::stakes::{StakeMap, overrides_text, read_overrides};

/// Fails if the flags name overrides or a stake that the validator could never be given.
pub(crate) fn check_flags(args: &Args) -> anyhow::Result<()> {
    let mut overrides = Overrides::new(args, &ValidatorFlags::new(Vec::new()));
    overrides.copy = None;
    overrides.refresh()
}

pub(crate) struct Overrides {
    /// The file of the validator's flag, and then that of ours, whose entries win.
    files: Result<Vec<PathBuf>, String>,
    copy: Option<PathBuf>,
    daemon_stake: u64,
    /// Whether the validator has some of these overrides only if the guard loads them.
    pub need_loading: bool,
    /// The time and size of each file when all were last read without an error.
    versions: Option<Vec<(SystemTime, u64)>>,
    is_copied: bool,
    pub entries: StakeMap,
}

impl Overrides {
    pub(crate) fn new(args: &Args, flags: &ValidatorFlags) -> Self {
        let (own, given) = (flags.overrides(), args.overrides.clone());
        let need_loading = given.is_some() && own.as_ref().is_ok_and(|loaded| *loaded != given);
        let files = match own {
            Ok(own) => Ok(own.into_iter().chain(given).collect()),
            // The validator's own file cannot be found. The error asks the operator to give its
            // full path as `--overrides`, so that file stands in for it.
            Err(error) => given.map(|file| vec![file]).ok_or(error.to_string()),
        };
        Self {
            files,
            copy: args.copy_overrides_to.clone(),
            daemon_stake: args.stake.unwrap_or(0),
            need_loading,
            versions: None,
            is_copied: false,
            entries: StakeMap::new(),
        }
    }

    pub(crate) fn are_known(&self) -> bool {
        self.versions.is_some()
    }

    /// How many keys the overrides have, besides the daemon's.
    pub(crate) fn peers(&self, daemon: PublicKey) -> u64 {
        self.entries.keys().filter(|&&key| key != daemon).count() as u64
    }

    /// Reads the files if they have changed. After an error the last good entries stay.
    pub(crate) fn refresh(&mut self) -> anyhow::Result<()> {
        let files = self.files.as_ref().map_err(|error| anyhow!("{error}"))?;
        let versions = files.iter().map(|file| version(file));
        let versions = Some(versions.collect::<anyhow::Result<_>>()?);
        if versions != self.versions {
            let entries = read_overrides(files)?;
            ensure_total_fits(entries.values().copied().chain([self.daemon_stake]))?;
            (self.versions, self.entries, self.is_copied) = (versions, entries, false);
        }
        if let Some(copy) = self.copy.as_ref().filter(|_| !self.is_copied) {
            // The file is written in place, because the systemd unit lets the guard write to it but
            // not replace it.
            fs::write(copy, overrides_text(&self.entries))
                .with_context(|| format!("cannot write --copy-overrides-to {copy:?}"))?;
            self.is_copied = true;
        }
        Ok(())
    }
}

fn version(file: &Path) -> anyhow::Result<(SystemTime, u64)> {
    let read = || {
        let metadata = fs::metadata(file)?;
        // Reading a pipe could block the guard for ever.
        ensure!(metadata.is_file(), "it must be a regular file");
        Ok((metadata.modified()?, metadata.len()))
    };
    read().with_context(|| format!("cannot read the stake overrides in {file:?}"))
}
