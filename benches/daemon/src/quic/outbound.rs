//! Delivery into solana-streamer: each client has one core, and the server another.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_agave_quic::{NextClient, QuicClient, Streamer, keypair};
use sigverify_harness::DEADLINE;
use sigverify_quic::ClientOptions;
use tokio::runtime::{Builder, Runtime};

use super::{Bench, Rows, SENDER, WARM_UP};
use rows::{Row, median};

/// What a worker of the daemon offers at once, at most.
const BATCH: usize = 256;

/// In one trial. They all wait in the server's channel until it ends.
const TRANSACTIONS: usize = 100_000;

pub fn measure(bench: &Bench) -> Rows {
    let clients = [ours, next_client, quic_client];
    // Trials are short, and what ran before one sways it, so each client has each place equally often.
    let mut rounds = vec![[0.0; 3]; clients.len() * bench.rounds];
    for (number, round) in rounds.iter_mut().enumerate() {
        for client in (number..)
            .take(clients.len())
            .map(|turn| turn % clients.len())
        {
            round[client] = clients[client](bench)?;
        }
    }
    let rates = |client: usize| rounds.iter().map(move |round| round[client]);
    let faster = if median(rates(1)) > median(rates(2)) {
        1
    } else {
        2
    };
    let ratios = rates(0)
        .zip(rates(faster))
        .map(|(ours, agave)| ours / agave);
    let baseline = "the faster of solana-tpu-client-next and solana-quic-client 4.2.2";
    Ok(vec![
        Row::new("out", baseline, ratios)
            .target(1.0, None)
            .figure("per_second", rates(0))
            .figure("tpu_client_next_per_second", rates(1))
            .figure("quic_client_per_second", rates(2)),
    ])
}

/// Transactions a second, from the call of `send` until the server has read the last.
fn time(
    bench: &Bench,
    streamer: &Streamer,
    mut send: impl FnMut(Vec<Vec<u8>>) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    sigverify_host::pin(bench.cpus.daemon())?;
    let (warm_up, timed) = bench.small_hot()?.packets[..TRANSACTIONS].split_at(WARM_UP);
    let mut rate = 0.0;
    for packets in [warm_up, timed] {
        let (copy, start) = (packets.to_vec(), Instant::now());
        send(copy)?;
        while streamer.batches.len() < packets.len() {
            ensure!(start.elapsed() < DEADLINE, "transactions never arrived");
            thread::sleep(Duration::from_millis(1));
        }
        rate = packets.len() as f64 / start.elapsed().as_secs_f64();
        let (workload, arrivals) = (bench.small_hot()?, streamer.arrivals());
        let positions = arrivals.iter().map(|bytes| workload.position(bytes));
        let mut arrivals: Vec<_> = positions.collect();
        arrivals.sort();
        arrivals.dedup();
        ensure!(
            arrivals.iter().flatten().count() == packets.len(),
            "the wrong ones arrived"
        );
    }
    Ok(rate)
}

fn ours(bench: &Bench) -> anyhow::Result<f64> {
    let streamer = bench.streamer(bench.cpus.load(), SENDER)?;
    let connections = ClientOptions::default().connections.get();
    let sender = bench.sender(bench.cpus.daemon(), streamer.address, connections)?;
    time(bench, &streamer, |packets| {
        let mut rest = &packets[..];
        while !rest.is_empty() {
            match sender
                .client
                .send(rest.iter().take(BATCH).map(Vec::as_slice), |_| ())
            {
                // As long as a worker lets a full destination alone.
                0 => thread::sleep(Duration::from_millis(1)),
                sent => rest = &rest[sent..],
            }
        }
        Ok(())
    })
}

fn runtime(bench: &Bench) -> anyhow::Result<Runtime> {
    let build = || {
        Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
    };
    Ok(bench.on(bench.cpus.daemon(), build)??)
}

fn next_client(bench: &Bench) -> anyhow::Result<f64> {
    let (streamer, runtime) = (bench.streamer(bench.cpus.load(), SENDER)?, runtime(bench)?);
    let client = runtime.block_on(async { NextClient::new(streamer.address, &keypair(SENDER)) });
    time(bench, &streamer, |packets| {
        runtime.block_on(client.send(packets))
    })
}

/// With as many connections as ours.
fn quic_client(bench: &Bench) -> anyhow::Result<f64> {
    let (streamer, runtime) = (bench.streamer(bench.cpus.load(), SENDER)?, runtime(bench)?);
    let connect = |_| Arc::new(QuicClient::new(streamer.address, &keypair(SENDER), 1));
    let connections = 0..ClientOptions::default().connections.get();
    let clients = runtime.block_on(async { Vec::from_iter(connections.map(connect)) });
    time(bench, &streamer, |mut packets| {
        let each = packets.len().div_ceil(clients.len());
        for client in &clients {
            let part = packets.split_off(packets.len().saturating_sub(each));
            let client = Arc::clone(client);
            runtime.spawn(async move { client.send(&part).await });
        }
        Ok(())
    })
}
