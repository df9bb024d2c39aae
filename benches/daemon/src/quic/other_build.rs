//! The daemon against another build of itself. They take many short turns, because a
//! shared host's speed changes by more within seconds than two builds usually differ.

use std::path::Path;

use super::relay::{Forward, Relay};
use super::{Bench, Rows};
use crate::workload::Workload;
use rows::Row;

/// The first two are not timed.
const SLICES: usize = 10;

pub fn measure(
    bench: &Bench,
    other: &Path,
    name: &str,
    forward: Forward,
    workload: &Workload,
) -> Rows {
    let start = |binary| Relay::start(bench, binary, forward, workload);
    let length = workload.packets.len() / SLICES;
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let (mut relays, mut seconds) = ([start(&bench.binary)?, start(other)?], [0.0; 2]);
        for (number, slice) in workload.packets.chunks_exact(length).enumerate() {
            for side in [number % 2, 1 - number % 2] {
                let taken = relays[side].deliver(slice)?;
                seconds[side] += if number < 2 { 0.0 } else { taken };
            }
        }
        rounds.push(seconds.map(|seconds| ((SLICES - 2) * length) as f64 / seconds));
    }
    let name = format!("other-build/{name}");
    Ok(vec![Row::of_rates(&name, "another build", &rounds)])
}
