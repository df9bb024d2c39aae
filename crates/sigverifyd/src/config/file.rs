//! The settings as the user gave them. `config/sigverifyd.toml` explains each.

use std::num::NonZeroU16;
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
use super::url::Url;
use super::{PublicKey, RateLimit, chain, count};

/// Declares a table of the file, with each key's default beside it.
macro_rules! table {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr,)* }) => {
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[$attribute])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl $name {
            pub(super) fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> {
                [$((self.$key != other.$key).then_some(stringify!($key)),)*].into_iter().flatten()
            }
        }
    };
}

table!(Config {
    listen: Vec<Url> = vec![loopback(9000)],
    forward: Option<Vec<Url>> = None,
    metrics: Option<String> = None,
    identity: Option<PathBuf> = None,
    observe: bool = false,
    verifier: Verifier = Verifier::default(),
    hot_keys: HotKeys = HotKeys::default(),
    threads: Threads = Threads::default(),
    udp: Udp = Udp::default(),
    quic: Quic = Quic::default(),
    stakes: Stakes = Stakes::default(),
    chain: Chain = Chain::default(),
    repeats: Repeats = Repeats::default(),
    queue: Queue = Queue::default(),
    destinations: Destinations = Destinations::default(),
    rejects: Rejects = Rejects::default(),
    activity: Activity = Activity::default(),
    log: Log = Log::default(),
    listener: Vec<ListenerTable> = Vec::new(),
    source: Vec<SourceRule> = Vec::new(),
    route: Vec<Route> = Vec::new(),
});

table!(Verifier {
    #[serde(deserialize_with = "in_any_case")]
    backend: BackendChoice = BackendChoice::Auto,
    #[serde(deserialize_with = "in_any_case")]
    rule: RuleChoice = RuleChoice::Strict,
});

table!(HotKeys {
    memory: ByteSize = size(sigverify_ed25519::Config::DEFAULT_HOT_KEY_MEMORY),
    preload: Option<PathBuf> = None,
    save: Option<PathBuf> = None,
    #[serde(with = "humantime_serde")]
    save_interval: Duration = Duration::from_secs(300),
});

table!(Threads {
    cores: Option<Cores> = None,
    #[serde(deserialize_with = "count::deserialize")]
    ingest: Option<NonZeroU16> = None,
    #[serde(deserialize_with = "count::deserialize")]
    workers: Option<NonZeroU16> = None,
    pin: bool = true,
    busy_poll: bool = false,
    #[serde(with = "humantime_serde")]
    stall_timeout: Duration = sigverify_runtime::Spec::DEFAULT_STALL_TIMEOUT,
});

table!(Udp {
    #[serde(deserialize_with = "in_any_case")]
    io: IoChoice = IoChoice::Auto,
    receive_buffer: ByteSize = size(ListenOptions::default().receive_buffer),
    send_buffer: ByteSize = size(SendOptions::default().send_buffer),
    gso: bool = SendOptions::default().gso,
    xdp_reserved_queues: u32 = sigverify_xdp::Options::DEFAULT_RESERVED_QUEUES,
    xdp_zero_copy: bool = false,
});

table!(Quic {
    unstaked_rate: Option<RateLimit> = None,
    #[serde(deserialize_with = "count::deserialize")]
    staked_connections: u32 = Limits::default().staked_connections as u32,
    #[serde(deserialize_with = "count::deserialize")]
    unstaked_connections: u32 = Limits::default().unstaked_connections as u32,
    #[serde(deserialize_with = "count::deserialize")]
    connections_per_staked_peer: u32 = Limits::default().connections_per_staked_peer as u32,
    #[serde(deserialize_with = "count::deserialize")]
    connections_per_unstaked_peer: u32 = Limits::default().connections_per_unstaked_peer as u32,
    #[serde(deserialize_with = "count::deserialize")]
    connections_per_minute: u32 = Limits::default().connections_per_minute,
    #[serde(deserialize_with = "count::deserialize")]
    handshakes: u32 = Limits::default().handshakes as u32,
    #[serde(with = "humantime_serde")]
    handshake_timeout: Duration = Limits::default().handshake_timeout,
    #[serde(with = "humantime_serde")]
    stream_timeout: Duration = Limits::default().stream_timeout,
    #[serde(deserialize_with = "count::deserialize")]
    unfinished_streams: u32 = Limits::default().unfinished_streams as u32,
    #[serde(deserialize_with = "count::deserialize")]
    forward_connections: u32 = ClientOptions::default().connections.get().into(),
    #[serde(with = "humantime_serde")]
    forward_timeout: Duration = ClientOptions::default().timeout,
});

table!(Stakes {
    rpc: Option<Secret> = None,
    overrides: Option<PathBuf> = None,
    save: Option<PathBuf> = None,
    #[serde(deserialize_with = "count::deserialize")]
    threshold: u32 = sigverify_quic::Stakes::DEFAULT_THRESHOLD,
    #[serde(with = "humantime_serde")]
    interval: Duration = Duration::from_secs(60),
    #[serde(with = "humantime_serde")]
    timeout: Duration = Duration::from_secs(10),
});

table!(Chain {
    rpc: Option<Secret> = None,
    doubtful_rate: RateLimit = RateLimit(Some(chain::DEFAULT_DOUBTFUL_RATE)),
    leader: Option<PublicKey> = None,
    genesis_hash: Option<PublicKey> = None,
    #[serde(deserialize_with = "count::deserialize")]
    lookup_rate: u32 = sigverify_chain_feed::Settings::DEFAULT_LOOKUP_RATE.get(),
});

table!(Repeats {
    #[serde(with = "humantime_serde")]
    window: Duration = pipeline().repeat_window,
    memory: ByteSize = size(pipeline().repeat_memory),
});

table!(Queue {
    memory: ByteSize = size(pipeline().queue_memory),
    #[serde(with = "humantime_serde")]
    max_wait: Duration = pipeline().queue_wait,
});

table!(Destinations {
    rate: RateLimit = RateLimit(None),
    memory: ByteSize = size(pipeline().destination_memory),
    #[serde(with = "humantime_serde")]
    max_wait: Duration = pipeline().destination_wait,
});

table!(Rejects {
    file: Option<PathBuf> = None,
    #[serde(deserialize_with = "in_any_case")]
    outcomes: Vec<RejectKind> = vec![RejectKind::Malformed, RejectKind::BadSignature],
    from: Vec<String> = Vec::new(),
    #[serde(deserialize_with = "count::deserialize")]
    rate: u32 = 100,
    max_size: ByteSize = ByteSize::mib(64),
});

table!(Activity {
    signature_memory: ByteSize = size(sigverify_runtime::Spec::DEFAULT_SIGNATURE_MEMORY),
    allow_remote: bool = false,
});

table!(Log {
    #[serde(deserialize_with = "in_any_case")]
    level: LogLevel = LogLevel::Info,
    #[serde(deserialize_with = "in_any_case")]
    format: LogFormat = LogFormat::Text,
    #[serde(with = "humantime_serde")]
    stats_interval: Duration = Duration::from_secs(10),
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

pub(crate) fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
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
            // The error quotes the line, which could hold anything.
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
        let text = Vec::from_iter(uncommented).join("\n");
        let known = serde_json::to_value(toml::from_str::<Config>(&text).unwrap()).unwrap();
        let shown: Value = toml::from_str(&text).unwrap();
        assert_eq!(keys(&shown, ""), keys(&known, ""));
    }
}
