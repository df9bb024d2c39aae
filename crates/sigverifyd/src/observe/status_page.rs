//! `/status`: how the daemon is, for `top`, `check --live` and the guard.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sigverify_pipeline::Clock;
use sigverify_quic::{Limits, PoolStatus};
use sigverify_runtime::{Endpoint, OpenDestination, OpenListener, Scheme};

use super::figures::Figures;
use super::guard::GuardStatus;
use super::status::Status;
use crate::config::PublicKey;

#[derive(Deserialize, Serialize)]
pub(crate) struct StatusPage {
    pub identity: PublicKey,
    pub is_stopping: bool,
    /// The time since every packet thread last went round its loop.
    pub since_progress: Duration,
    pub figures: Figures,
    /// The listeners, in the order of their numbers.
    pub listeners: Vec<ListenerStatus>,
    pub destinations: Vec<DestinationStatus>,
    pub stakes: StakesStatus,
    pub guard: Option<GuardStatus>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct ListenerStatus {
    pub address: SocketAddr,
    pub is_quic: bool,
    pub limits: SenderLimits,
}

/// What a QUIC port allows its senders, in the terms that Agave and the daemon share.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct SenderLimits {
    pub unstaked_rate: Option<NonZeroU32>,
    pub staked_connections: usize,
    pub unstaked_connections: usize,
    pub connections_per_staked_peer: usize,
    pub connections_per_unstaked_peer: usize,
    pub connections_per_minute: u32,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct DestinationStatus {
    pub address: SocketAddr,
    pub is_quic: bool,
    pub is_up: bool,
    /// The numbers of the listeners whose staked senders it serves.
    pub staked_from: Vec<usize>,
    /// The numbers of the listeners whose unstaked senders it serves.
    pub unstaked_from: Vec<usize>,
    /// How long ago the oldest connection that takes streams was begun.
    pub oldest_connection: Option<Duration>,
    pub connection_failures: u64,
    pub throttled: Duration,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct StakesStatus {
    pub has_rpc: bool,
    /// The time since the RPC gave the stakes, which was before this start if they are saved ones.
    pub age: Option<Duration>,
    /// The cluster's lamports, without overrides. It is zero until they are known.
    pub total: u64,
    /// Keys that count as staked.
    pub peers: u64,
    /// Keys in the overrides, besides the daemon's own.
    pub overrides: u64,
    pub threshold: u32,
}

impl StatusPage {
    pub(crate) fn new(status: &Status) -> Self {
        let (monitor, stakes) = (&status.monitor, &status.stakes);
        let listener = |(listener, limits): (&OpenListener, &Limits)| ListenerStatus {
            address: listener.endpoint().address,
            is_quic: listener.endpoint().scheme == Scheme::Quic,
            limits: limits.into(),
        };
        let in_force = monitor.in_force();
        let listeners = monitor.listeners().iter().zip(&in_force.limits);
        let destination = |to| DestinationStatus::new(to, monitor.listeners().len());
        let now = monitor.clock().now();
        Self {
            identity: PublicKey(status.daemon.spec().identity.public_key()),
            is_stopping: status.is_stopping.load(Relaxed),
            since_progress: Duration::from_nanos(now.saturating_sub(monitor.oldest_heartbeat())),
            figures: Figures::new(status, &monitor.totals()),
            listeners: listeners.map(listener).collect(),
            destinations: in_force.destinations.iter().map(destination).collect(),
            stakes: StakesStatus {
                has_rpc: stakes.rpc.in_use.load(Relaxed),
                age: stakes.rpc.age(),
                total: stakes.total.get(),
                peers: stakes.peers.get(),
                overrides: stakes.override_count.get(),
                threshold: stakes.threshold.get() as u32,
            },
            guard: status.guard.status(),
        }
    }

    /// The number of the QUIC listener on `port`.
    pub(crate) fn quic_listener(&self, port: u16) -> Option<usize> {
        let mut listeners = self.listeners.iter();
        listeners.position(|listener| listener.is_quic && listener.address.port() == port)
    }
}

impl DestinationStatus {
    fn new(destination: &OpenDestination, listeners: usize) -> Self {
        let from = |is_staked| {
            let serves = |&number: &usize| destination.spec.listeners.contains(number, is_staked);
            (0..listeners).filter(serves).collect()
        };
        let client = destination
            .quic()
            .map(PoolStatus::stats)
            .unwrap_or_default();
        Self {
            address: destination.endpoint().address,
            is_quic: destination.endpoint().scheme == Scheme::Quic,
            is_up: destination.is_up(),
            staked_from: from(true),
            unstaked_from: from(false),
            oldest_connection: client.oldest_connection,
            connection_failures: client.failures,
            throttled: client.throttled,
        }
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let scheme = if self.is_quic {
            Scheme::Quic
        } else {
            Scheme::Udp
        };
        Endpoint::new(scheme, self.address)
    }
}

impl SenderLimits {
    pub(crate) fn allow_as_many_connections_as(&self, other: &Self) -> bool {
        self.staked_connections >= other.staked_connections
            && self.unstaked_connections >= other.unstaked_connections
            && self.connections_per_staked_peer >= other.connections_per_staked_peer
            && self.connections_per_unstaked_peer >= other.connections_per_unstaked_peer
            && self.connections_per_minute >= other.connections_per_minute
    }
}

impl From<&Limits> for SenderLimits {
    fn from(limits: &Limits) -> Self {
        Self {
            unstaked_rate: limits.unstaked_rate,
            staked_connections: limits.staked_connections,
            unstaked_connections: limits.unstaked_connections,
            connections_per_staked_peer: limits.connections_per_staked_peer,
            connections_per_unstaked_peer: limits.connections_per_unstaked_peer,
            connections_per_minute: limits.connections_per_minute,
        }
    }
}
