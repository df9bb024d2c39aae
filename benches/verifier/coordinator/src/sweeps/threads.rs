//! Several CPUs at once, briefly and for long.

use std::iter::successors;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use contender::{Reply, Request};
use sigverify_ed25519::Backend;

use super::{Bench, Findings, Point, ours_and_simd, rates};
use crate::comparison::Row;
use crate::contenders::ours;
use crate::rounds::{BATCH, Heat};
use crate::statistics::median;
use crate::workload::HOT;

const SUSTAINED_SECONDS: usize = 30;

/// Signatures that a sustained run goes through again and again; fresh ones would take gigabytes.
/// A verifier remembers no signature, and these are too many for a core's own caches.
const POOL: usize = 1 << 16;

/// The rest before each short run.
const REST: Duration = Duration::from_millis(100);

pub fn scaling(bench: &Bench) -> Result<Findings> {
    let all = bench.cpus.len();
    let counts = successors(Some(1), |&count| (count < all).then(|| all.min(2 * count)));
    let vary = |heat, threads| Heat {
        threads,
        signatures: 8192,
        ..heat
    };
    bench.grid(&ours_and_simd(), &counts.collect::<Vec<_>>(), vary, rates)
}

pub fn sustained(bench: &Bench) -> Result<Findings> {
    let heat = Heat {
        threads: bench.cpus.len(),
        ..Heat::new(HOT, [ours()])
    };
    let (mut teams, mut traffic) = heat.warm_up(&bench.cpus)?;
    let mut short = Vec::new();
    for _ in 0..bench.rounds {
        let request = traffic.request(POOL / 4, BATCH, true);
        thread::sleep(REST);
        let replies = teams[0].ask(&request.prefix(POOL / 8, POOL / 8), true)?;
        let rate =
            |reply: &Reply| (POOL / 8) as f64 / reply.calls.iter().sum::<Duration>().as_secs_f64();
        short.push(1e9 / replies.iter().map(rate).sum::<f64>());
    }

    let request = Request {
        repeat_for: Duration::from_secs(SUSTAINED_SECONDS as u64),
        ..traffic.request(POOL, BATCH, true)
    };
    let long = nanos_by_second(&teams[0].ask(&request, true)?);

    let name = format!(
        "verifier/{}/{}-sustained-vs-short",
        HOT.name,
        Backend::best().name()
    );
    let typical = vec![median(short.iter().copied()); long.len()];
    let seconds = (1..).zip(&long);
    let seconds = seconds.map(|(second, &nanos)| Point::new("sustained", second, &[nanos]));
    Ok(Findings {
        points: seconds.chain([Point::new("short", 0, &short)]).collect(),
        rows: vec![Row::new(&name, &long, "short runs after a rest", &typical)],
    })
}

/// Nanoseconds a signature, over all threads, in each second.
fn nanos_by_second(replies: &[Reply]) -> Vec<f64> {
    let mut done = [0; SUSTAINED_SECONDS];
    for reply in replies {
        let mut elapsed = Duration::ZERO;
        for &call in &reply.calls {
            elapsed += call;
            if let Some(done) = done.get_mut(elapsed.as_secs() as usize) {
                *done += BATCH;
            }
        }
    }
    done.map(|done| 1e9 / done as f64).into()
}
