//! The flags that override the configuration file.

use std::num::NonZeroU16;
use std::path::PathBuf;

use sigverify_host::CpuSet;

use super::file::{Config, Cores};
use super::options::{BackendChoice, RuleChoice};
use super::secret::Secret;
use super::url::Url;
use super::{IoChoice, LogFormat, LogLevel, RateLimit, count};

#[derive(Clone, clap::Args)]
pub(crate) struct Flags {
    /// A TOML file of settings, which the other flags override
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Where to receive transactions, udp://HOST:PORT or quic://HOST:PORT; repeatable [default: udp://127.0.0.1:9000]
    #[arg(long, value_name = "URL")]
    listen: Vec<Url>,

    /// Where to send the valid ones; repeatable [default: udp://127.0.0.1:9001]
    #[arg(long, value_name = "URL")]
    forward: Vec<Url>,

    /// The most transactions a second to each destination, such as 50k [default: unlimited]
    #[arg(long, value_name = "N")]
    forward_rate: Option<RateLimit>,

    /// Forward the packets that would be dropped as malformed, as forged or by a chain rule, and count them
    #[arg(long)]
    observe: bool,

    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9464]
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,

    /// The daemon's own QUIC keypair file, never the validator's [default: a new key]
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,

    /// A JSON-RPC endpoint to poll for the stakes of QUIC senders
    ///
    /// Other users can see a command line, so put a URL that holds a token in the configuration file.
    #[arg(long, value_name = "URL")]
    stake_rpc: Option<Secret>,

    /// Stakes that replace those, in the format of Agave's --staked-nodes-overrides
    #[arg(long, value_name = "FILE")]
    stake_overrides: Option<PathBuf>,

    /// A JSON-RPC node to learn blockhashes, payers and nonces from, which turns the chain rules on
    #[arg(long, value_name = "URL")]
    chain_rpc: Option<Secret>,

    /// Threads that verify and forward [default: to fit the CPUs]
    #[arg(long, value_name = "N", value_parser = count::parse::<NonZeroU16>)]
    workers: Option<NonZeroU16>,

    /// Threads that receive [default: one for every four CPUs]
    #[arg(long, value_name = "N", value_parser = count::parse::<NonZeroU16>)]
    ingest_threads: Option<NonZeroU16>,

    /// The CPUs to use, as in taskset: 0,2-5 [default: the inherited mask]
    #[arg(long, value_name = "LIST")]
    cores: Option<CpuSet>,

    /// Spin instead of sleeping, for dedicated cores
    #[arg(long)]
    busy_poll: bool,

    /// How to receive [default: auto]
    #[arg(long)]
    io: Option<IoChoice>,

    /// How to verify [default: auto]
    #[arg(long)]
    backend: Option<BackendChoice>,

    /// Which signatures are valid [default: strict]
    #[arg(long)]
    rule: Option<RuleChoice>,

    /// Base58 public keys to build tables for at the start, one a line
    #[arg(long, value_name = "FILE")]
    hot_keys: Option<PathBuf>,

    /// Keep the learnt hot keys in this file, and start warm from it
    #[arg(long, value_name = "FILE")]
    save_hot_keys: Option<PathBuf>,

    /// Record a sample of the rejected packets in this pcap file, for `verify` to explain
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,

    /// The least important messages to log [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,

    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

impl Flags {
    pub(crate) fn into_config(self) -> anyhow::Result<Config> {
        let mut config = match &self.config {
            Some(path) => Config::read(path)?,
            None => Config::default(),
        };
        let given = |urls: Vec<Url>| (!urls.is_empty()).then_some(urls);
        replace(&mut config.listen, given(self.listen));
        replace(&mut config.forward, given(self.forward));
        replace(&mut config.destinations.rate, self.forward_rate);
        config.observe |= self.observe;
        replace(&mut config.metrics, self.metrics);
        replace(&mut config.identity, self.identity);
        replace(&mut config.stakes.rpc, self.stake_rpc);
        replace(&mut config.stakes.overrides, self.stake_overrides);
        replace(&mut config.chain.rpc, self.chain_rpc);
        replace(&mut config.threads.workers, self.workers);
        replace(&mut config.threads.ingest, self.ingest_threads);
        replace(&mut config.threads.cores, self.cores.map(Cores));
        config.threads.busy_poll |= self.busy_poll;
        replace(&mut config.udp.io, self.io);
        replace(&mut config.verifier.backend, self.backend);
        replace(&mut config.verifier.rule, self.rule);
        replace(&mut config.hot_keys.preload, self.hot_keys);
        replace(&mut config.hot_keys.save, self.save_hot_keys);
        replace(&mut config.rejects.file, self.rejects);
        replace(&mut config.log.level, self.log_level);
        replace(&mut config.log.format, self.log_format);
        Ok(config)
    }
}

fn replace<T>(setting: &mut T, flag: Option<impl Into<T>>) {
    if let Some(value) = flag {
        *setting = value.into();
    }
}
