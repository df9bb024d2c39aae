//! What to run.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{bail, ensure};
use sigverify_ed25519::{Backend, Rule};
use sigverify_pipeline::{Listeners, SourceRules};
use sigverify_quic::{ClientOptions, Identity};
use sigverify_udp::{Io, ListenOptions, Listener, SendOptions};

use crate::{Endpoint, Layout, Scheme, ThreadOptions};

pub(crate) const MIB: usize = 1 << 20;

/// Everything that a [`Daemon`](crate::Daemon) needs. Only the [`Policy`] can change later.
#[derive(Clone)]
#[non_exhaustive]
pub struct Spec {
    /// Where packets come in. A listener's number is its place in this list.
    pub listeners: Vec<ListenerSpec>,
    /// Where packets go, and whose are served.
    pub policy: Policy,
    /// The threads. It must have been made for these listeners.
    pub layout: Layout,
    /// Sizes and time limits. The numbers of intakes and workers come from the layout instead.
    pub pipeline: sigverify_pipeline::Config,
    /// How the workers verify.
    pub backend: Backend,
    /// Which signatures are valid.
    pub rule: Rule,
    /// The memory for the tables of frequent signers, in bytes. The workers of each NUMA
    /// node share this much.
    pub hot_key_memory: usize,
    /// The memory for the outcomes of recent signatures, in bytes, for all threads together.
    /// With zero, none are recorded.
    pub signature_memory: usize,
    /// Whether the chain rules apply. Those that need a feed are off until the caller
    /// publishes to [`Monitor::chain`](crate::Monitor::chain).
    pub chain_rules: bool,
    /// How UDP listeners receive.
    pub io: Io,
    /// Whether a thread that cannot set io_uring up may use recvmmsg.
    pub io_may_fall_back: bool,
    /// The interfaces on which UDP listeners receive through AF_XDP, as
    /// [`Interface::find`](sigverify_xdp::Interface::find) gives them. With any, the listeners'
    /// sockets use recvmmsg, and the packet threads give up their capabilities.
    pub xdp: Vec<sigverify_xdp::Interface>,
    /// How many of each such interface's first queues are left for a validator to send on.
    pub xdp_reserved_queues: u32,
    /// Whether AF_XDP uses zero-copy where the driver has it.
    pub xdp_zero_copy: bool,
    /// For listening sockets of either transport.
    pub listen_options: ListenOptions,
    /// For sending sockets.
    pub send_options: SendOptions,
    /// The key that QUIC peers know the daemon by.
    pub identity: Identity,
    /// For QUIC destinations.
    pub client_options: ClientOptions,
    /// Whether idle threads spin instead of sleeping.
    pub busy_poll: bool,
    /// A thread that makes no progress for this long counts as stalled.
    pub stall_timeout: Duration,
}

/// One listener.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListenerSpec {
    /// Where it listens. Port 0 lets the kernel choose.
    pub endpoint: Endpoint,
    /// Sockets that are bound there already. Without any, the daemon binds its own.
    pub sockets: Vec<Listener>,
}

/// The part of a [`Spec`] that [`Daemon::update`](crate::Daemon::update) can replace.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Policy {
    /// Where valid packets go.
    pub destinations: Vec<DestinationSpec>,
    /// Each listener's limits, by its number.
    pub limits: Vec<ListenerLimits>,
    /// Rules for particular senders.
    pub source_rules: SourceRules,
    /// Keys to build tables for without waiting for their traffic.
    pub hot_keys: Vec<[u8; 32]>,
    /// Whether malformed and forged packets are forwarded, and only counted.
    pub forward_invalid: bool,
}

/// One destination.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DestinationSpec {
    /// Where it is.
    pub endpoint: Endpoint,
    /// It gets the valid packets that came by these.
    pub listeners: Listeners,
    /// The most transactions a second that it gets.
    pub rate: Option<NonZeroU32>,
}

/// What one listener allows its senders.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ListenerLimits {
    /// For connections, handshakes and streams.
    pub quic: sigverify_quic::Limits,
    /// The most transactions a second from each unstaked QUIC sender.
    pub unstaked_rate: Option<NonZeroU32>,
}

