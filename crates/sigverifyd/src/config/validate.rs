//! Checking a configuration by itself: no file is read, and no name is looked up.

use std::num::NonZeroU16;
use std::time::Duration;

use sigverify_pipeline::{Listeners, SourceRules};
use sigverify_quic::ClientOptions;
use sigverify_runtime::{ListenerLimits, ThreadOptions};
use sigverify_udp::{ListenOptions, SendOptions};

use super::file::{Config, Quic, Threads};
use super::limits::{self, quic_time};
use super::ranges::{count_in, size_in, time_in};
use super::sources::SourceRule;
use super::stakes::StakeSettings;
use super::{RejectSettings, chain, routes};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

/// A valid configuration, with its values in the libraries' types.
pub(crate) struct Settings<'a> {
    pub config: &'a Config,
    /// For each destination, the listeners that feed it.
    pub(super) routes: Vec<Listeners>,
    /// For each listener.
    pub(super) limits: Vec<ListenerLimits>,
    pub(super) source_rules: SourceRules,
    pub(super) threads: ThreadOptions,
    pub(super) pipeline: sigverify_pipeline::Config,
    pub(super) hot_key_memory: usize,
    pub(super) signature_memory: usize,
    pub(super) listen_options: ListenOptions,
    pub(super) send_options: SendOptions,
    pub(super) client_options: ClientOptions,
    pub(super) stall_timeout: Duration,
    pub(super) stakes: StakeSettings,
    pub(super) chain: Option<sigverify_chain_feed::Settings>,
    pub(super) rejects: Option<RejectSettings>,
}

impl Config {
    /// Fails on the first value that no host could run with.
    pub(crate) fn validate(&self) -> anyhow::Result<Settings<'_>> {
        let Self {
            udp,
            hot_keys,
            threads,
            log,
            ..
        } = self;
        time_in(
            "hot_keys.save_interval",
            hot_keys.save_interval,
            SECOND..=DAY,
        )?;
        time_in(
            "log.stats_interval",
            log.stats_interval,
            Duration::ZERO..=DAY,
        )?;
        let buffer = |key, value| size_in(key, value, 8 * KIB..=512 * MIB);
        let stakes = StakeSettings::new(&self.stakes)?;
        Ok(Settings {
            config: self,
            routes: routes::listeners_by_destination(self)?,
            limits: limits::by_listener(self)?,
            source_rules: SourceRule::compile(&self.source)?
                .with_doubtful_rate(self.chain.doubtful_rate.0),
            threads: thread_options(threads),
            pipeline: pipeline(self)?,
            hot_key_memory: size_in("hot_keys.memory", hot_keys.memory, 0..=16 * GIB)?,
            signature_memory: signature_memory(self)?,
            listen_options: ListenOptions {
                receive_buffer: buffer("udp.receive_buffer", udp.receive_buffer)?,
            },
            send_options: SendOptions {
                gso: udp.gso,
                send_buffer: buffer("udp.send_buffer", udp.send_buffer)?,
            },
            client_options: client_options(&self.quic)?,
            stall_timeout: time_in(
                "threads.stall_timeout",
                threads.stall_timeout,
                SECOND / 2..=DAY,
            )?,
            chain: chain::feed(&self.chain, &stakes)?,
            stakes,
            rejects: RejectSettings::new(&self.rejects)?,
        })
    }
}

fn signature_memory(config: &Config) -> anyhow::Result<usize> {
    match config.activity.signature_memory {
        bytesize::ByteSize(0) => Ok(0),
        size => size_in(
            "activity.signature_memory, unless it is 0,",
            size,
            MIB..=GIB,
        ),
    }
}

fn thread_options(threads: &Threads) -> ThreadOptions {
    let mut options = ThreadOptions::default();
    options.cores = threads.cores.clone().map(|cores| cores.0);
    options.ingest = threads.ingest;
    options.workers = threads.workers;
    options.unpinned = !threads.pin;
    options
}

fn pipeline(config: &Config) -> anyhow::Result<sigverify_pipeline::Config> {
    use sigverify_pipeline::Config as Pipeline;

    let Config {
        queue,
        repeats,
        destinations,
        ..
    } = config;
    let queue_size = |key, value| size_in(key, value, Pipeline::MIN_QUEUE_MEMORY..=4 * GIB);
    let wait = |key, value| time_in(key, value, MILLISECOND..=10 * MINUTE);
    Ok(Pipeline {
        queue_memory: queue_size("queue.memory", queue.memory)?,
        queue_wait: wait("queue.max_wait", queue.max_wait)?,
        repeat_window: time_in("repeats.window", repeats.window, Duration::ZERO..=DAY)?,
        repeat_memory: size_in("repeats.memory", repeats.memory, 4 * KIB..=4 * GIB)?,
        destination_memory: queue_size("destinations.memory", destinations.memory)?,
        destination_wait: wait("destinations.max_wait", destinations.max_wait)?,
        ..Pipeline::default()
    })
}

fn client_options(quic: &Quic) -> anyhow::Result<ClientOptions> {
    let connections = count_in("quic.forward_connections", quic.forward_connections, 1..=16)?;
    Ok(ClientOptions {
        connections: NonZeroU16::try_from(connections as u16)?,
        timeout: quic_time("quic.forward_timeout", quic.forward_timeout)?,
        ..ClientOptions::default()
    })
}
