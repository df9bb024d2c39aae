//! The part of the status that counts traffic. `top` shows it, and the metrics share it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sigverify_chain::Reason;
use sigverify_ed25519::SharedTables;
use sigverify_pipeline::{
    ChainAction, Count, Outcome, RefusalReason, SenderClass, Snapshot, Stage, WouldDrop,
};
use sigverify_quic::{Refusal, ServerStats};
use sigverify_runtime::{Monitor, OpenDestination, OpenListener, VerifierStats};
use sigverify_transaction::Malformed;

use super::By;
use super::gain::{Gain, LeaderWindow};
use super::status::Status;

/// Each bucket's inclusive upper bound and own count. The last has no bound.
pub(crate) type Buckets = Vec<(Option<Duration>, u64)>;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Figures {
    pub build: Build,
    pub uptime: Duration,
    pub is_observing: bool,
    pub stalled_threads: u64,
    pub gain: Gain,
    pub last_leader_window: Option<LeaderWindow>,
    pub received: u64,
    pub stages: By<Buckets>,
    pub outcomes: By<u64>,
    pub malformed: By<u64>,
    pub shed: By<u64>,
    pub refused: By<u64>,
    pub would_drop: By<u64>,
    pub quic_refusals: By<u64>,
    pub socket_drops: u64,
    pub socket_buffers: Fill,
    pub pools: Fill,
    pub queued: u64,
    /// By listener, and then by class of sender.
    pub listeners: By<By<Traffic>>,
    /// By class of sender, and then by outcome.
    pub classes: By<By<u64>>,
    pub destinations: By<Delivery>,
    /// The time for which each has been busy.
    pub workers: Vec<Duration>,
    pub verifiers: Verifiers,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Build {
    pub version: String,
    pub backend: String,
    pub io: String,
    pub rule: String,
}

/// In bytes.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Fill {
    pub used: u64,
    pub size: u64,
}

