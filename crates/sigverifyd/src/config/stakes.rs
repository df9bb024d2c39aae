//! Where stakes come from.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use sigverify_runtime::Warning;
use sigverify_stakes::{Lamports, Rpc};

use super::PublicKey;
use super::file::Stakes;

/// The usual name of the file that `stakes.save` names.
pub(crate) const SAVED_STAKES: &str = "stakes.yml";

/// Lamports by identity, in a fixed order.
pub(crate) type StakeMap = BTreeMap<PublicKey, u64>;

pub(crate) fn stake_map(lamports: &Lamports) -> StakeMap {
    let entries = lamports.iter();
    entries
        .map(|(&key, &stake)| (PublicKey(key), stake))
        .collect()
}

/// The entries of these overrides files. A later file's replace an earlier one's.
pub(crate) fn read_overrides(files: &[impl AsRef<Path>]) -> anyhow::Result<StakeMap> {
    let mut entries = StakeMap::new();
    for file in files {
        entries.extend(stake_map(&Overrides::read(file.as_ref())?.lamports));
    }
    Ok(entries)
}

/// The text of an overrides file. It is in YAML's flow style, in which an empty map is still a
/// map, as Agave insists, and a file that was cut short is an error.
pub(crate) fn overrides_text(stakes: &StakeMap) -> String {
    let line = |(key, stake)| format!("  \"{key}\": {stake},\n");
    let lines: String = stakes.iter().map(line).collect();
    format!("staked_map_id: {{\n{lines}  }}\n")
}

#[derive(Clone)]
pub(crate) struct StakeSettings {
    pub rpc: Option<Rpc>,
    pub interval: Duration,
    pub threshold: u32,
    /// Where the endpoint's last answer is kept for the next start.
    pub save: Option<PathBuf>,
}

impl StakeSettings {
    /// Makes the settings, without calling the endpoint.
    pub(super) fn new(settings: &Stakes) -> anyhow::Result<Self> {
        let timeout = settings.timeout;
        let rpc = settings
            .rpc
            .as_ref()
            .map(|url| Rpc::new(url.reveal(), timeout));
        // The chain's feed may share the endpoint and use up its rate limit again and again, so a
        // call for stakes waits for the limit to lift.
        let rpc = rpc.map(|rpc| rpc.map(|rpc| rpc.patient(timeout)));
        // systemd names the service's own folder in this variable.
        let default_file = || {
            let folder = env::split_paths(&env::var_os("STATE_DIRECTORY")?).next()?;
            Some(folder.join(SAVED_STAKES))
        };
        Ok(Self {
            save: settings.save.clone().or_else(default_file),
            rpc: rpc.transpose().context("stakes.rpc")?,
            interval: settings.interval,
            threshold: settings.threshold,
        })
    }
}

/// An overrides file, and what it held when it was read.
#[derive(Clone)]
pub(crate) struct Overrides {
    pub path: PathBuf,
    pub lamports: Lamports,
    pub warnings: Vec<Warning>,
}

impl Overrides {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let text = sigverify_files::read_text(path).map_err(anyhow::Error::from);
        let file = text
            .and_then(|text| sigverify_stakes::Overrides::parse(&text))
            .with_context(|| format!("cannot read the stake overrides in {path:?}"))?;
        let with_path = |warning| format!("in the stake overrides {path:?}, {warning}");
        Ok(Self {
            path: path.to_owned(),
            warnings: file.warnings.iter().map(with_path).collect(),
            lamports: file.lamports,
        })
    }
}
