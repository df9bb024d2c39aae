//! QUIC in and verified, on one core.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_agave_quic::harness::{DEADLINE, Peer};
use sigverify_host::EventFd;
use sigverify_udp::{Io, Listener, Receiver};
use solana_perf::sigverify::{count_valid_packets, ed25519_verify_serial};

use super::{Bench, NAP, SENDER, WARM_UP, cpu_micros};
use crate::report::Row;

const CONNECTIONS: u16 = 8;

/// Agave gets this fraction of the transactions, so that its trial takes about as long.
const AGAVES_PART: usize = 10;

struct Trial {
    per_second: f64,
    /// CPU time for each transaction, in the thread that speaks QUIC.
    quic_micros: f64,
}

pub fn measure(bench: &Bench) -> anyhow::Result<Row> {
    let (mut rounds, mut alone, mut backend) = (Vec::new(), Vec::new(), String::new());
    for _ in 0..bench.rounds {
        rounds.push((agave(bench)?, daemon(bench, &mut backend)?));
        alone.push(quic_alone(bench)?);
    }
    let ratios = rounds
        .iter()
        .map(|(agave, ours)| ours.per_second / agave.per_second);
    let baseline = "solana-streamer and solana-perf 4.2.2 on one core";
    Ok(Row::new("in", baseline, ratios)
        .target(6.0, Some(10.0))
        .fact("backend", backend)
        .figure("quic_alone_us", alone)
        .figure("per_second", rounds.iter().map(|round| round.1.per_second))
        .figure("quic_us", rounds.iter().map(|round| round.1.quic_micros))
        .figure(
            "baseline_per_second",
            rounds.iter().map(|round| round.0.per_second),
        )
        .figure(
            "baseline_quic_us",
            rounds.iter().map(|round| round.0.quic_micros),
        ))
}

fn time(
    packets: &[Vec<u8>],
    (process, thread): (u32, &str),
    mut deliver: impl FnMut(&[Vec<u8>]) -> anyhow::Result<f64>,
) -> anyhow::Result<Trial> {
    let (warm_up, timed) = packets.split_at(WARM_UP);
    deliver(warm_up)?;
    let before = cpu_micros(process, thread)?;
    Ok(Trial {
        per_second: timed.len() as f64 / deliver(timed)?,
        quic_micros: (cpu_micros(process, thread)? - before) / timed.len() as f64,
    })
}

fn daemon(bench: &Bench, backend: &mut String) -> anyhow::Result<Trial> {
    let sink = Listener::bind(([127, 0, 0, 1], 0).into(), &Default::default())?;
    let daemon = bench.daemon(&sink.local_addr().to_string())?;
    *backend = daemon.fact("backend");
    let mut receiver = Receiver::new(&[sink], Io::Mmsg, EventFd::new()?)?;
    let sender = bench.sender(bench.cpus.load(), daemon.listener(0), CONNECTIONS)?;
    let packets = &bench.workload.packets;
    let mut seen = vec![false; packets.len()];
    let mut arrived = || {
        let mut wrong = false;
        let count = receiver.receive(1024, |datagram| {
            let position = bench.workload.position(datagram.bytes);
            wrong |= position.is_none_or(|position| std::mem::replace(&mut seen[position], true));
        })?;
        ensure!(
            !wrong,
            "the daemon forwarded something that it should not have"
        );
        Ok(count)
    };
    time(packets, (daemon.pid(), "quic"), |packets| {
        sender.deliver(packets, &mut arrived)
    })
}

/// The QUIC thread's CPU time for each repeat. Those never reach the verifier, so
/// its batches are as long, and its caches as warm, as on a core of its own.
fn quic_alone(bench: &Bench) -> anyhow::Result<f64> {
    const PASSES: usize = 50;
    let sink = Peer::new();
    let daemon = bench.daemon(&sink.address().to_string())?;
    let sender = bench.sender(bench.cpus.load(), daemon.listener(0), CONNECTIONS)?;
    let (mut total, start) = (0, Instant::now());
    let mut cpu_after = |passes: usize| {
        for _ in 0..passes {
            let mut rest = &bench.workload.packets[..WARM_UP];
            while !rest.is_empty() {
                match sender.client.send(rest.iter().map(Vec::as_slice), |_| ()) {
                    0 => thread::sleep(NAP),
                    sent => rest = &rest[sent..],
                }
                ensure!(start.elapsed() < DEADLINE, "no streams were allowed");
            }
            total += WARM_UP;
        }
        daemon.settle(total);
        cpu_micros(daemon.pid(), "quic")
    };
    let (before, after) = (cpu_after(1)?, cpu_after(PASSES)?);
    Ok((after - before) / (PASSES * WARM_UP) as f64)
}

/// It sends nothing on, drops nothing, and its two threads don't wake each other.
fn agave(bench: &Bench) -> anyhow::Result<Trial> {
    let streamer = bench.streamer(bench.cpus.daemon(), SENDER)?;
    let (batches, valid) = (streamer.batches.clone(), Arc::new(AtomicUsize::new(0)));
    let tally = Arc::downgrade(&valid);
    let verify = move || {
        while let Some(valid) = tally.upgrade() {
            for mut batch in batches.try_iter() {
                ed25519_verify_serial(&mut batch, false, true);
                valid.fetch_add(count_valid_packets([&batch]), Relaxed);
            }
            thread::sleep(Duration::from_millis(1));
        }
    };
    bench.on(bench.cpus.daemon(), || thread::spawn(verify))?;
    let sender = bench.sender(bench.cpus.load(), streamer.address, CONNECTIONS)?;
    let packets = &bench.workload.packets;
    time(
        &packets[..packets.len() / AGAVES_PART],
        (std::process::id(), "streamer"),
        |packets| sender.deliver(packets, || Ok(valid.swap(0, Relaxed))),
    )
}
