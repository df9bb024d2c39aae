//! The settings as the user gave them. `config/sigverifyd.toml` explains each.

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use sigverify_host::{CpuSet, ParseCpuSetError};
use sigverify_quic::{ClientOptions, Limits};
use sigverify_udp::{ListenOptions, SendOptions};

use super::choices::{IoChoice, LogFormat, LogLevel, RejectKind, in_any_case};
use super::limits::ListenerTable;
use super::options::{BackendChoice, RuleChoice};
use super::secret::{self, Secret};
use super::sources::SourceRule;
use super::table::table;
use super::url::Url;
use super::{PublicKey, RateLimit, chain, count};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);

const SLOTS: RangeInclusive<u32> = 0..=100_000;
const COUNTS: RangeInclusive<u32> = 1..=1_000_000;
const QUIC_TIMES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(600);
const RPC_TIMES: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY;
const WAITS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(600);
const SOCKET_BUFFERS: RangeInclusive<ByteSize> = ByteSize::kib(8)..=ByteSize::mib(512);
const QUEUE_SIZES: RangeInclusive<ByteSize> =
    size(sigverify_pipeline::Config::MIN_QUEUE_MEMORY)..=ByteSize::gib(4);

table!(Config {
    listen: Vec<Url> = vec![loopback(9000)];
    forward: Option<Vec<Url>> = None;
    metrics: Option<String> = None;
    identity: Option<PathBuf> = None;
    observe: bool = false, reloads true;
    listener: Vec<ListenerTable> = Vec::new();
    source: Vec<SourceRule> = Vec::new(), reloads true;
    route: Vec<Route> = Vec::new();
}
    verifier: Verifier,
    hot_keys: HotKeys,
    threads: Threads,
    udp: Udp,
    quic: Quic,
    stakes: Stakes,
    chain: Chain,
    repeats: Repeats,
    queue: Queue,
    destinations: Destinations,
    rejects: Rejects,
    activity: Activity,
    log: Log,
);

table!(Verifier {
    #[serde(deserialize_with = "in_any_case")]
    backend: BackendChoice = BackendChoice::Auto;
    #[serde(deserialize_with = "in_any_case")]
    rule: RuleChoice = RuleChoice::Strict;
});

table!(HotKeys {
    memory: ByteSize = size(sigverify_ed25519::Config::DEFAULT_HOT_KEY_MEMORY), in size(0)..=ByteSize::gib(16);
    preload: Option<PathBuf> = None, reloads true;
    save: Option<PathBuf> = None;
    #[serde(with = "humantime_serde")]
    save_interval: Duration = 300 * SECOND, in SECOND..=DAY;
});

table!(Threads {
    cores: Option<Cores> = None;
    #[serde(deserialize_with = "count::deserialize")]
    ingest: Option<NonZeroU16> = None;
    #[serde(deserialize_with = "count::deserialize")]
    workers: Option<NonZeroU16> = None;
    pin: bool = true;
    busy_poll: bool = false;
    #[serde(with = "humantime_serde")]
    stall_timeout: Duration = 5 * SECOND, in SECOND / 2..=DAY;
});

table!(Udp {
    #[serde(deserialize_with = "in_any_case")]
    io: IoChoice = IoChoice::Auto;
    receive_buffer: ByteSize = size(ListenOptions::default().receive_buffer), in SOCKET_BUFFERS;
    send_buffer: ByteSize = size(SendOptions::default().send_buffer), in SOCKET_BUFFERS;
    gso: bool = SendOptions::default().gso;
    xdp_reserved_queues: u32 = sigverify_xdp::Options::DEFAULT_RESERVED_QUEUES;
    xdp_zero_copy: bool = false;
});

table!(Quic {
    unstaked_rate: Option<RateLimit> = None, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    staked_connections: u32 = limits().staked_connections as u32, in SLOTS, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    unstaked_connections: u32 = limits().unstaked_connections as u32, in SLOTS, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    connections_per_staked_peer: u32 = limits().connections_per_staked_peer as u32, in COUNTS, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    connections_per_unstaked_peer: u32 = limits().connections_per_unstaked_peer as u32, in COUNTS, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    connections_per_minute: u32 = limits().connections_per_minute, in COUNTS, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    handshakes: u32 = limits().handshakes as u32, in COUNTS, reloads true;
    #[serde(with = "humantime_serde")]
    handshake_timeout: Duration = limits().handshake_timeout, in QUIC_TIMES, reloads true;
    #[serde(with = "humantime_serde")]
    stream_timeout: Duration = limits().stream_timeout, in QUIC_TIMES, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    unfinished_streams: u32 = limits().unfinished_streams as u32, in COUNTS, reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    forward_connections: u32 = ClientOptions::default().connections.get().into(), in 1..=16;
    #[serde(with = "humantime_serde")]
    forward_timeout: Duration = ClientOptions::default().timeout, in QUIC_TIMES;
});

table!(Stakes {
    rpc: Option<Secret> = None;
    overrides: Option<PathBuf> = None, reloads true;
    save: Option<PathBuf> = None;
    #[serde(deserialize_with = "count::deserialize")]
    threshold: u32 = sigverify_quic::Stakes::DEFAULT_THRESHOLD, in 1..=u32::MAX;
    #[serde(with = "humantime_serde")]
    interval: Duration = 60 * SECOND, in RPC_TIMES;
    #[serde(with = "humantime_serde")]
    timeout: Duration = 10 * SECOND, in RPC_TIMES;
});

