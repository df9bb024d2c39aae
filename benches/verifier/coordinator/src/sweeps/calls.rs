//! The sweeps that look at the time of each call, and not only at their sum.

use std::thread;
use std::time::Duration;

use rows::{Row, median};
use sigverify_ed25519::Backend;

use super::{Bench, Findings, Point};
use crate::contenders::ours;
use crate::rounds::{BATCH, Heat};
use crate::workload::{HOT, NEW};

const SUSTAINED_SECONDS: usize = 30;

/// Signatures that a sustained run goes through again and again; fresh ones would take gigabytes.
/// A verifier remembers no signature, and these are too many for a core's own caches.
const POOL: usize = 1 << 16;

/// The rest before each short run.
const REST: Duration = Duration::from_millis(100);

/// The time of one call, by the size of its batch.
pub fn latency(bench: &Bench) -> Findings {
    let mut points = Vec::new();
    for workload in [HOT, NEW] {
        let (mut teams, mut traffic) = Heat::new(workload, [ours()]).warm_up(&bench.cpus)?;
        for batch in [1, 2, 4, 8, 16, 32, 64, 128, 256] {
            let request = traffic.request(96 * bench.rounds * batch, batch, true);
            let mut calls = teams[0].ask(&request, true)?.remove(0);
            calls.sort_by(f64::total_cmp);
            let each: Vec<_> = calls.iter().map(|nanos| nanos / batch as f64).collect();
            let micros = [50, 75, 99].map(|percent| calls[calls.len() * percent / 100] / 1e3);
            points.push(Point {
                p50_p75_p99_us: Some(micros),
                ..Point::new(format!("{}/ours", workload.name), batch, &each)
            });
        }
    }
    Ok((points, Vec::new()))
}

/// Every CPU busy for long, against short runs after a rest.
pub fn sustained(bench: &Bench) -> Findings {
    let mut heat = Heat::new(HOT, [ours()]);
    heat.threads = bench.cpus.len();
    let ((mut teams, mut traffic), mut short) = (heat.warm_up(&bench.cpus)?, Vec::new());
    for _ in 0..bench.rounds {
        let mut request = traffic.request(POOL / 4, BATCH, true);
        request.lead_in = POOL / 8;
        thread::sleep(REST);
        short.push(teams[0].time(&request, true)?);
    }

    let (mut request, mut done) = (traffic.request(POOL, BATCH, true), [0; SUSTAINED_SECONDS]);
    request.repeat_seconds = SUSTAINED_SECONDS as u64;
    for calls in teams[0].ask(&request, true)? {
        let mut seconds = 0.0;
        for nanos in calls {
            seconds += nanos / 1e9;
            if let Some(done) = done.get_mut(seconds as usize) {
                *done += BATCH;
            }
        }
    }

    let name = format!("{}/{}-sustained-vs-short", HOT.name, Backend::best().name());
    let rates = done.map(|done| [done as f64, 1e9 / median(short.iter().copied())]);
    let row = Row::of_rates(&name, "short runs after a rest", &rates).with_quartiles();
    let point = |(second, done)| Point::new("sustained".into(), second, &[1e9 / done as f64]);
    let points = (1..).zip(done).map(point);
    let points = points.chain([Point::new("short".into(), 0, &short)]);
    Ok((points.collect(), vec![row]))
}
