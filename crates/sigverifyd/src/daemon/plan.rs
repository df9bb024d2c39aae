//! The configuration, checked and resolved against this host. Making a plan
//! binds nothing and starts nothing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use sigverify_ed25519::{Backend, Rule};
use sigverify_pipeline::{Listeners, SourceRules};
use sigverify_udp::{Io, ListenOptions, SendOptions};
use tracing::warn;

use super::config::{Config, IoChoice, SourceRule, size, size_in, time_in};
use super::hot_set;
use super::layout::Layout;
use super::{quic, rejects, routes};
use crate::config::options::BackendChoice;
use crate::config::url::{Scheme, Url};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

pub struct Destination {
    pub scheme: Scheme,
    pub address: SocketAddr,
    pub listeners: Listeners,
}

pub struct Plan {
    pub listen: Vec<(Scheme, SocketAddr)>,
    pub listen_options: ListenOptions,
    pub io: Io,
    /// Whether a thread that can't have io_uring after all may use recvmmsg.
    pub io_may_fall_back: bool,
    pub destinations: Vec<Destination>,
    pub send_options: SendOptions,
    pub quic: quic::Settings,
    pub source_rules: Arc<SourceRules>,
    pub rejects: Option<rejects::Settings>,
    pub pipeline: sigverify_pipeline::Config,
    pub layout: Layout,
    pub busy_poll: bool,
    pub stall_timeout: Duration,
    pub backend: Backend,
    pub rule: Rule,
    pub hot_key_memory: usize,
    pub hot_keys: Vec<[u8; 32]>,
}

impl Plan {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let plan = Self::draft(config)?;
        plan.fit_memory()?;
        Ok(plan)
    }

    /// A plan that may need more memory than the host has.
    pub fn draft(config: &Config) -> anyhow::Result<Self> {
        let listen = routes::resolve("listen", &config.listen, Url::listen_addr)?;
        let quic_threads = match has(&config.listen, Scheme::Quic) {
            true => usize::MAX,
            false => (config.forward.iter())
                .filter(|url| url.scheme() == Scheme::Quic)
                .count(),
        };
        let layout = Layout::for_this_host(&config.threads)?
            .with_quic(quic_threads, has(&config.listen, Scheme::Udp));
        let Config {
            udp,
            hot_keys,
            threads,
            ..
        } = config;
        time_in(
            "hot_keys.save_interval",
            hot_keys.save_interval,
            SECOND..=DAY,
        )?;
        time_in(
            "log.stats_interval",
            config.log.stats_interval,
            Duration::ZERO..=DAY,
        )?;
        Ok(Self {
            destinations: routes::destinations(config, &listen)?,
            listen: config.listen.iter().map(Url::scheme).zip(listen).collect(),
            quic: quic::Settings::new(config)?,
            listen_options: ListenOptions {
                receive_buffer: size_in(
                    "udp.receive_buffer",
                    udp.receive_buffer,
                    8 * KIB..=512 * MIB,
                )?,
            },
            send_options: SendOptions {
                gso: udp.gso,
                send_buffer: size_in("udp.send_buffer", udp.send_buffer, 8 * KIB..=512 * MIB)?,
            },
            source_rules: Arc::new(SourceRule::compile(&config.source)?),
            rejects: rejects::Settings::new(&config.rejects)?,
            pipeline: pipeline(config, &layout)?,
            layout,
            busy_poll: threads.busy_poll,
            stall_timeout: time_in(
                "threads.stall_timeout",
                threads.stall_timeout,
                SECOND / 2..=DAY,
            )?,
            rule: config.verifier.rule.into(),
            hot_key_memory: size_in("hot_keys.memory", hot_keys.memory, 0..=16 * GIB)?,
            hot_keys: hot_set::load(hot_keys)?,
            backend: backend(config.verifier.backend)?,
            io: io(udp.io)?,
            io_may_fall_back: udp.io == IoChoice::Auto,
        })
    }

    pub fn fit_memory(&self) -> anyhow::Result<()> {
        let host = rustix::system::sysinfo();
        let installed = host.totalram as usize * host.mem_unit as usize;
        ensure!(
            self.memory() <= installed,
            "these settings need up to {} of memory, and the host has {}; use fewer workers, a smaller hot_keys.memory, or fewer QUIC connections",
            size(self.memory()),
            size(installed)
        );
        Ok(())
    }

    /// The most that the process will hold; docs/internals/architecture.md explains the terms.
    pub fn memory(&self) -> usize {
        let pipeline = &self.pipeline;
        let ingest = 2 * pipeline.queue_memory + 8 * MIB + pipeline.workers * 300 * KIB;
        let destinations = self.destinations.len() * 2 * pipeline.destination_memory;
        let worker = self.hot_key_memory + pipeline.repeat_memory + destinations + 2 * MIB;
        let quic = self.quic.memory(
            (self.listen.iter())
                .filter(|(scheme, _)| *scheme == Scheme::Quic)
                .count(),
            (self.destinations.iter())
                .filter(|to| to.scheme == Scheme::Quic)
                .count(),
            self.layout.quic.len(),
        );
        let rejects = (self.rejects.as_ref()).map_or(0, |_| rejects::Settings::memory(pipeline));
        24 * MIB + pipeline.intakes * ingest + pipeline.workers * worker + quic + rejects
    }
}

fn has(urls: &[Url], scheme: Scheme) -> bool {
    urls.iter().any(|url| url.scheme() == scheme)
}

fn pipeline(config: &Config, layout: &Layout) -> anyhow::Result<sigverify_pipeline::Config> {
    let Config {
        queue,
        repeats,
        destinations,
        ..
    } = config;
    let queue_size = |key, value| {
        size_in(
            key,
            value,
            sigverify_pipeline::Config::MIN_QUEUE_MEMORY..=4 * GIB,
        )
    };
    let wait = |key, value| time_in(key, value, MILLISECOND..=10 * MINUTE);
    Ok(sigverify_pipeline::Config {
        intakes: layout.udp_threads()
            + if has(&config.listen, Scheme::Quic) {
                layout.quic.len()
            } else {
                0
            },
        workers: layout.workers,
        queue_memory: queue_size("queue.memory", queue.memory)?,
        queue_wait: wait("queue.max_wait", queue.max_wait)?,
        repeat_window: time_in("repeats.window", repeats.window, Duration::ZERO..=DAY)?,
        repeat_memory: size_in("repeats.memory", repeats.memory, 4 * KIB..=4 * GIB)?,
        destination_memory: queue_size("destinations.memory", destinations.memory)?,
        destination_wait: wait("destinations.max_wait", destinations.max_wait)?,
    })
}

fn backend(choice: BackendChoice) -> anyhow::Result<Backend> {
    if choice == BackendChoice::Auto && Backend::avx512().is_none() {
        warn!(
            "this CPU has no AVX-512 IFMA, so the portable backend is used: the same verdicts, several times slower"
        );
    }
    choice.resolve()
}

pub fn io(choice: IoChoice) -> anyhow::Result<Io> {
    if choice == IoChoice::Mmsg {
        return Ok(Io::Mmsg);
    }
    match sigverify_udp::probe_uring() {
        Ok(()) => Ok(Io::Uring),
        Err(reason) if choice == IoChoice::Auto => {
            warn!("receiving with recvmmsg, since {reason}");
            Ok(Io::Mmsg)
        }
        Err(reason) => bail!("--io uring can't work here: {reason}"),
    }
}
