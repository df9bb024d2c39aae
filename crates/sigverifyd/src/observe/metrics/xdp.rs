//! The interfaces that are read through AF_XDP.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_xdp::Attachment;

use super::{Page, gauge};

pub(crate) fn encode(page: &mut Page, attachments: &[Attachment]) -> fmt::Result {
    let queues = attachments.iter().map(|attachment| {
        let zero_copy = if attachment.is_zero_copy() {
            "true"
        } else {
            "false"
        };
        let labels = [
            attachment.interface().name(),
            attachment.mode().name(),
            zero_copy,
        ];
        (labels, gauge(attachment.queues() as u64))
    });
    page.family(
        "xdp_queues",
        "Receive queues that are read through AF_XDP.",
        ["interface", "mode", "zero_copy"],
        queues,
    )?;
    let results = attachments.iter().flat_map(|attachment| {
        let stats = attachment.stats();
        let refused = stats.refused.iter().map(|refused| refused.packets).sum();
        [
            ("received", stats.received),
            ("refused", refused),
            ("ring_full", stats.ring_full),
            ("invalid", stats.invalid),
        ]
        .map(|(result, count)| ([attachment.interface().name(), result], Counter::new(count)))
    });
    page.family(
        "xdp_packets",
        "Datagrams that the XDP program took from the kernel, by what became of them.",
        ["interface", "result"],
        results,
    )
}
