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
    let (mut medians, mut tails) = (Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        let baseline = if let Some(other) = &bench.against {
            through(bench, other)?
        } else {
            let streamer = bench.streamer(bench.cpus.load(), SENDER)?;
            quantiles(bench, streamer.address, &streamer)?
        };
        let ours = through(bench, &bench.binary)?;
        medians.push([ours[0], baseline[0]]);
        tails.push([ours[1], baseline[1]]);
    }
    let (name, baseline) = match bench.against {
        Some(_) => ("other-build/latency", "another build"),
        None => ("latency", "the median straight into solana-streamer 4.2.2"),
    };
    let row = Row::of_times(name, baseline, "p50_us", &medians);
    Ok(vec![row.both("p99_us", &tails)])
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
