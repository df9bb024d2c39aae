//! The figures of QUIC listeners and stakes. Without such a listener there are none.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use sigverify_quic::{BadDatagram, HandshakeFailure, Refusal, ServerCount, ServerStats};
use sigverify_runtime::OpenListener;

use super::{Page, gauge};
use crate::observe::status::{StakeStatus, Status};

pub(crate) fn encode(page: &mut Page, status: &Status) -> fmt::Result {
    let servers = status.monitor.quic_listeners();
    let servers: Vec<_> = servers
        .map(|(_, listener, state)| (listener, state.stats()))
        .collect();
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
    let each = |count: ServerCount| {
        servers
            .iter()
            .map(move |(listener, stats)| ([listener.endpoint()], stats[count]))
    };
    let (handshakes, counts) = (
        ServerCount::Handshakes,
        [ServerCount::Admitted, ServerCount::Retries],
    );
    let series = each(handshakes).map(|(labels, count)| (labels, gauge(count)));
    page.family(
        handshakes.label(),
        handshakes.description(),
        ["listener"],
        series,
    )?;
    for count in counts {
        page.family(
            count.label(),
            count.description(),
            ["listener"],
            each(count).map(counter),
        )?;
    }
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
        |stats| {
            Refusal::ALL
                .map(|reason| (reason.label(), stats[reason]))
                .into()
        },
    )?;
    by_cause(
        "quic_handshake_failures",
        "Handshakes that failed, by cause.",
        "cause",
        |stats| {
            HandshakeFailure::ALL
                .map(|cause| (cause.label(), stats[cause]))
                .into()
        },
    )?;
    by_cause(
        "quic_ignored_datagrams",
        "Datagrams that were not QUIC for this listener, by cause.",
        "cause",
        |stats| {
            BadDatagram::ALL
                .map(|cause| (cause.label(), stats[cause]))
                .into()
        },
    )?;
    page.family(
        "quic_socket_drops",
        "QUIC datagrams that the kernel dropped; their senders send the contents again.",
        ["listener"],
        servers
            .iter()
            .map(|(listener, _)| counter(([listener.endpoint()], listener.drops()))),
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
