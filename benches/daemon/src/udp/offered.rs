//! Latency as the load rises towards what the daemon can take.

use super::load::{self, Paced, Saturated, Sink};
use super::{AGAVE, Bench, Rows};
use crate::workload::{self, Workload};
use rows::Row;

/// Of the daemon's throughput.
const PERCENTAGES: [u8; 7] = [2, 10, 25, 50, 70, 85, 95];

/// Packets that give the keys their tables.
const WARM_UP: usize = 8192;

pub fn rising_load(bench: &Bench) -> Rows {
    let profile = workload::small_hot();
    let (workload, capacity) = (bench.sized_workload(&profile)?, bench.capacity(&profile)?);
    let rates = PERCENTAGES.map(|percent| capacity * f64::from(percent) / 100.0);
    let rounds =
        bench.repeat(|| bench.beside_agave(workload, || climb(bench, workload, &rates)))?;

    let row = |(step, percent)| {
        let runs = || {
            rounds
                .iter()
                .map(move |(runs, _)| -> &Paced { &runs[step] })
        };
        let micros = |share| runs().map(move |run| 1e6 * run.quantile(share));
        let ratios = runs()
            .zip(&rounds)
            .map(|(run, (_, unit))| unit / run.quantile(0.5));
        Row::new(&format!("load/{percent}-percent"), AGAVE, ratios)
            .figure(
                "offered_per_second",
                runs().map(|run| rates[step] * run.pace_kept),
            )
            .figure("p50_us", micros(0.5))
            .figure("p75_us", micros(0.75))
            .figure("p99_us", micros(0.99))
            .figure("arrived_share", runs().map(Paced::arrived_share))
    };
    Ok(PERCENTAGES.into_iter().enumerate().map(row).collect())
}

/// Offers one daemon each rate in turn, for equal times that use up the workload.
fn climb(bench: &Bench, workload: &Workload, rates: &[f64]) -> anyhow::Result<Vec<Paced>> {
    let mut sink = Sink::new(workload)?;
    let daemon = bench.start(&bench.cpus.place(1), &sink, "")?;
    let sender = || load::sender(2, daemon.listener(0));
    sink.saturate(&mut sender()?, 0..WARM_UP, &mut Saturated::default())?;

    let seconds = (workload.packets.len() - WARM_UP) as f64 / rates.iter().sum::<f64>();
    let (mut runs, mut start) = (Vec::new(), WARM_UP);
    for &rate in rates {
        let count = (rate * seconds) as usize;
        // The queue settles during the first fifth.
        runs.push(sink.pace(sender()?, start..start + count, rate, count / 5, None)?);
        start += count;
    }
    Ok(runs)
}
