//! The flags that a validator was started with, and what they mean for its senders.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Context;
use sigverify_quic::Stakes;

use super::node::Service;
use crate::config::AgaveVersion;
use crate::observe::status_page::SenderLimits;

const OVERRIDES: &str = "--staked-nodes-overrides";

pub(crate) struct ValidatorFlags {
    words: Vec<OsString>,
    /// The folder that relative paths start from, if this process may see it.
    folder: Option<PathBuf>,
}

impl ValidatorFlags {
    pub(crate) fn new(words: Vec<OsString>) -> Self {
        Self {
            words,
            folder: None,
        }
    }

    /// The flags of a process on this host. A process in a container is out of sight, and seems to
    /// have none.
    pub(crate) fn of_process(pid: u32) -> Self {
        let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = command.split(|&byte| byte == 0);
        Self {
            words: words.map(|word| OsStr::from_bytes(word).into()).collect(),
            folder: fs::read_link(format!("/proc/{pid}/cwd")).ok(),
        }
    }

    fn text(&self, name: &str) -> Option<&OsStr> {
        let mut words = self.words.iter();
        while let Some(word) = words.next() {
            match word.as_bytes().strip_prefix(name.as_bytes()) {
                Some([]) => return words.next().map(OsString::as_os_str),
                Some([b'=', value @ ..]) => return Some(OsStr::from_bytes(value)),
                _ => {}
            }
        }
        None
    }

    pub(crate) fn value<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.to_str()?.parse().ok()
    }

    /// Whether the validator passes what staked peers send to its TPU port on to the next leaders.
    /// Having overrides from its start is Agave's only switch for that.
    pub(crate) fn passes_staked_traffic_on(&self) -> bool {
        self.text(OVERRIDES).is_some()
    }

    pub(crate) fn overrides_as_typed(&self) -> Option<&Path> {
        self.text(OVERRIDES).map(Path::new)
    }

    /// The file of overrides that the validator loaded at its start.
    pub(crate) fn overrides(&self) -> anyhow::Result<Option<PathBuf>> {
        match self.overrides_as_typed().map(PathBuf::from) {
            Some(file) if file.is_relative() => {
                let folder = self.folder.as_ref().with_context(|| {
                    format!("cannot find the validator's {OVERRIDES} {file:?}; give its full path as --overrides")
                })?;
                Ok(Some(folder.join(file)))
            }
            file => Ok(file),
        }
    }

    /// The flag, if any, that makes the validator take its transactions from BAM or a relayer, and
    /// discard those at its TPU.
    pub(crate) fn remote_tpu(&self) -> Option<&'static str> {
        let is_set = |name: &&str| self.text(name).is_some_and(|url| !url.is_empty());
        ["--bam-url", "--relayer-url"].into_iter().find(is_set)
    }

    /// The CPU for proof of history, which is the first unless a flag names another.
    pub(crate) fn poh_cpu(&self) -> usize {
        let cpu = self.value("--poh-pinned-cpu-core");
        let cpu = cpu.or_else(|| self.value("--experimental-poh-pinned-cpu-core"));
        cpu.unwrap_or(0)
    }

    /// A peer with less than one part in this many of the stake counts as unstaked. Agave
    /// derives it from the streams that it takes in 100 ms.
    pub(crate) fn stake_threshold(&self) -> u32 {
        let per_millisecond = self.value::<u32>("--tpu-max-streams-per-ms");
        per_millisecond.map_or(Stakes::DEFAULT_THRESHOLD, |streams| {
            streams.max(1).saturating_mul(100)
        })
    }

    /// What a validator of this version allows the senders on one of its ports.
    pub(crate) fn limits(&self, service: Service, version: AgaveVersion) -> SenderLimits {
        let count = |name, default| self.value(name).unwrap_or(default);
        let per_peer =
            |name, default| count("--tpu-max-connections-per-peer", count(name, default));
        let unstaked = version.unstaked_connections() as usize;
        let (staked_connections, unstaked_connections) = match service {
            Service::Tpu => (
                count("--tpu-max-staked-connections", 2000),
                count("--tpu-max-unstaked-connections", unstaked),
            ),
            Service::Forwards => (
                count("--tpu-max-fwd-staked-connections", 2000 + unstaked),
                count("--tpu-max-fwd-unstaked-connections", 0),
            ),
        };
        SenderLimits {
            unstaked_rate: Some(version.unstaked_rate()),
            staked_connections,
            unstaked_connections,
            connections_per_staked_peer: per_peer("--tpu-max-connections-per-staked-peer", 16),
            connections_per_unstaked_peer: per_peer("--tpu-max-connections-per-unstaked-peer", 8),
            connections_per_minute: self
                .value("--tpu-max-connections-per-ipaddr-per-minute")
                .unwrap_or(8),
        }
    }

    /// The flags that bear on how senders are treated, as they could be typed again.
    pub(crate) fn for_senders(&self) -> Vec<String> {
        let names = self.words.iter().filter_map(|word| {
            let name = word.to_str()?.split('=').next()?;
            (name.starts_with("--tpu-max-") || name == OVERRIDES).then_some(name)
        });
        let typed = |name| Some(format!("{name} {:?}", self.text(name)?));
        names.filter_map(typed).collect()
    }
}