/// What one class of sender brings to one listener.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Traffic {
    pub received: u64,
    pub throttled_streams: u64,
    /// `None` for a UDP listener.
    pub connections: Option<u64>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Delivery {
    pub sent: u64,
    pub lost: u64,
    /// ICMP errors and failed connections.
    pub errors: u64,
    pub queued: u64,
    /// `None` for a UDP destination.
    pub connections: Option<u64>,
    pub throttled: Duration,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Verifiers {
    pub hits: u64,
    pub misses: u64,
    pub lanes_used: u64,
    pub lanes_run: u64,
    pub hot_keys: u64,
}

fn by<T>(figures: impl IntoIterator<Item = (&'static str, T)>) -> By<T> {
    let figures = figures.into_iter();
    figures
        .map(|(label, figure)| (label.into(), figure))
        .collect()
}

impl Figures {
    pub(crate) fn new(status: &Status, totals: &Snapshot) -> Self {
        let monitor = &*status.monitor;
        let chain = |action| {
            let reasons = Reason::ALL.iter().filter(|_| status.chain.is_some());
            reasons.map(move |&reason| (reason.label(), totals.chain(action, reason)))
        };
        let refused = RefusalReason::ALL
            .iter()
            .map(|&reason| (reason.label(), totals[reason]));
        let would_drop = WouldDrop::ALL
            .iter()
            .map(|&reason| (reason.label(), totals[reason]));
        let mut quic_refusals = By::new();
        for (reason, count) in monitor
            .quic_listeners()
            .flat_map(|(_, stats)| refusals(&stats))
        {
            *quic_refusals.entry(reason.into()).or_default() += count;
        }
        let buffers = || monitor.listeners().iter().map(Fill::of_socket_buffers);
        let destinations = monitor.destinations();
        let delivery = |to: &OpenDestination| (to.endpoint().to_string(), Delivery::new(to));
        let (listeners, classes) = by_class(monitor);
        Self {
            build: Build {
                version: env!("CARGO_PKG_VERSION").into(),
                backend: status.backend.into(),
                io: monitor.io(),
                rule: status.rule.into(),
            },
            uptime: monitor.clock().elapsed(),
            is_observing: monitor.forwards_invalid(),
            stalled_threads: monitor.stalled().len() as u64,
            gain: Gain::new(totals),
            last_leader_window: status.last_leader_window.load().as_deref().cloned(),
            received: totals[Count::Received],
            stages: by(Stage::ALL.map(|stage| (stage.label(), totals[stage].buckets().collect()))),
            outcomes: by(Outcome::ALL.map(|outcome| (outcome.label(), totals[outcome]))),
            malformed: by(Malformed::ALL.map(|reason| (reason.label(), totals[reason]))),
            shed: by([
                ("queue_full", totals[Count::ShedFull]),
                ("expired", totals[Count::ShedExpired]),
            ]),
            refused: by(refused.chain(chain(ChainAction::Refused))),
            would_drop: by(would_drop.chain(chain(ChainAction::WouldRefuse))),
            quic_refusals,
            socket_drops: monitor.socket_drops(),
            socket_buffers: Fill {
                used: buffers().map(|fill| fill.used).sum(),
                size: buffers().map(|fill| fill.size).sum(),
            },
            pools: Fill {
                used: totals[Count::PoolBytesUsed],
                size: totals[Count::PoolBytes],
            },
            queued: totals[Count::Queued],
            listeners,
            classes,
            destinations: destinations.iter().map(delivery).collect(),
            workers: monitor.workers().map(|worker| worker.busy).collect(),
            verifiers: Verifiers::new(monitor),
        }
    }
}

/// What a QUIC listener has turned away, by reason.
pub(crate) fn refusals(stats: &ServerStats) -> Vec<(&'static str, u64)> {
    let refusals = Refusal::ALL.map(|reason| (reason.label(), stats[reason]));
    [&refusals[..], &[("unavailable", stats.unavailable)]].concat()
}

fn by_class(monitor: &Monitor) -> (By<By<Traffic>>, By<By<u64>>) {
    let activity = monitor.activity();
    // An XDP program's packets reach no intake, and no UDP sender has stake.
    let refused_by_xdp: Vec<_> = monitor.refused_by_xdp().collect();
    let unseen = |class, listener: Option<usize>| -> u64 {
        let counts = refused_by_xdp.iter().filter(|(number, _)| {
            class == SenderClass::Unstaked && listener.is_none_or(|own| own == *number)
        });
        counts.map(|(_, refused)| refused.packets).sum()
    };
    let listeners = monitor.listeners().iter().enumerate();
    let listeners = listeners.map(|(number, listener)| {
        let mut servers = monitor.quic_listeners();
        let server = servers.find(|(own, _)| own.endpoint() == listener.endpoint());
        let traffic = |&class: &SenderClass| {
            let traffic = Traffic {
                received: activity.received(number, class) + unseen(class, Some(number)),
                throttled_streams: activity.throttled_streams(number, class),
                connections: server.as_ref().map(|(_, stats)| match class {
                    SenderClass::Unstaked => stats.unstaked_connections,
                    _ => stats.staked_connections,
                }),
            };
            (class.label(), traffic)
        };
        (
            listener.endpoint().to_string(),
            by(SenderClass::ALL.iter().map(traffic)),
        )
    });
    let classes = SenderClass::ALL.iter().map(|&class| {
        let outcomes = Outcome::ALL.map(|outcome| {
            let unseen = unseen(class, None) * u64::from(outcome == Outcome::Refused);
            (outcome.label(), activity.ended(class, outcome) + unseen)
        });
        (class.label(), by(outcomes))
    });
    (listeners.collect(), by(classes))
}

impl Fill {
    pub(crate) fn of_socket_buffers(listener: &OpenListener) -> Self {
        let sockets = || listener.sockets().iter();
        Self {
            used: sockets().map(|socket| socket.queued_bytes() as u64).sum(),
            // The kernel doubles the size that it is asked for, to allow for its overhead.
            size: sockets()
                .map(|socket| 2 * socket.receive_buffer() as u64)
                .sum(),
        }
    }
}

impl Delivery {
    fn new(destination: &OpenDestination) -> Self {
        let stats = destination.stats();
        let client = stats.quic.unwrap_or_default();
        Self {
            sent: stats.sent,
            lost: stats.failed + stats.overflowed + stats.expired,
            errors: stats.udp.icmp_errors + client.failures,
            queued: stats.queued,
            connections: stats.quic.map(|client| client.connections),
            throttled: client.throttled,
        }
    }
}

impl Verifiers {
    fn new(monitor: &Monitor) -> Self {
        let sum = |figure: fn(VerifierStats) -> u64| {
            monitor
                .workers()
                .map(|worker| figure(worker.verifier))
                .sum()
        };
        Self {
            hits: sum(|stats| stats.hits),
            misses: sum(|stats| stats.misses),
            lanes_used: sum(|stats| stats.lanes_used),
            lanes_run: sum(|stats| stats.lanes_run),
            hot_keys: monitor
                .hot_key_tables()
                .map(SharedTables::hot_key_count)
                .sum(),
        }
    }
}
