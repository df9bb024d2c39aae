//! QUIC in and verified, on one core.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use solana_perf::sigverify::{count_valid_packets, ed25519_verify_serial};

use super::relay::{Forward, Relay};
use super::{Bench, CONNECTIONS, Rows, SENDER, WARM_UP, cpu_micros, other_build};
use crate::workload::Workload;
use rows::Row;

pub const AGAVE: &str = "solana-streamer and solana-perf 4.2.2 on one core";

/// Agave gets this fraction of the transactions, so that its trial takes about as long.
const AGAVES_PART: usize = 10;

pub struct Trial {
    pub per_second: f64,
    /// CPU time for each transaction, in the thread that speaks QUIC.
    quic_micros: f64,
}

pub fn measure(bench: &Bench) -> Rows {
    if let Some(other) = &bench.against {
        return other_build::measure(bench, other, "in", Forward::Udp, bench.small_hot()?);
    }
    let (mut rounds, mut backend) = (Vec::new(), String::new());
    for _ in 0..bench.rounds {
        rounds.push((
            agave(bench, bench.small_hot()?)?,
            daemon(bench, &mut backend)?,
        ));
    }
    let ratios = rounds
        .iter()
        .map(|(agave, ours)| ours.per_second / agave.per_second);
    Ok(vec![
        Row::new("in", AGAVE, ratios)
            .target(6.0, Some(10.0))
            .fact("backend", backend)
            .figure("per_second", rounds.iter().map(|round| round.1.per_second))
            .figure("quic_us", rounds.iter().map(|round| round.1.quic_micros))
            .figure(
                "baseline_per_second",
                rounds.iter().map(|round| round.0.per_second),
            )
            .figure(
                "baseline_quic_us",
                rounds.iter().map(|round| round.0.quic_micros),
            ),
    ])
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
    let mut relay = Relay::start(bench, &bench.binary, Forward::Udp, bench.small_hot()?)?;
    *backend = relay.daemon.fact("backend");
    time(
        &bench.small_hot()?.packets,
        (relay.daemon.pid(), "quic"),
        |packets| relay.deliver(packets),
    )
}

/// It sends nothing on, drops nothing, and its two threads don't wake each other.
pub fn agave(bench: &Bench, workload: &Workload) -> anyhow::Result<Trial> {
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
    let packets = &workload.packets;
    time(
        &packets[..packets.len() / AGAVES_PART],
        (std::process::id(), "streamer"),
        |packets| sender.deliver(packets, || Ok(valid.swap(0, Relaxed))),
    )
}
