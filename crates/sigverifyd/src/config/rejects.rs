//! The `[rejects]` table.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use sigverify_pipeline::Outcome;
use sigverify_transaction::MAX_SIZE;

use super::file::Rejects;
use super::sources::parse_range;

/// Which rejected packets to record, and where.
#[derive(Clone, PartialEq)]
pub(crate) struct RejectSettings {
    pub file: PathBuf,
    pub max_size: u64,
    pub rate: u32,
    pub outcomes: Vec<Outcome>,
    pub from: Vec<IpNet>,
}

impl RejectSettings {
    /// How many packets can wait to be written.
    pub(crate) const BACKLOG: usize = 1024;

    pub(super) const MEMORY: usize = Self::BACKLOG * (MAX_SIZE + 64);

    /// `None` if there is to be no capture.
    pub(super) fn new(settings: &Rejects) -> anyhow::Result<Option<Self>> {
        ensure!(
            !settings.outcomes.is_empty(),
            "rejects.outcomes is empty; to record nothing, leave rejects.file out"
        );
        let range =
            |text: &String| parse_range(text).with_context(|| format!("rejects.from {text:?}"));
        let from = settings.from.iter().map(range).collect::<Result<_, _>>()?;
        Ok(settings.file.clone().map(|file| Self {
            file,
            max_size: settings.max_size.0,
            rate: settings.rate,
            outcomes: settings.outcomes.iter().map(|&kind| kind.into()).collect(),
            from,
        }))
    }
}
