//! Checking a configuration by itself: no file is read, and no name is looked up.

use bytesize::ByteSize;
use sigverify_pipeline::{Listeners, Policy};

use super::file::Config;
use super::sources::SourceRule;
use super::stakes::StakeSettings;
use super::table::check_range;
use super::{RejectSettings, chain, limits, routes};

/// A valid configuration, with the parts that take more than a range to check.
pub(crate) struct Settings<'a> {
    pub config: &'a Config,
    /// For each destination, the listeners that feed it.
    pub(super) routes: Vec<Listeners>,
    pub(super) policy: Policy,
    pub(super) stakes: StakeSettings,
    pub(super) chain: Option<sigverify_chain_feed::Settings>,
    pub(super) rejects: Option<RejectSettings>,
}

impl Config {
    /// Fails on the first value that no host could run with.
    pub(crate) fn validate(&self) -> anyhow::Result<Settings<'_>> {
        self.check_ranges("")?;
        if self.activity.signature_memory != ByteSize(0) {
            let key = "activity.signature_memory, unless it is 0,";
            check_range(
                key,
                self.activity.signature_memory,
                ByteSize::mib(1)..=ByteSize::gib(1),
            )?;
        }
        let stakes = StakeSettings::new(&self.stakes)?;
        Ok(Settings {
            config: self,
            routes: routes::listeners_by_destination(self)?,
            policy: Policy {
                limits: limits::by_listener(self)?,
                rules: SourceRule::compile(&self.source)?,
                doubtful_rate: self.chain.doubtful_rate.0,
                forward_invalid: self.observe,
                ..Policy::default()
            },
            chain: chain::feed(&self.chain, &stakes)?,
            stakes,
            rejects: RejectSettings::new(&self.rejects)?,
        })
    }
}
