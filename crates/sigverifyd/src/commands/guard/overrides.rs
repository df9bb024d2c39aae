//! The overrides that the validator is given: the operator's, with or without the daemon.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};

use crate::config::PublicKey;

/// More than all the SOL that exists. Agave adds real stake and the overrides up in a u64.
const CLUSTER_LAMPORTS: u64 = 1_000_000_000_000_000_000;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The time and size of the operator's file when it was last read.
pub type Version = Option<(SystemTime, u64)>;

pub struct Overrides {
    source: Option<PathBuf>,
    version: Version,
    entries: BTreeMap<PublicKey, u64>,
    stake: u64,
}

impl Overrides {
    pub fn new(source: Option<PathBuf>, stake: u64) -> anyhow::Result<Self> {
        let mut overrides = Self {
            source,
            version: None,
            entries: BTreeMap::new(),
            stake,
        };
        overrides.ensure_total_fits(&BTreeMap::new())?;
        overrides.refresh()?;
        Ok(overrides)
    }

    /// Reads the operator's file if it has changed. After an error the last good entries stay.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        let Some(path) = self.source.clone() else {
            return Ok(());
        };
        self.read(&path)
            .with_context(|| format!("cannot use --overrides {path:?}"))
    }

    pub fn version(&self) -> Version {
        self.version
    }

    fn read(&mut self, path: &Path) -> anyhow::Result<()> {
        let file = fs::metadata(path)?;
        ensure!(
            file.is_file() && file.len() <= MAX_FILE_BYTES,
            "it must be a regular file of at most 1 MiB"
        );
        let version = Some((file.modified()?, file.len()));
        if version == self.version {
            return Ok(());
        }
        let entries = sigverify_stakes::parse_overrides(&fs::read_to_string(path)?)?;
        let entries = entries
            .into_iter()
            .map(|(key, stake)| (PublicKey(key), stake))
            .collect();
        self.ensure_total_fits(&entries)?;
        (self.version, self.entries) = (version, entries);
        Ok(())
    }

    fn ensure_total_fits(&self, entries: &BTreeMap<PublicKey, u64>) -> anyhow::Result<()> {
        let mut stakes = entries.values().copied().chain([self.stake]);
        ensure!(
            stakes
                .try_fold(CLUSTER_LAMPORTS, u64::checked_add)
                .is_some(),
            "the overrides, the daemon's stake and the cluster's would overflow the validator's \
             total; lower them, or --stake"
        );
        Ok(())
    }

    /// Writes the file for the validator, which may run as another user.
    pub fn write(&self, path: &Path, daemon: Option<PublicKey>) -> anyhow::Result<()> {
        let mut entries = self.entries.clone();
        entries.extend(daemon.map(|key| (key, self.stake)));
        // In flow style an empty map is still a map, which Agave insists on.
        let mut text = String::from("staked_map_id: {\n");
        for (key, stake) in entries {
            writeln!(text, "  \"{key}\": {stake},")?;
        }
        fs::write(path, text + "  }\n")
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
            .with_context(|| format!("cannot write {path:?}"))
    }
}
