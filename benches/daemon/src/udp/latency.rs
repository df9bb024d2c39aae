//! How long an honest packet takes from sender to receiver, alone and under a flood.
//!
//! The unit is the time of one Agave verification, and a ratio is its inverse: a
//! packet that takes 3 units has the ratio 1/3.

use anyhow::bail;
use sigverify_traffic::Profile;

use super::load::{self, Paced, Sink, Stream};
use super::relay::with_relay;
use super::{AGAVE, Bench, Rows, Unmeasurable};
use crate::workload::{self, Workload};
use rows::Row;

/// Long enough for keys to get their tables and for a flood to fill the queue.
const WARM_UP_SECONDS: f64 = 0.8;
const HONEST_RATE: f64 = 10_000.0;
const FLOOD_FACTOR: f64 = 3.0;
/// A trial is void if the load fell behind, as it does when the host takes its CPU away.
const TRIES: usize = 3;

pub fn at_50k(bench: &Bench) -> Rows {
    let rounds = measure(bench, 50_000.0, None, "")?;
    Ok(vec![
        quantile_row("latency/p50", &rounds, 0.5).target(1.0 / 3.0, Some(1.0 / 1.5)),
        quantile_row("latency/p99", &rounds, 0.99).target(1.0 / 30.0, Some(1.0 / 6.0)),
    ])
}

/// A rate that the portable backend sustains too.
pub fn at_10k(bench: &Bench) -> Rows {
    untargeted(bench, "latency-light", "")
}

pub fn busy_polling(bench: &Bench) -> Rows {
    untargeted(bench, "latency-busy-poll", "--busy-poll")
}

fn untargeted(bench: &Bench, name: &str, flags: &str) -> Rows {
    let rounds = measure(bench, HONEST_RATE, None, flags)?;
    Ok(vec![
        quantile_row(&format!("{name}/p50"), &rounds, 0.5),
        quantile_row(&format!("{name}/p99"), &rounds, 0.99),
    ])
}

pub fn small_flood(bench: &Bench) -> Rows {
    flood(bench, "flood-small", workload::small_new())
}

pub fn largest_flood(bench: &Bench) -> Rows {
    flood(bench, "flood-largest", workload::largest_new())
}

fn flood(bench: &Bench, name: &str, valid: Profile) -> Rows {
    // A forgery costs as much to verify as a valid packet, but only those can be seen to arrive.
    let rate = FLOOD_FACTOR * bench.capacity(&valid)?;
    let forged = Profile {
        forged: 1.0,
        ..valid
    };
    // The flood outlasts the honest stream, so that no packet of it gets an easy ride.
    let count = rate * (WARM_UP_SECONDS + bench.seconds + 0.1);
    let forgeries = bench.generate(&forged, count as usize)?;
    let rounds = measure(bench, HONEST_RATE, Some((&forgeries, rate)), "")?;

    let shares = rounds.iter().map(|round| round.paced.arrived_share());
    let rows = [
        Row::new(&format!("{name}/arrived"), "the valid packets sent", shares)
            .target(0.99, Some(0.9999)),
        quantile_row(&format!("{name}/p50"), &rounds, 0.5).target(1.0 / 30.0, None),
    ];
    Ok(rows
        .map(|row| row.figure("flood_per_second", [rate]))
        .into())
}

struct Round {
    paced: Paced,
    /// The same traffic through a bare relay, unless there is a flood.
    floor: Option<Paced>,
    /// Seconds for one Agave verification.
    unit: f64,
}

fn measure(
    bench: &Bench,
    rate: f64,
    flood: Option<(&Workload, f64)>,
    flags: &str,
) -> anyhow::Result<Vec<Round>> {
    let warm_up = (rate * WARM_UP_SECONDS) as usize;
    let count = warm_up + (rate * bench.seconds) as usize;
    let honest = bench.generate(&workload::small_hot(), count)?;
    let trial = || {
        let mut percent = 0.0;
        for _ in 0..TRIES {
            let mut sink = Sink::new(&honest)?;
            let daemon = bench.start(&bench.cpus.place(1), &sink, flags)?;
            let (sender, flooder) = (
                load::sender(2, daemon.listener(0))?,
                load::sender(3, daemon.listener(0))?,
            );
            let flood =
                flood.map(|(forgeries, rate)| Stream::new(flooder, &forgeries.packets, rate));
            let paced = sink.pace(sender, 0..count, rate, warm_up, flood)?;
            percent = 100.0 * paced.pace_kept;
            if percent >= 97.0 {
                return Ok(paced);
            }
        }
        bail!(Unmeasurable(format!(
            "the load reached only {percent:.0}% of its rate"
        )))
    };
    let relayed = || {
        let mut sink = Sink::new(&honest)?;
        sigverify_host::pin(bench.cpus.load())?;
        // A relay has nothing to learn.
        let lead_in = warm_up / 8;
        with_relay(bench.cpus.daemon(), sink.address(), |relay| {
            sink.pace(
                load::sender(2, relay)?,
                warm_up - lead_in..count,
                rate,
                lead_in,
                None,
            )
        })
    };
    bench.repeat(|| {
        let (paced, unit) = bench.beside_agave(&honest, trial)?;
        Ok(Round {
            paced,
            floor: flood.is_none().then(relayed).transpose()?,
            unit,
        })
    })
}

fn quantile_row(name: &str, rounds: &[Round], share: f64) -> Row {
    let seconds = || rounds.iter().map(|round| round.paced.quantile(share));
    let units = || seconds().zip(rounds).map(|(time, round)| time / round.unit);
    let arrived = rounds.iter().map(|round| round.paced.arrived_share());
    let row = Row::new(name, AGAVE, units().map(f64::recip))
        .figure("units", units())
        .figure("microseconds", seconds().map(|time| 1e6 * time))
        .figure("arrived_share", arrived);
    let floor = |round: &Round| Some(1e6 * round.floor.as_ref()?.quantile(share));
    match rounds.iter().map(floor).collect::<Option<Vec<_>>>() {
        Some(floors) => row.figure("relay_microseconds", floors),
        None => row,
    }
}
