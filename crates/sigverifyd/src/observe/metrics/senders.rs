//! Traffic by listener and by class of sender. No sender's address is a label.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;

use super::{Page, gauge};
use crate::observe::By;
use crate::observe::figures::Figures;

/// The figures of a table with two labels.
fn cells<T>(table: &By<By<T>>) -> impl Iterator<Item = ([&String; 2], &T)> {
    let rows = table.iter();
    rows.flat_map(|(row, cells)| {
        cells
            .iter()
            .map(move |(column, cell)| ([row, column], cell))
    })
}

pub(crate) fn encode(page: &mut Page, figures: &Figures) -> fmt::Result {
    page.family(
        "listener_packets",
        "Packets taken in, by listener and by the class of their sender.",
        ["listener", "class"],
        cells(&figures.listeners).map(|(labels, traffic)| (labels, Counter::new(traffic.received))),
    )?;
    let quic = || cells(&figures.listeners).filter(|(_, traffic)| traffic.connections.is_some());
    page.family(
        "quic_connections",
        "Connection slots in use.",
        ["listener", "class"],
        quic().map(|(labels, traffic)| (labels, gauge(traffic.connections.unwrap_or(0)))),
    )?;
    page.family(
        "quic_streams",
        "Finished streams, by the class of their sender.",
        ["listener", "class"],
        quic().map(|(labels, traffic)| (labels, Counter::new(traffic.received))),
    )?;
    page.family(
        "quic_throttled_streams",
        "Streams granted to senders who wanted more than their rate allowed.",
        ["listener", "class"],
        quic().map(|(labels, traffic)| (labels, Counter::new(traffic.throttled_streams))),
    )?;
    page.family(
        "class_packets",
        "Packets by the class of their sender and their outcome.",
        ["class", "outcome"],
        cells(&figures.classes).map(|(labels, &count)| (labels, Counter::new(count))),
    )
}
