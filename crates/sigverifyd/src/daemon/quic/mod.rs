//! The daemon's QUIC side. docs/reference/quic.md describes it.
//!
//! A [`thread`] serves the listeners into an intake of its own, and carries the
//! destinations' packets. Workers only write streams, through a [`destination`].

pub mod destination;
pub mod metrics;
pub mod stakes;
pub mod thread;
pub mod watch;

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;
use sigverify_quic::{ClientOptions, Identity, Limits};
use tracing::warn;

use super::config::{Config, time_in};
use stakes::Sources;

const TIME_LIMITS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(600);

/// A busy unstaked connection, as benches/quic measures it. A wider window takes more.
const CONNECTION_MEMORY: usize = 80 << 10;
const UNFINISHED_STREAM_MEMORY: usize = 6 << 10;

/// A destination's connection, with as much unacknowledged as it may have.
const FORWARD_CONNECTION_MEMORY: usize = 12 << 20;

/// The QUIC part of the plan.
pub struct Settings {
    pub identity: Identity,
    /// Whether the identity is from a file, and so the same at the next start.
    pub identity_lasts: bool,
    pub limits: Limits,
    pub client: ClientOptions,
    pub stakes: Sources,
}

impl Settings {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let identity = match &config.identity {
            Some(path) => {
                let identity = Identity::read(path)?;
                Identity::exposure_warning(path).inspect(|warning| warn!("{warning}"));
                identity
            }
            None => Identity::generate(),
        };
        let quic = &config.quic;
        let count = |key: &str, value: u32, range: RangeInclusive<u32>| {
            let (least, most) = (range.start(), range.end());
            ensure!(
                range.contains(&value),
                "quic.{key} is {value}; it must be from {least} to {most}"
            );
            Ok(value as usize)
        };
        let slots = |key, value| count(key, value, 0..=100_000);
        let some = |key, value| count(key, value, 1..=1_000_000);
        let time = |key, value| time_in(key, value, TIME_LIMITS);
        let limits = Limits {
            staked_connections: slots("staked_connections", quic.staked_connections)?,
            unstaked_connections: slots("unstaked_connections", quic.unstaked_connections)?,
            connections_per_staked_peer: some(
                "connections_per_staked_peer",
                quic.connections_per_staked_peer,
            )?,
            connections_per_unstaked_peer: some(
                "connections_per_unstaked_peer",
                quic.connections_per_unstaked_peer,
            )?,
            connections_per_minute: some("connections_per_minute", quic.connections_per_minute)?
                as u32,
            handshakes: some("handshakes", quic.handshakes)?,
            handshake_timeout: time("quic.handshake_timeout", quic.handshake_timeout)?,
            stream_timeout: time("quic.stream_timeout", quic.stream_timeout)?,
            unfinished_streams: some("unfinished_streams", quic.unfinished_streams)?,
        };
        let connections = count("forward_connections", quic.forward_connections, 1..=16)?;
        Ok(Self {
            identity,
            identity_lasts: config.identity.is_some(),
            limits,
            client: ClientOptions {
                connections: NonZeroU16::try_from(connections as u16)?,
                timeout: time("quic.forward_timeout", quic.forward_timeout)?,
                ..ClientOptions::default()
            },
            stakes: Sources::new(&config.stakes)?,
        })
    }

    /// What QUIC holds with every slot in use.
    pub fn memory(&self, listeners: usize, destinations: usize, threads: usize) -> usize {
        let limits = &self.limits;
        let connections =
            limits.staked_connections + limits.unstaked_connections + limits.handshakes;
        let streams = threads * limits.unfinished_streams;
        let links = destinations * usize::from(self.client.connections.get());
        listeners * (connections * CONNECTION_MEMORY + streams * UNFINISHED_STREAM_MEMORY)
            + links * FORWARD_CONNECTION_MEMORY
    }
}
