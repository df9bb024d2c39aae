//! Fitting valid settings to this host. It binds nothing and starts nothing.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use sigverify_ed25519::Backend;
use sigverify_quic::{ClientOptions, Identity};
use sigverify_runtime::{
    DestinationSpec, Endpoint, Layout, ListenerSpec, Policy, Scheme, Spec, ThreadOptions,
};
use sigverify_udp::{Io, ListenOptions, SendOptions};
use sigverify_xdp::Interface;

use super::options::BackendChoice;
use super::stakes::{Overrides, StakeSettings};
use super::url::Url;
use super::{
    Host, IoChoice, RejectSettings, Settings, capture_file, host, hot_keys, limits, warnings,
};

/// All that a start needs, and what stands in its way.
pub(crate) struct Plan {
    pub spec: Spec,
    pub stakes: StakeSettings,
    pub chain: Option<sigverify_chain_feed::Settings>,
    pub overrides: Option<Overrides>,
    pub rejects: Option<RejectSettings>,
    pub allow_remote_activity: bool,
    /// The numbers of the listeners whose unstaked rate follows the version of `stakes.rpc`.
    pub following_agave: Vec<usize>,
    /// Where a problem is fatal, the plan has a default in place of that setting, so that `check`
    /// can go on to the rest.
    pub problems: Vec<Problem>,
}

/// The part of a plan that a reload puts in force.
pub(crate) struct Reloadable {
    pub policy: Policy,
    pub overrides: Option<Overrides>,
    pub rejects: Option<RejectSettings>,
    pub allow_remote_activity: bool,
    /// The numbers of the listeners whose unstaked rate follows the version of `stakes.rpc`.
    pub following_agave: Vec<usize>,
}

/// A way in which this host falls short of the settings.
pub(crate) struct Problem {
    pub topic: Topic,
    /// Whether the daemon cannot start. If it can, the problem is only a warning.
    pub is_fatal: bool,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Configuration,
    SavedHotKeys,
    Rejects,
    Backend,
    IoUring,
    Xdp,
    Cores,
    Memory,
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn warn(&mut self, topic: Topic, text: impl Into<String>) {
        let (is_fatal, text) = (false, text.into());
        self.0.push(Problem {
            topic,
            is_fatal,
            text,
        });
    }

    /// Records an error as fatal.
    fn check<T>(&mut self, topic: Topic, result: anyhow::Result<T>) -> Option<T> {
        let fail = |error| {
            let (is_fatal, text) = (true, format!("{error:#}"));
            self.0.push(Problem {
                topic,
                is_fatal,
                text,
            });
        };
        result.map_err(fail).ok()
    }
}

