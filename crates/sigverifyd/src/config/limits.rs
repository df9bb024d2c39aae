//! Each listener's limits: those of `[quic]`, with any that its `[[listener]]` table replaces.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sigverify_quic::Limits;
use sigverify_runtime::Scheme;

use super::file::{Config, Quic};
use super::url::Url;
use super::{AgaveVersion, RateLimit, count};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenerTable {
    pub listen: Url,
    #[serde(default, deserialize_with = "count::deserialize")]
    staked_connections: Option<u32>,
    #[serde(default, deserialize_with = "count::deserialize")]
    unstaked_connections: Option<u32>,
    #[serde(default, deserialize_with = "count::deserialize")]
    connections_per_staked_peer: Option<u32>,
    #[serde(default, deserialize_with = "count::deserialize")]
    connections_per_unstaked_peer: Option<u32>,
    #[serde(default, deserialize_with = "count::deserialize")]
    connections_per_minute: Option<u32>,
    unstaked_rate: Option<RateLimit>,
}

impl ListenerTable {
    fn applied_to(&self, quic: &Quic) -> Quic {
        Quic {
            staked_connections: self.staked_connections.unwrap_or(quic.staked_connections),
            unstaked_connections: self
                .unstaked_connections
                .unwrap_or(quic.unstaked_connections),
            connections_per_staked_peer: self
                .connections_per_staked_peer
                .unwrap_or(quic.connections_per_staked_peer),
            connections_per_unstaked_peer: self
                .connections_per_unstaked_peer
                .unwrap_or(quic.connections_per_unstaked_peer),
            connections_per_minute: self
                .connections_per_minute
                .unwrap_or(quic.connections_per_minute),
            unstaked_rate: self.unstaked_rate.or(quic.unstaked_rate),
            ..quic.clone()
        }
    }
}

/// Each listener's limits, in the order of `listen`.
pub(crate) fn by_listener(config: &Config) -> anyhow::Result<Vec<Limits>> {
    // Without stakes everybody is unstaked, so there is no default rate then. That lets a replay or
    // a benchmark run at full speed.
    let has_stakes = config.stakes.rpc.is_some() || config.stakes.overrides.is_some();
    let default_rate = RateLimit(has_stakes.then(|| AgaveVersion::OLDEST_KNOWN.unstaked_rate()));
    let mut all = vec![limits(&config.quic, default_rate); config.listen.len()];
    for (index, table) in config.listener.iter().enumerate() {
        let url = &table.listen;
        let context = || format!("[[listener]] for {url}");
        let number = config.listen.iter().position(|other| other == url);
        let number = number
            .context("that is not in `listen`")
            .with_context(context)?;
        ensure!(
            url.scheme() == Scheme::Quic,
            "{}: these limits are QUIC's; limit UDP senders with a [[source]] rate",
            context()
        );
        ensure!(
            config.listener[..index]
                .iter()
                .all(|other| other.listen != *url),
            "there are two [[listener]] tables for {url}; merge them"
        );
        let quic = table.applied_to(&config.quic);
        quic.check_ranges("quic.").with_context(context)?;
        all[number] = limits(&quic, default_rate);
    }
    Ok(all)
}

/// The numbers of the listeners whose unstaked rate is left to the version of `stakes.rpc`.
pub(crate) fn following_agave(config: &Config) -> Vec<usize> {
    let has_own_rate = |url: &Url| {
        let mut tables = config.listener.iter();
        tables.any(|table| table.listen == *url && table.unstaked_rate.is_some())
    };
    let follows = config.stakes.rpc.is_some() && config.quic.unstaked_rate.is_none();
    let numbers = 0..config.listen.len();
    numbers
        .filter(|&number| follows && !has_own_rate(&config.listen[number]))
        .collect()
}

fn limits(quic: &Quic, default_rate: RateLimit) -> Limits {
    Limits {
        unstaked_rate: quic.unstaked_rate.unwrap_or(default_rate).0,
        staked_connections: quic.staked_connections as usize,
        unstaked_connections: quic.unstaked_connections as usize,
        connections_per_staked_peer: quic.connections_per_staked_peer as usize,
        connections_per_unstaked_peer: quic.connections_per_unstaked_peer as usize,
        connections_per_minute: quic.connections_per_minute,
        handshakes: quic.handshakes as usize,
        handshake_timeout: quic.handshake_timeout,
        stream_timeout: quic.stream_timeout,
        unfinished_streams: quic.unfinished_streams as usize,
    }
}
