//! The figures of QUIC listeners and stakes. Without such a listener there are none.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use sigverify_quic::{BadDatagram, HandshakeFailure, ServerStats};
use sigverify_runtime::OpenListener;

use super::{Page, gauge};
use crate::observe::figures::refusals;
use crate::observe::status::{StakeStatus, Status};

pub(crate) fn encode(page: &mut Page, status: &Status) -> fmt::Result {
    let servers = Vec::from_iter(status.monitor.quic_listeners());
    if servers.is_empty() {
        return Ok(());
    }
    page.family(
        "identity_info",
        "The public key that the daemon has in QUIC handshakes.",
        ["public_key"],
        [([&status.identity], gauge(1))],
    )?;
    listeners(page, &servers)?;
    stakes(page, &status.stakes)
}

fn listeners(page: &mut Page, servers: &[(&OpenListener, ServerStats)]) -> fmt::Result {
    let each = |figure: fn(&ServerStats) -> u64| {
        (servers.iter()).map(move |(listener, stats)| ([listener.endpoint()], figure(stats)))
    };
    let by_class = |figures: fn(&ServerStats) -> [u64; 2]| {
        servers.iter().flat_map(move |(listener, stats)| {
            let classes =
                ["staked", "unstaked"].map(|class| [listener.endpoint().to_string(), class.into()]);
            classes.into_iter().zip(figures(stats))
        })
    };
    page.family(
        "quic_connections",
        "Connection slots in use.",
        ["listener", "class"],
        by_class(|stats| [stats.staked_connections, stats.unstaked_connections])
            .map(|(labels, count)| (labels, gauge(count))),
    )?;
    page.family(
        "quic_streams",
        "Finished streams, by the class of their sender.",
        ["listener", "class"],
        by_class(|stats| [stats.staked_streams, stats.unstaked_streams]).map(counter),
    )?;
    page.family(
        "quic_handshakes",
        "Handshakes under way.",
        ["listener"],
        each(|stats| stats.handshakes).map(|(labels, count)| (labels, gauge(count))),
    )?;
    page.family(
        "quic_admissions",
        "Connections that were given a slot.",
        ["listener"],
        each(|stats| stats.admitted).map(counter),
    )?;
    page.family(
        "quic_retries",
        "Retry packets sent, to have an address proven.",
        ["listener"],
        each(|stats| stats.retries).map(counter),
    )?;
    let mut by_cause = |name, help, label, counts: fn(&ServerStats) -> Vec<(&'static str, u64)>| {
        let series = servers.iter().flat_map(|(listener, stats)| {
            let labels = |cause: &str| [listener.endpoint().to_string(), cause.into()];
            counts(stats)
                .into_iter()
                .map(move |(cause, count)| counter((labels(cause), count)))
        });
        page.family(name, help, ["listener", label], series)
    };
    by_cause(
        "quic_refusals",
        "Handshakes, connections and streams that were turned away, by reason.",
        "reason",
        refusals,
    )?;
    by_cause(
        "quic_handshake_failures",
        "Handshakes that failed, by cause.",
        "cause",
        |stats| {
            HandshakeFailure::ALL
                .iter()
                .map(|&why| (why.label(), stats[why]))
                .collect()
        },
    )?;
    by_cause(
        "quic_ignored_datagrams",
        "Datagrams that were not QUIC for this listener, by cause.",
        "cause",
        |stats| {
            BadDatagram::ALL
                .iter()
                .map(|&why| (why.label(), stats[why]))
                .collect()
        },
    )?;
    page.family(
        "quic_socket_drops",
        "QUIC datagrams that the kernel dropped; their senders send the contents again.",
        ["listener"],
        (servers.iter()).map(|(listener, _)| counter(([listener.endpoint()], listener.drops()))),
    )
}

fn counter<L>((labels, count): (L, u64)) -> (L, Counter) {
    (labels, Counter::new(count))
}

fn stakes(page: &mut Page, status: &StakeStatus) -> fmt::Result {
    page.gauge(
        "staked_peers",
        "Keys that count as staked.",
        status.peers.get(),
    )?;
    let refreshes = status.sources().flat_map(|(name, source)| {
        [("ok", &source.successes), ("failed", &source.failures)]
            .map(|(result, count)| counter(([name, result], count.get())))
    });
    page.family(
        "stake_refreshes",
        "Attempts to read the stakes.",
        ["source", "result"],
        refreshes,
    )?;
    let ages = status
        .sources()
        .filter_map(|(name, source)| Some(([name], ConstGauge::new(source.age()?.as_secs_f64()))));
    page.family(
        "stake_age_seconds",
        "Time since the stakes were last read.",
        ["source"],
        ages,
    )
}
