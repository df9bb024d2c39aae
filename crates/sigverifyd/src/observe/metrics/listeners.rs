//! The figures of the listeners, their senders and the stakes. No sender's address is a label.

use std::fmt;

use prometheus_client::metrics::MetricType;
use sigverify_quic::{BadDatagram, HandshakeFailure, Refusal, ServerCount, ServerKey, ServerStats};
use sigverify_runtime::OpenListener;
use sigverify_xdp::Attachment;

use super::page::{Page, export};
use crate::observe::By;
use crate::observe::figures::{Figures, Fill};
use crate::observe::status::Status;

pub(super) fn encode(page: &mut Page, status: &Status, figures: &Figures) -> fmt::Result {
    let buffer =
        |listener: &OpenListener| ([listener.endpoint()], Fill::of_socket_buffers(listener));
    let buffers = || status.monitor.listeners().iter().map(buffer);
    let traffic = || cells(&figures.listeners);
    let streams = || traffic().filter(|(_, traffic)| traffic.connections.is_some());
    export! { page:
        /// Datagrams that the kernel dropped before they were received.
        Counter socket_drops = figures.socket_drops;
        /// The kernel's room for waiting datagrams.
        Gauge socket_buffer_bytes[listener] = buffers().map(|(url, fill)| (url, fill.size));
        /// The part of it in use.
        Gauge socket_buffer_used_bytes[listener] = buffers().map(|(url, fill)| (url, fill.used));
        /// Packets taken in, by listener and by the class of their sender.
        Counter listener_packets[listener, class] =
            traffic().map(|(labels, traffic)| (labels, traffic.received));
        /// Connection slots in use.
        Gauge quic_connections[listener, class] =
            streams().map(|(labels, traffic)| (labels, traffic.connections));
        /// Finished streams, by the class of their sender.
        Counter quic_streams[listener, class] =
            streams().map(|(labels, traffic)| (labels, traffic.received));
        /// Streams granted to senders who wanted more than their rate allowed.
        Counter quic_throttled_streams[listener, class] =
            streams().map(|(labels, traffic)| (labels, traffic.throttled_streams));
        /// Packets by the class of their sender and their outcome.
        Counter class_packets[class, outcome] = cells(&figures.classes);
    }
    xdp(page, status.monitor.xdp())?;
    quic(page, status)
}

/// The figures of a table with two labels.
fn cells<T: Copy>(table: &By<By<T>>) -> impl Iterator<Item = ([&String; 2], T)> {
    table.iter().flat_map(|(row, cells)| {
        cells
            .iter()
            .map(move |(column, &cell)| ([row, column], cell))
    })
}

fn xdp(page: &mut Page, attachments: &[Attachment]) -> fmt::Result {
    let queues = attachments.iter().map(|attachment| {
        let (name, mode) = (attachment.interface().name(), attachment.mode().name());
        let labels = [
            name.into(),
            mode.into(),
            attachment.is_zero_copy().to_string(),
        ];
        (labels, attachment.queues() as u64)
    });
    let results = attachments.iter().flat_map(|attachment| {
        let (name, stats) = (attachment.interface().name(), attachment.stats());
        let refused = stats.refused.iter().map(|refused| refused.packets).sum();
        [
            ([name, "received"], stats.received),
            ([name, "refused"], refused),
            ([name, "ring_full"], stats.ring_full),
            ([name, "invalid"], stats.invalid),
        ]
    });
    export! { page:
        /// Receive queues that are read through AF_XDP.
        Gauge xdp_queues[interface, mode, zero_copy] = queues;
        /// Datagrams that the XDP program took from the kernel, by what became of them.
        Counter xdp_packets[interface, result] = results;
    }
    Ok(())
}

/// Without a QUIC listener there are no such series.
fn quic(page: &mut Page, status: &Status) -> fmt::Result {
    let (listeners, stakes) = (|| status.monitor.quic_listeners(), &status.stakes);
    let servers =
        listeners().map(|(_, listener, state)| (listener.endpoint().to_string(), state.stats()));
    let servers: &[_] = &servers.collect::<Vec<_>>();
    if servers.is_empty() {
        return Ok(());
    }
    for (kind, key) in [
        (MetricType::Gauge, ServerCount::Handshakes),
        (MetricType::Counter, ServerCount::Admitted),
        (MetricType::Counter, ServerCount::Retries),
    ] {
        let series = servers.iter().map(|(url, stats)| ([url], stats[key]));
        page.family(kind, key.label(), key.description(), ["listener"], series)?;
    }
    let refreshes = stakes.sources().flat_map(|(name, source)| {
        [
            ([name, "ok"], source.successes.get()),
            ([name, "failed"], source.failures.get()),
        ]
    });
    export! { page:
        /// The public key that the daemon has in QUIC handshakes.
        Gauge identity_info[public_key] = [([&status.daemon.spec().identity], 1)];
        /// Handshakes, connections and streams that were turned away, by reason.
        Counter quic_refusals[listener, reason] = by_cause(servers, &Refusal::ALL, Refusal::label);
        /// Handshakes that failed, by cause.
        Counter quic_handshake_failures[listener, cause] =
            by_cause(servers, &HandshakeFailure::ALL, HandshakeFailure::label);
        /// Datagrams that were not QUIC for this listener, by cause.
        Counter quic_ignored_datagrams[listener, cause] =
            by_cause(servers, &BadDatagram::ALL, BadDatagram::label);
        /// QUIC datagrams that the kernel dropped; their senders send the contents again.
        Counter quic_socket_drops[listener] =
            listeners().map(|(_, listener, _)| ([listener.endpoint()], listener.drops()));
        /// Keys that count as staked.
        Gauge staked_peers = stakes.peers.get();
        /// Attempts to read the stakes.
        Counter stake_refreshes[source, result] = refreshes;
        /// Time since the stakes were last read.
        Gauge stake_age_seconds[source] = stakes.sources().map(|(name, source)| ([name], source.age()));
    }
    Ok(())
}

fn by_cause<'a, K: ServerKey>(
    servers: &'a [(String, ServerStats)],
    causes: &'a [K],
    label: fn(K) -> &'static str,
) -> impl Iterator<Item = ([&'a str; 2], u64)> {
    servers.iter().flat_map(move |(url, stats)| {
        causes
            .iter()
            .map(move |&cause| ([url.as_str(), label(cause)], stats[cause]))
    })
}
