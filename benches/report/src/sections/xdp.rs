//! AF_XDP against io_uring.

use super::Section;
use super::daemon::{MIXED_HOT, SMALL_HOT, SMALL_NEW};
use crate::markdown::table;
use crate::results::{Record, Results};

const WORKLOADS: [(&str, &str); 4] = [
    ("flood", "Repeats and junk, 215 bytes"),
    ("small-hot", SMALL_HOT),
    ("mixed-hot", MIXED_HOT),
    ("small-new", SMALL_NEW),
];

pub fn rows(results: &Results) -> impl Iterator<Item = (&str, Record<'_>)> {
    (WORKLOADS.into_iter())
        .filter_map(|(name, what)| Some((what, results.row(&format!("daemon/xdp-{name}"))?)))
}

pub fn costs(results: &Results) -> Option<Section> {
    let rows = rows(results).map(|(what, row)| {
        let [a, b, c, d] =
            ["uring_ns", "xdp_ns", "uring_sender_ns", "xdp_sender_ns"].map(|key| row.figure(key));
        [what.to_owned(), a, b, row.ratio(), c, d]
    });
    let heading = "ns a packet | The daemon, io_uring | The daemon, AF_XDP | Ratio \
                   | The sender's side, io_uring | The sender's side, AF_XDP";
    let mut text = table(heading, rows)?;
    if let Some(best) = results.row("daemon/xdp-small-hot/best-mode") {
        text += &format!(
            "\n\nWith {SMALL_HOT} and `--io {}`, the daemon does {} times the work of Agave's \
             verify stage in the same CPU time. By the clock it forwards {} a second.",
            best.text("io"),
            best.ratio(),
            best.figure("per_second")
        );
    }
    Some(Section::text(text))
}