impl Settings<'_> {
    /// Fails if a name or a file that the settings give is bad. What only this host
    /// cannot do is left in [`Plan::problems`].
    pub(crate) fn resolve(&self, host: &Host) -> anyhow::Result<Plan> {
        let (config, mut problems) = (self.config, Problems::default());
        let listen = endpoints("listen", &config.listen, Url::listen_addr)?;
        let Reloadable {
            mut policy,
            overrides,
            rejects,
            allow_remote_activity,
            following_agave,
        } = self.resolve_reloadable()?;
        let addresses: Vec<_> = listen.iter().map(|listener| listener.address).collect();
        policy.check(&addresses)?;
        let file_warnings = overrides.iter().flat_map(|file| file.warnings.clone());
        let warnings = warnings::unlimited_senders(&listen, &policy).into_iter();
        for warning in warnings
            .chain(warnings::small_sizes(config))
            .chain(warnings::chain_without_rpc(config))
            .chain(file_warnings)
        {
            problems.warn(Topic::Configuration, warning);
        }
        if config.observe {
            let warning = "observe is on, so malformed and forged packets are forwarded";
            problems.warn(Topic::Configuration, warning);
        }
        if let Some(path) = &config.hot_keys.save {
            let added = hot_keys::add_saved(&mut policy.hot_keys, path);
            problems.check(Topic::SavedHotKeys, added);
        }
        if let Some(rejects) = &rejects {
            let writable = capture_file::check(&rejects.file).context("rejects.file");
            problems.check(Topic::Rejects, writable);
        }

        let forward: Vec<_> = policy.destinations.iter().map(|to| to.endpoint).collect();
        let layout = self.layout(&listen, &forward, &mut problems)?;
        let (udp, bytes) = (&config.udp, |size: ByteSize| size.0 as usize);
        let listener = |&endpoint| ListenerSpec {
            endpoint,
            sockets: Vec::new(),
        };
        let spec = Spec {
            listeners: listen.iter().map(listener).collect(),
            policy,
            pipeline: layout.fit(sigverify_pipeline::Config {
                signature_memory: bytes(config.activity.signature_memory),
                queue_memory: bytes(config.queue.memory),
                queue_wait: config.queue.max_wait,
                repeat_window: config.repeats.window,
                repeat_memory: bytes(config.repeats.memory),
                destination_memory: bytes(config.destinations.memory),
                destination_wait: config.destinations.max_wait,
                ..Default::default()
            }),
            layout,
            identity: match &config.identity {
                Some(path) => identity(path, &mut problems)?,
                None => Identity::generate(),
            },
            backend: backend(config.verifier.backend, &mut problems),
            rule: config.verifier.rule.into(),
            hot_key_memory: bytes(config.hot_keys.memory),
            chain_rules: self.chain.is_some(),
            io: io(udp.io, host, &mut problems),
            io_may_fall_back: udp.io == IoChoice::Auto,
            xdp: match udp.io {
                IoChoice::Xdp => xdp_interfaces(&listen, &mut problems),
                _ => Vec::new(),
            },
            // AF_XDP's rings take the place of a receive buffer.
            xdp_options: sigverify_xdp::Options::new(
                bytes(udp.receive_buffer),
                udp.xdp_reserved_queues,
                udp.xdp_zero_copy,
            ),
            listen_options: ListenOptions {
                receive_buffer: bytes(udp.receive_buffer),
            },
            send_options: SendOptions {
                gso: udp.gso,
                send_buffer: bytes(udp.send_buffer),
            },
            client_options: ClientOptions {
                resends: true,
                connections: NonZeroU16::try_from(config.quic.forward_connections as u16)?,
                timeout: config.quic.forward_timeout,
                send_buffer: bytes(udp.send_buffer),
                dial_interval: Some(ClientOptions::AGAVE_DIAL_INTERVAL),
                ..ClientOptions::default()
            },
            busy_poll: config.threads.busy_poll,
            stall_timeout: config.threads.stall_timeout,
        };
        let mut plan = Plan {
            spec,
            stakes: self.stakes.clone(),
            chain: self.chain.clone(),
            overrides,
            rejects,
            allow_remote_activity,
            following_agave,
            problems: Vec::new(),
        };
        problems.0.extend(host::memory_problem(&plan));
        plan.problems = problems.0;
        Ok(plan)
    }

    /// Looks up the destinations, and reads the files that a reload reads again.
    pub(crate) fn resolve_reloadable(&self) -> anyhow::Result<Reloadable> {
        let config = self.config;
        let forward = endpoints("forward", config.forward(), Url::destination)?;
        let destination = |(endpoint, &listeners)| DestinationSpec {
            endpoint,
            listeners,
            rate: config.destinations.rate.0,
        };
        let policy = Policy {
            destinations: forward
                .into_iter()
                .zip(&self.routes)
                .map(destination)
                .collect(),
            hot_keys: hot_keys::read_preload(config.hot_keys.preload.as_deref())?,
            packets: self.policy.clone(),
        };
        Ok(Reloadable {
            policy,
            overrides: config
                .stakes
                .overrides
                .as_deref()
                .map(Overrides::read)
                .transpose()?,
            rejects: self.rejects.clone(),
            allow_remote_activity: config.activity.allow_remote,
            following_agave: limits::following_agave(config),
        })
    }

    fn layout(
        &self,
        listen: &[Endpoint],
        forward: &[Endpoint],
        problems: &mut Problems,
    ) -> anyhow::Result<Layout> {
        let threads = &self.config.threads;
        let options = ThreadOptions {
            cores: threads.cores.clone().map(|cores| cores.0),
            ingest: threads.ingest,
            workers: threads.workers,
            unpinned: !threads.pin,
        };
        let layout = Layout::for_this_host(&options, listen, forward);
        let mut on_any_cores = options;
        if layout.is_ok()
            || on_any_cores
                .cores
                .take_if(|cores| !cores.is_empty())
                .is_none()
        {
            return layout;
        }
        // If the layout works without the list of cores, then the list is at fault, and `check` can
        // go on with this layout.
        let instead = Layout::for_this_host(&on_any_cores, listen, forward)?;
        problems.check(Topic::Cores, layout);
        Ok(instead)
    }
}