table!(Chain {
    rpc: Option<Secret> = None;
    doubtful_rate: RateLimit = RateLimit(Some(chain::DEFAULT_DOUBTFUL_RATE)), reloads true;
    leader: Option<PublicKey> = None;
    genesis_hash: Option<PublicKey> = None;
    #[serde(deserialize_with = "count::deserialize")]
    lookup_rate: u32 = sigverify_chain_feed::Settings::DEFAULT_LOOKUP_RATE.get(), in 1..=1000;
});

table!(Repeats {
    #[serde(with = "humantime_serde")]
    window: Duration = pipeline().repeat_window, in Duration::ZERO..=DAY;
    memory: ByteSize = size(pipeline().repeat_memory), in ByteSize::kib(4)..=ByteSize::gib(4);
});

table!(Queue {
    memory: ByteSize = size(pipeline().queue_memory), in QUEUE_SIZES;
    #[serde(with = "humantime_serde")]
    max_wait: Duration = pipeline().queue_wait, in WAITS;
});

table!(Destinations {
    rate: RateLimit = RateLimit(None), reloads true;
    memory: ByteSize = size(pipeline().destination_memory), in QUEUE_SIZES;
    #[serde(with = "humantime_serde")]
    max_wait: Duration = pipeline().destination_wait, in WAITS;
});

table!(Rejects {
    file: Option<PathBuf> = None, reloads true;
    #[serde(deserialize_with = "in_any_case")]
    outcomes: Vec<RejectKind> = vec![RejectKind::Malformed, RejectKind::BadSignature], reloads true;
    from: Vec<String> = Vec::new(), reloads true;
    #[serde(deserialize_with = "count::deserialize")]
    rate: u32 = 100, in 1..=10_000, reloads true;
    max_size: ByteSize = ByteSize::mib(64), in ByteSize::kib(16)..=ByteSize::tib(1), reloads true;
});

table!(Activity {
    signature_memory: ByteSize = size(pipeline().signature_memory);
    allow_remote: bool = false, reloads true;
});

table!(Log {
    #[serde(deserialize_with = "in_any_case")]
    level: LogLevel = LogLevel::Info, reloads true;
    #[serde(deserialize_with = "in_any_case")]
    format: LogFormat = LogFormat::Text;
    #[serde(with = "humantime_serde")]
    stats_interval: Duration = 10 * SECOND, in Duration::ZERO..=DAY;
});

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Cores(pub CpuSet);

impl TryFrom<String> for Cores {
    type Error = ParseCpuSetError;

    fn try_from(list: String) -> Result<Self, Self::Error> {
        list.parse().map(Self)
    }
}

impl From<Cores> for String {
    fn from(cores: Cores) -> Self {
        cores.0.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Route {
    pub listen: Url,
    pub forward: Vec<Url>,
    /// Where the unstaked senders go instead.
    pub forward_unstaked: Option<Vec<Url>>,
}

impl Route {
    pub(crate) fn destinations(&self, is_staked: bool) -> &[Url] {
        match &self.forward_unstaked {
            Some(destinations) if !is_staked => destinations,
            _ => &self.forward,
        }
    }
}

fn loopback(port: u16) -> Url {
    std::net::SocketAddr::from(([127, 0, 0, 1], port)).into()
}

pub(crate) const fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

fn limits() -> Limits {
    Limits::default()
}

fn pipeline() -> sigverify_pipeline::Config {
    sigverify_pipeline::Config::default()
}

impl Config {
    /// The destinations. The field is `None` if nobody wrote any, which a reload must know.
    pub(crate) fn forward(&self) -> &[Url] {
        static DEFAULT: LazyLock<[Url; 1]> = LazyLock::new(|| [loopback(9001)]);
        self.forward.as_deref().unwrap_or(&*DEFAULT)
    }

    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let text = super::toml_text::read(path)
            .with_context(|| format!("cannot read the configuration file {path:?}"))?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            // The error quotes the line, which could hold a token or control characters, so both
            // are removed.
            let unprintable = |c: char| c.is_control() && c != '\n';
            let error = secret::hide_urls(&error.to_string()).replace(unprintable, " ");
            anyhow::anyhow!("in {path:?}: {}", error.trim_end())
        })?;
        let folder = path.parent().unwrap_or(path);
        let files = [
            &mut config.hot_keys.preload,
            &mut config.hot_keys.save,
            &mut config.identity,
            &mut config.rejects.file,
            &mut config.stakes.overrides,
            &mut config.stakes.save,
        ];
        for file in files.into_iter().flatten() {
            *file = folder.join(&file);
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const MANUAL: &str = include_str!("../../../../config/sigverifyd.toml");

    #[test]
    fn the_shipped_file_shows_the_defaults() {
        let mut shown = toml::from_str::<Config>(MANUAL).unwrap();
        assert_eq!(shown.forward.take().unwrap(), Config::default().forward());
        assert_eq!(shown, Config::default());
    }

    fn keys(value: &Value, path: &str) -> std::collections::BTreeSet<String> {
        match value {
            Value::Object(table) => {
                let entries = table.iter();
                entries
                    .flat_map(|(key, value)| keys(value, &format!("{path}.{key}")))
                    .collect()
            }
            Value::Array(items) if !items.is_empty() => {
                items.iter().flat_map(|item| keys(item, path)).collect()
            }
            _ => [path.to_owned()].into(),
        }
    }

    #[test]
    fn the_shipped_file_shows_every_key_with_a_valid_example() {
        let uncommented = MANUAL.lines().map(|line| match line.strip_prefix('#') {
            Some(example) if !example.starts_with(' ') => example,
            _ => line,
        });
        let text = uncommented.collect::<Vec<_>>().join("\n");
        let known = serde_json::to_value(toml::from_str::<Config>(&text).unwrap()).unwrap();
        let shown: Value = toml::from_str(&text).unwrap();
        assert_eq!(keys(&shown, ""), keys(&known, ""));
    }
}
