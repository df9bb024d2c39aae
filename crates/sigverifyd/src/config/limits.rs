//! Each listener's limits: those of `[quic]`, with any that its `[[listener]]` table replaces.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sigverify_quic::Limits;
use sigverify_runtime::{ListenerLimits, Scheme};

use super::file::{Config, Quic};
use super::ranges::{count_in, time_in};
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

/// In the order of `listen`.
pub(crate) fn by_listener(config: &Config) -> anyhow::Result<Vec<ListenerLimits>> {
    // Without stakes everybody is unstaked, and a replay or a benchmark should run at full speed.
    let has_stakes = config.stakes.rpc.is_some() || config.stakes.overrides.is_some();
    let default_rate = RateLimit(has_stakes.then(|| AgaveVersion::OLDEST_KNOWN.unstaked_rate()));
    let mut all = vec![limits(&config.quic, default_rate)?; config.listen.len()];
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
            (config.listener[..index].iter()).all(|other| other.listen != *url),
            "there are two [[listener]] tables for {url}; merge them"
        );
        all[number] =
            limits(&table.applied_to(&config.quic), default_rate).with_context(context)?;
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

pub(crate) fn quic_time(key: &str, value: Duration) -> anyhow::Result<Duration> {
    time_in(
        key,
        value,
        Duration::from_millis(100)..=Duration::from_secs(600),
    )
}

fn limits(quic: &Quic, default_rate: RateLimit) -> anyhow::Result<ListenerLimits> {
    let slots = |key, value| count_in(key, value, 0..=100_000).map(|count| count as usize);
    let some = |key, value| count_in(key, value, 1..=1_000_000).map(|count| count as usize);
    let mut limits = ListenerLimits::default();
    limits.unstaked_rate = quic.unstaked_rate.unwrap_or(default_rate).0;
    limits.quic = Limits {
        staked_connections: slots("quic.staked_connections", quic.staked_connections)?,
        unstaked_connections: slots("quic.unstaked_connections", quic.unstaked_connections)?,
        connections_per_staked_peer: some(
            "quic.connections_per_staked_peer",
            quic.connections_per_staked_peer,
        )?,
        connections_per_unstaked_peer: some(
            "quic.connections_per_unstaked_peer",
            quic.connections_per_unstaked_peer,
        )?,
        connections_per_minute: some("quic.connections_per_minute", quic.connections_per_minute)?
            as u32,
        handshakes: some("quic.handshakes", quic.handshakes)?,
        handshake_timeout: quic_time("quic.handshake_timeout", quic.handshake_timeout)?,
        stream_timeout: quic_time("quic.stream_timeout", quic.stream_timeout)?,
        unfinished_streams: some("quic.unfinished_streams", quic.unfinished_streams)?,
    };
    Ok(limits)
}