impl Plan {
    /// The most memory that the process will hold.
    pub(crate) fn max_memory(&self) -> usize {
        self.spec.max_memory() + usize::from(self.rejects.is_some()) * RejectSettings::MEMORY
    }

    pub(crate) fn problems_with(&self, topic: Topic) -> impl Iterator<Item = &Problem> {
        self.problems
            .iter()
            .filter(move |problem| problem.topic == topic)
    }

    /// Fails on the first fatal problem, and otherwise returns the warnings.
    pub(crate) fn require(&self) -> anyhow::Result<Vec<&str>> {
        if let Some(problem) = self.problems.iter().find(|problem| problem.is_fatal) {
            bail!("{}", problem.text);
        }
        Ok(self
            .problems
            .iter()
            .map(|problem| problem.text.as_str())
            .collect())
    }
}

/// The endpoints of the list called `key`.
fn endpoints(
    key: &str,
    urls: &[Url],
    address: fn(&Url) -> anyhow::Result<SocketAddr>,
) -> anyhow::Result<Vec<Endpoint>> {
    let mut endpoints = Vec::<Endpoint>::new();
    for url in urls {
        let address = address(url).with_context(|| key.to_owned())?;
        ensure!(
            address.port() == 0 || endpoints.iter().all(|other| other.address != address),
            "{key} has {address} twice"
        );
        endpoints.push(Endpoint::new(url.scheme(), address));
    }
    Ok(endpoints)
}

fn identity(path: &Path, problems: &mut Problems) -> anyhow::Result<Identity> {
    let identity = Identity::read(path)?;
    if let Some(warning) = Identity::exposure_warning(path) {
        problems.warn(Topic::Configuration, warning);
    }
    Ok(identity)
}

fn backend(choice: BackendChoice, problems: &mut Problems) -> Backend {
    if choice == BackendChoice::Auto && Backend::best() == Backend::portable() {
        problems.warn(
            Topic::Backend,
            "this CPU has neither AVX-512 IFMA nor AVX2, so the portable backend is used: the same verdicts, several times slower",
        );
    }
    problems
        .check(Topic::Backend, choice.resolve())
        .unwrap_or_else(Backend::best)
}

fn xdp_interfaces(listen: &[Endpoint], problems: &mut Problems) -> Vec<Interface> {
    let udp = listen
        .iter()
        .filter(|listener| listener.scheme == Scheme::Udp);
    let found = Interface::find(&udp.map(|listener| listener.address).collect::<Vec<_>>());
    let found = found.context("--io xdp can't work here");
    problems.check(Topic::Xdp, found).unwrap_or_default()
}

fn io(choice: IoChoice, host: &Host, problems: &mut Problems) -> Io {
    if matches!(choice, IoChoice::Mmsg | IoChoice::Xdp) {
        return Io::Mmsg;
    }
    let Err(reason) = host.uring() else {
        return Io::Uring;
    };
    if choice == IoChoice::Auto {
        problems.warn(
            Topic::IoUring,
            format!("receiving with recvmmsg, since {reason}"),
        );
    } else {
        let error = anyhow::anyhow!("--io uring can't work here: {reason}");
        problems.check::<()>(Topic::IoUring, Err(error));
    }
    Io::Mmsg
}
