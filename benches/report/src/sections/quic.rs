//! The daemon over QUIC.

use super::Section;
use crate::markdown;
use crate::numbers::figure;
use crate::results::Results;

/// QUIC both in and out.
pub fn through(results: &Results) -> Option<Section> {
    let row = results.row("quic/through")?;
    let [ours, quic, worker, agave] =
        ["per_second", "quic_us", "worker_us", "baseline_per_second"].map(|key| row.figure(key));
    let heading =
        "A second | The QUIC thread's µs for each | The worker's | Agave, a second | Ratio";
    markdown::table(heading, [[ours, quic, worker, agave, row.ratio()]]).map(Section::text)
}

pub fn table(results: &Results) -> Option<Section> {
    let [inbound, out, memory, latency] =
        ["in", "out", "memory", "latency"].map(|name| results.row(&format!("quic/{name}")));
    let (inbound, out, memory, latency) = (inbound?, out?, memory?, latency?);
    let faster =
        (out.number("tpu_client_next_per_second")).max(out.number("quic_client_per_second"));
    let clients = ["tpu_client_next_us", "quic_client_us"].map(|key| out.figure(key));
    let none = String::new;
    let rows = [
        (
            "In and verified, a second",
            [
                inbound.figure("per_second"),
                inbound.figure("baseline_per_second"),
                inbound.ratio(),
            ],
        ),
        (
            "The QUIC thread's µs for each",
            [
                inbound.figure("quic_us"),
                inbound.figure("baseline_quic_us"),
                none(),
            ],
        ),
        (
            "The same with the core to itself, on repeats",
            [inbound.figure("quic_alone_us"), none(), none()],
        ),
        (
            "Out, into solana-streamer, a second",
            [out.figure("per_second"), figure(faster), out.ratio()],
        ),
        (
            "The client's µs for each",
            [out.figure("client_us"), clients.join(" and "), none()],
        ),
        (
            "MiB added by 2,000 connections",
            [memory.figure("added_mib"), none(), none()],
        ),
        (
            "µs to solana-streamer's output, median",
            [
                latency.figure("p50_us"),
                latency.figure("direct_p50_us") + " direct",
                latency.figure("added_p50_us") + " µs added",
            ],
        ),
        (
            "The same, p99",
            [
                latency.figure("p99_us"),
                latency.figure("direct_p99_us") + " direct",
                none(),
            ],
        ),
    ];
    let rows = rows.map(|(name, [ours, agave, ratio])| [name.to_owned(), ours, agave, ratio]);
    markdown::table("Measurement | sigverifyd | Agave | Ratio", rows).map(Section::text)
}
