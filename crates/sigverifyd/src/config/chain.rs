//! The settings of the chain rules.

use std::num::NonZeroU32;

use anyhow::Context;
use sigverify_chain_feed::Settings;

use super::file::Chain;
use super::stakes::StakeSettings;

/// Mainnet lands about 1,900 transactions a second, votes aside. With this rate, all of those would
/// pass even if the rules took every one for bad.
pub(crate) const DEFAULT_DOUBTFUL_RATE: NonZeroU32 = NonZeroU32::new(2000).unwrap();

/// The feed's settings, or `None` if the rules are off. This does not call the node.
pub(super) fn feed(chain: &Chain, stakes: &StakeSettings) -> anyhow::Result<Option<Settings>> {
    let Some(url) = &chain.rpc else {
        return Ok(None);
    };
    let mut settings = Settings::new(url.reveal()).context("chain.rpc")?;
    settings.leader = chain.leader.map(|key| key.0);
    settings.genesis_hash = chain.genesis_hash.map(|hash| hash.0);
    settings.reference = stakes.rpc.clone();
    settings.lookup_rate = chain.lookup_rate.try_into()?;
    Ok(Some(settings))
}