impl From<Endpoint> for ListenerSpec {
    fn from(endpoint: Endpoint) -> Self {
        let sockets = Vec::new();
        Self { endpoint, sockets }
    }
}

impl From<Endpoint> for DestinationSpec {
    /// A destination for the packets of every listener.
    fn from(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            listeners: Listeners::ALL,
            rate: None,
        }
    }
}

impl Spec {
    /// The default time without progress after which a thread counts as stalled.
    pub const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(5);

    /// The default [`Self::signature_memory`].
    pub const DEFAULT_SIGNATURE_MEMORY: usize = 16 * MIB;

    /// Sends every listener's valid packets to every destination, with the default
    /// settings, a new identity, and threads that fit this host.
    pub fn new(listen: &[Endpoint], forward: &[Endpoint]) -> anyhow::Result<Self> {
        let layout = Layout::for_this_host(&ThreadOptions::default(), listen, forward)?;
        let policy = Policy {
            destinations: forward.iter().map(|&to| to.into()).collect(),
            limits: vec![ListenerLimits::default(); listen.len()],
            ..Policy::default()
        };
        Ok(Self::from_parts(listen, policy, layout))
    }

    /// Like [`Self::new`], with a policy and a layout of the caller's.
    pub fn from_parts(listen: &[Endpoint], policy: Policy, layout: Layout) -> Self {
        Self {
            listeners: listen.iter().map(|&endpoint| endpoint.into()).collect(),
            policy,
            layout,
            pipeline: Default::default(),
            backend: Backend::best(),
            rule: Rule::Strict,
            hot_key_memory: sigverify_ed25519::Config::DEFAULT_HOT_KEY_MEMORY,
            signature_memory: Self::DEFAULT_SIGNATURE_MEMORY,
            chain_rules: false,
            io: Io::Uring,
            io_may_fall_back: true,
            xdp: Vec::new(),
            xdp_reserved_queues: sigverify_xdp::Options::DEFAULT_RESERVED_QUEUES,
            xdp_zero_copy: false,
            listen_options: Default::default(),
            send_options: Default::default(),
            identity: Identity::generate(),
            client_options: Default::default(),
            busy_poll: false,
            stall_timeout: Self::DEFAULT_STALL_TIMEOUT,
        }
    }

    /// The pipeline's settings, with the layout's numbers of intakes and workers.
    pub fn pipeline(&self) -> sigverify_pipeline::Config {
        sigverify_pipeline::Config {
            intakes: self.layout.intakes(),
            stream_intakes: self.layout.ingest_threads(Scheme::Quic),
            workers: self.layout.workers(),
            ..self.pipeline
        }
    }

    /// For AF_XDP sockets, whose rings take the place of a receive buffer.
    pub fn xdp_options(&self) -> sigverify_xdp::Options {
        let ring_bytes = self.listen_options.receive_buffer;
        sigverify_xdp::Options::new(ring_bytes, self.xdp_reserved_queues, self.xdp_zero_copy)
    }

    /// The bytes that the AF_XDP sockets lock at the start.
    pub fn xdp_memory(&self) -> usize {
        let options = self.xdp_options();
        let queues = self
            .xdp
            .iter()
            .flat_map(|interface| options.queues(interface));
        queues.count() * options.memory()
    }

    /// The numbers of the listeners that speak `scheme`.
    pub fn listeners_of(&self, scheme: Scheme) -> impl Iterator<Item = usize> {
        (0..self.listeners.len()).filter(move |&n| self.listeners[n].endpoint.scheme == scheme)
    }
}

impl Policy {
    /// Fails if the policy does not suit listeners on these addresses.
    pub fn check(&self, listen: &[SocketAddr]) -> anyhow::Result<()> {
        let most = Listeners::MAX;
        ensure!(
            (1..=most).contains(&listen.len()),
            "there must be from 1 to {most} listeners"
        );
        ensure!(
            self.limits.len() == listen.len(),
            "the policy must have limits for each listener"
        );
        for to in self.destinations.iter().map(|to| to.endpoint) {
            if let Some(own) = listen.iter().find(|&&own| to.reaches(own)) {
                bail!(
                    "the destination {to} is this daemon's own listener {own}, so packets would go round in a loop"
                );
            }
        }
        Ok(())
    }
}
