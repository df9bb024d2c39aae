//! The interfaces that are read through AF_XDP.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_xdp::Attachment;

use super::{Page, gauge};

pub(crate) fn encode(page: &mut Page, attachments: &[Attachment]) -> fmt::Result {
    let queues = attachments.iter().map(|own| {
        let zero_copy = if own.is_zero_copy() { "true" } else { "false" };
        let labels = [own.interface().name(), own.mode().name(), zero_copy];
        (labels, gauge(own.queues() as u64))
    });
    page.family(
        "xdp_queues",
        "Receive queues that are read through AF_XDP.",
        ["interface", "mode", "zero_copy"],
        queues,
    )?;
    let results = attachments.iter().flat_map(|own| {
        let stats = own.stats();
        let refused = stats.refused.iter().map(|refused| refused.packets).sum();
        [
            ("received", stats.received),
            ("refused", refused),
            ("ring_full", stats.ring_full),
            ("invalid", stats.invalid),
        ]
        .map(|(result, count)| ([own.interface().name(), result], Counter::new(count)))
    });
    page.family(
        "xdp_packets",
        "Datagrams that the XDP program took from the kernel, by what became of them.",
        ["interface", "result"],
        results,
    )
}
