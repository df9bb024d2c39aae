//! What one core's costs come to on larger machines and faster links.

use super::{FRAMING_BYTES, Section, xdp};
use crate::markdown::table;
use crate::numbers::{figure, whole};
use crate::results::Results;

const COLUMNS: &str =
    "Millions a second on 16 cores | On 64 cores | Cores for 10 Gbps | For 100 Gbps";

/// From the CPU times over veth. The figures in brackets count the sender's side too.
pub fn from_cpu_time(results: &Results) -> Option<Section> {
    let rows = xdp::rows(results).flat_map(|(what, row)| {
        [("uring", what), ("xdp", "")].map(|(mode, what)| {
            let daemon = row.number(&format!("{mode}_ns"));
            let both = daemon + row.number(&format!("{mode}_sender_ns"));
            let [daemon, both] = [daemon, both].map(|own| extrapolate(own, row.number("bytes")));
            let [a, b, c, d] = [0, 1, 2, 3].map(|n| format!("{} ({})", daemon[n], both[n]));
            [what.to_owned(), format!("`{mode}`"), a, b, c, d]
        })
    });
    table(&format!("Extrapolated | `--io` | {COLUMNS}"), rows).map(Section::text)
}

/// The [`COLUMNS`] for datagrams of `bytes` that take `nanos` of a core each.
fn extrapolate(nanos: f64, bytes: f64) -> [String; 4] {
    let millions = |cores: f64| figure(1e3 * cores / nanos);
    let cores = |gbps: f64| whole((nanos * gbps / (8.0 * (bytes + FRAMING_BYTES))).ceil());
    [millions(16.0), millions(64.0), cores(10.0), cores(100.0)]
}

#[test]
fn the_model_counts_the_framing_and_rounds_cores_up() {
    // 1,250 bytes on the link are a million packets a second at 10 Gbps.
    assert_eq!(extrapolate(2250.0, 1184.0), ["7.11", "28.4", "3", "23"]);
}
