//! QUIC in and verified, on one core.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use solana_perf::sigverify::{count_valid_packets, ed25519_verify_serial};

use super::relay::{Forward, Relay};
use super::{Bench, CONNECTIONS, Rows, SENDER, WARM_UP, other_build};
use crate::workload::Workload;
use rows::Row;

const AGAVE: &str = "solana-streamer and solana-perf 4.2.2 on one core";

/// Agave gets this fraction of the transactions, so that its trial takes about as long.
const AGAVES_PART: usize = 10;

pub fn measure(bench: &Bench) -> Rows {
    let workload = bench.small_hot()?;
    if let Some(other) = &bench.against {
        return other_build::measure(bench, other, "in", Forward::Udp, workload);
    }
    let rates = bench.repeat(|| {
        let agave = agave(bench, workload)?;
        let mut relay = Relay::start(bench, &bench.binary, Forward::Udp, workload)?;
        Ok([
            rate(&workload.packets, |packets| relay.deliver(packets))?,
            agave,
        ])
    })?;
    let row = Row::of_rates("in", AGAVE, &rates);
    Ok(vec![row.target(6.0, Some(10.0))])
}

/// Transactions a second, after a warm-up. `deliver` returns the seconds that it took.
fn rate(
    packets: &[Vec<u8>],
    mut deliver: impl FnMut(&[Vec<u8>]) -> anyhow::Result<f64>,
) -> anyhow::Result<f64> {
    let (warm_up, timed) = packets.split_at(WARM_UP);
    deliver(warm_up)?;
    Ok(timed.len() as f64 / deliver(timed)?)
}

/// Agave's rate. It sends nothing on, drops nothing, and its two threads don't wake each other.
fn agave(bench: &Bench, workload: &Workload) -> anyhow::Result<f64> {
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
    let packets = &workload.packets[..workload.packets.len() / AGAVES_PART];
    rate(packets, |packets| {
        sender.deliver(packets, || Ok(valid.swap(0, Relaxed)))
    })
}
