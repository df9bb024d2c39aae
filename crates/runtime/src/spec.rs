//! What to run.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{bail, ensure};
use sigverify_pipeline::Listeners;
use sigverify_quic::{ClientOptions, Identity};
use sigverify_udp::{Io, ListenOptions, Listener, SendOptions};

use crate::{Endpoint, Layout, Scheme};

/// Everything that a [`Daemon`](crate::Daemon) needs. Only the [`Policy`] can change later.
#[derive(Clone)]
pub struct Spec {
    /// Where packets come in. A listener's number is its place in this list.
    pub listeners: Vec<ListenerSpec>,
    /// Where packets go, and whose are served.
    pub policy: Policy,
    /// The threads. The layout must have been made for these listeners.
    pub layout: Layout,
    /// Sizes and time limits, with the [layout's numbers](Layout::fit).
    pub pipeline: sigverify_pipeline::Config,
    /// How the workers verify.
    pub backend: sigverify_ed25519::Backend,
    /// Which signatures are valid.
    pub rule: sigverify_ed25519::Rule,
    /// The bytes for the tables of frequent signers. The workers of each NUMA node share this much.
    pub hot_key_memory: usize,
    /// Whether the chain rules apply. Those that need a feed are off until the caller
    /// publishes to [`Monitor::chain`](crate::Monitor::chain).
    pub chain_rules: bool,
    /// How UDP listeners receive.
    pub io: Io,
    /// Whether a thread that cannot set io_uring up may use recvmmsg.
    pub io_may_fall_back: bool,
    /// The interfaces on which UDP listeners receive through AF_XDP. With any, `io` must be
    /// recvmmsg, and the packet threads give up their capabilities.
    pub xdp: Vec<sigverify_xdp::Interface>,
    /// The options for the AF_XDP sockets.
    pub xdp_options: sigverify_xdp::Options,
    /// The options for listening sockets of either transport.
    pub listen_options: ListenOptions,
    /// The options for the sockets of UDP destinations.
    pub send_options: SendOptions,
    /// The key that QUIC peers know the daemon by.
    pub identity: Identity,
    /// The options for QUIC destinations.
    pub client_options: ClientOptions,
    /// Whether idle threads spin instead of sleeping.
    pub busy_poll: bool,
    /// A thread that makes no progress for this long counts as stalled.
    pub stall_timeout: Duration,
}

/// One listener.
#[derive(Clone, Debug)]
pub struct ListenerSpec {
    /// Where it listens. Port 0 lets the kernel choose.
    pub endpoint: Endpoint,
    /// Sockets that are bound there already. Without any, the daemon binds its own.
    pub sockets: Vec<Listener>,
}

/// The part of a [`Spec`] that [`Daemon::update`](crate::Daemon::update) can replace.
#[derive(Clone)]
pub struct Policy {
    /// Where valid packets go.
    pub destinations: Vec<DestinationSpec>,
    /// Keys to build tables for without waiting for their traffic.
    pub hot_keys: Vec<[u8; 32]>,
    /// The rest of the policy, with limits for each listener. The daemon fills in its routes.
    pub packets: sigverify_pipeline::Policy,
}

/// One destination.
#[derive(Clone, Copy, Debug)]
pub struct DestinationSpec {
    /// Where it is.
    pub endpoint: Endpoint,
    /// The destination gets the valid packets that came by these listeners.
    pub listeners: Listeners,
    /// The most transactions a second that it gets.
    pub rate: Option<NonZeroU32>,
}

impl Spec {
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
        for to in self.destinations.iter().map(|to| to.endpoint) {
            if let Some(listener) = listen.iter().find(|&&listener| to.reaches(listener)) {
                bail!(
                    "the destination {to} is this daemon's own listener {listener}, so packets would go round in a loop"
                );
            }
        }
        Ok(())
    }
}
