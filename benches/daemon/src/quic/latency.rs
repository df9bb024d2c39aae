//! From a sender to solana-streamer's output: directly, and through the daemon.

use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_agave_quic::Streamer;
use sigverify_harness::{DEADLINE, Launch};

use super::{Bench, DAEMON, Rows, SENDER, WARM_UP};
use rows::Row;

const SAMPLES: usize = 1000;

/// Long enough for every thread to go to sleep.
const PAUSE: Duration = Duration::from_micros(500);

pub fn measure(bench: &Bench) -> Rows {
    if let Some(other) = &bench.against {
        return against(bench, other);
    }
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let streamer = bench.streamer(bench.cpus.load(), SENDER)?;
        let direct = quantiles(bench, streamer.address, &streamer)?;
        rounds.push((direct, through(bench, &bench.binary)?));
    }
    let ratios = rounds.iter().map(|(direct, ours)| direct[0] / ours[0]);
    let baseline = "the median straight into solana-streamer 4.2.2";
    Ok(vec![
        Row::new("latency", baseline, ratios)
            .figure("direct_p50_us", rounds.iter().map(|round| round.0[0]))
            .figure("direct_p99_us", rounds.iter().map(|round| round.0[1]))
            .figure("p50_us", rounds.iter().map(|round| round.1[0]))
            .figure("p99_us", rounds.iter().map(|round| round.1[1]))
            .figure(
                "added_p50_us",
                rounds.iter().map(|round| round.1[0] - round.0[0]),
            ),
    ])
}

fn against(bench: &Bench, other: &Path) -> Rows {
    let round = |_| Ok([through(bench, &bench.binary)?[0], through(bench, other)?[0]]);
    let rounds: Vec<_> = (0..bench.rounds)
        .map(round)
        .collect::<anyhow::Result<_>>()?;
    let ratios = rounds.iter().map(|[ours, other]| other / ours);
    Ok(vec![
        Row::new("other-build/latency", "another build of the daemon", ratios)
            .figure("p50_us", rounds.iter().map(|round| round[0]))
            .figure("baseline_p50_us", rounds.iter().map(|round| round[1])),
    ])
}

fn through(bench: &Bench, binary: &Path) -> anyhow::Result<[f64; 2]> {
    let streamer = bench.streamer(bench.cpus.load(), DAEMON)?;
    let launch = Launch::with_defaults().binary(binary);
    let daemon = bench.daemon(launch, &format!("quic://{}", streamer.address))?;
    quantiles(bench, daemon.listener(0), &streamer)
}

/// The median and the 99th percentile, in microseconds, of one transaction at a time.
fn quantiles(bench: &Bench, to: SocketAddr, streamer: &Streamer) -> anyhow::Result<[f64; 2]> {
    let sender = bench.sender(bench.cpus.load(), to, 1)?;
    let (warm_up, timed) = bench.small_hot()?.packets.split_at(WARM_UP);
    sender.deliver(warm_up, || Ok(streamer.arrivals().len()))?;
    let mut times = Vec::new();
    for packet in &timed[..SAMPLES] {
        thread::sleep(PAUSE);
        let start = Instant::now();
        while sender.client.send([&packet[..]], |_| ()) == 0 {
            ensure!(start.elapsed() < DEADLINE, "no stream was allowed");
            thread::yield_now();
        }
        let batch = streamer.batches.recv_timeout(DEADLINE)?;
        times.push(start.elapsed());
        let is_it = batch
            .iter()
            .all(|arrival| arrival.data(..) == Some(&packet[..]));
        ensure!(is_it, "the wrong transaction arrived");
    }
    times.sort();
    Ok([50, 99].map(|percent| times[SAMPLES * percent / 100].as_secs_f64() * 1e6))
}
