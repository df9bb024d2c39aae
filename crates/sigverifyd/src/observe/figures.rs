//! The part of the status that counts traffic. `top` shows it, and the metrics share it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sigverify_chain::Reason;
use sigverify_ed25519::SharedTables;
use sigverify_pipeline::{
    ChainAction, Count, Gauge, Of, Outcome, RefusalReason, SenderClass, ShedReason, Snapshot, Stage,
};
use sigverify_quic::{PoolStatus, Refusal, ServerCount};
use sigverify_runtime::{Monitor, OpenDestination, OpenListener};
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
    /// The time for which each worker has been busy.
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

/// How full a buffer is, in bytes.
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
        let (monitor, spec) = (&*status.monitor, status.daemon.spec());
        let chain = |action| {
            let reasons = Reason::ALL.iter().filter(|_| status.chain.is_some());
            reasons.map(move |&reason| (reason.label(), totals[Of::Chain(action, reason)]))
        };
        let refused = RefusalReason::ALL.map(|reason| (reason.label(), totals[reason]));
        let would_drop = [Outcome::Malformed, Outcome::BadSignature]
            .map(|outcome| (outcome.label(), totals[Of::WouldDrop(outcome)]));
        let servers: Vec<_> = monitor
            .quic_listeners()
            .map(|(.., state)| state.stats())
            .collect();
        let quic_refusals = Refusal::ALL.iter().filter(|_| !servers.is_empty());
        let quic_refusals = quic_refusals.map(|&reason| {
            (
                reason.label(),
                servers.iter().map(|stats| stats[reason]).sum(),
            )
        });
        let buffers: Vec<_> = monitor
            .listeners()
            .iter()
            .map(Fill::of_socket_buffers)
            .collect();
        let in_force = monitor.in_force();
        let delivery = |to: &OpenDestination| (to.endpoint().to_string(), Delivery::new(to));
        let outcomes_of = |class| {
            by(Outcome::ALL.map(|outcome| (outcome.label(), totals[Of::Class(class, outcome)])))
        };
        Self {
            build: Build {
                version: env!("CARGO_PKG_VERSION").into(),
                backend: spec.backend.name().into(),
                io: monitor.io(),
                rule: spec.rule.name().into(),
            },
            uptime: monitor.clock().elapsed(),
            is_observing: in_force.forwards_invalid,
            stalled_threads: monitor.stalled().len() as u64,
            gain: Gain::new(totals),
            last_leader_window: status.last_leader_window.load().as_deref().cloned(),
            received: totals[Count::Received],
            stages: by(
                Stage::ALL.map(|stage| (stage.label(), totals.stage(stage).buckets().collect()))
            ),
            outcomes: by(Outcome::ALL.map(|outcome| (outcome.label(), totals[outcome]))),
            malformed: by(Malformed::ALL.map(|reason| (reason.label(), totals[reason]))),
            shed: by(ShedReason::ALL.map(|reason| (reason.label(), totals[reason]))),
            refused: by(refused.into_iter().chain(chain(ChainAction::Refused))),
            would_drop: by(would_drop
                .into_iter()
                .chain(chain(ChainAction::WouldRefuse))),
            quic_refusals: by(quic_refusals),
            socket_drops: monitor.socket_drops(),
            socket_buffers: Fill {
                used: buffers.iter().map(|fill| fill.used).sum(),
                size: buffers.iter().map(|fill| fill.size).sum(),
            },
            pools: Fill {
                used: totals[Gauge::PoolBytesUsed],
                size: totals[Gauge::PoolBytes],
            },
            queued: totals[Gauge::Queued],
            listeners: traffic(monitor, totals),
            classes: by(SenderClass::ALL.map(|class| (class.label(), outcomes_of(class)))),
            destinations: in_force.destinations.iter().map(delivery).collect(),
            workers: monitor.workers().collect(),
            verifiers: Verifiers {
                hits: totals[Count::Hits],
                misses: totals[Count::Misses],
                lanes_used: totals[Count::LanesUsed],
                lanes_run: totals[Count::LanesRun],
                hot_keys: monitor
                    .hot_key_tables()
                    .map(SharedTables::hot_key_count)
                    .sum(),
            },
        }
    }
}

fn traffic(monitor: &Monitor, totals: &Snapshot) -> By<By<Traffic>> {
    let of_listener = |(number, listener): (usize, &OpenListener)| {
        let server = monitor
            .quic_listeners()
            .find(|(other, ..)| *other == number);
        let stats = server.map(|(.., state)| state.stats());
        let of_class = |class: SenderClass| Traffic {
            received: totals[Of::Listener(number, class)],
            throttled_streams: totals[Of::Throttled(number, class)],
            connections: stats.map(|stats| match class {
                SenderClass::Unstaked => stats[ServerCount::UnstakedConnections],
                SenderClass::Staked => stats[ServerCount::StakedConnections],
            }),
        };
        let classes = SenderClass::ALL.map(|class| (class.label(), of_class(class)));
        (listener.endpoint().to_string(), by(classes))
    };
    monitor
        .listeners()
        .iter()
        .enumerate()
        .map(of_listener)
        .collect()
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
        let (stats, quic) = (
            destination.figures(),
            destination.quic().map(PoolStatus::stats),
        );
        let client = quic.unwrap_or_default();
        Self {
            sent: stats.sent,
            lost: stats.failed + stats.overflowed + stats.expired,
            errors: destination.udp().icmp_errors + client.failures,
            queued: stats.queued,
            connections: quic.map(|client| client.connections),
            throttled: client.throttled,
        }
    }
}
