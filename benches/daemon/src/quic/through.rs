//! What a real deployment runs: mainnet's mix, with QUIC both in and out.

use sigverify_ed25519::Backend;
use sigverify_traffic::{Generator, Profile, Signers};

use super::relay::{Forward, Relay};
use super::{Bench, Rows, cpu_micros, other_build};
use crate::agave::seconds_per_packet;
use crate::workload::Workload;
use rows::Row;

/// Of the 775 signatures in mainnet block 361,774,429, 131 were by keys that signed only once.
const ONE_NEW_KEY_IN: usize = 6;

/// Mainnet's sizes, formats and signers.
pub fn workload(count: usize) -> anyhow::Result<Workload> {
    let strangers = Generator::new(&Profile {
        seed: 1,
        signers: Signers::AlwaysNew,
        ..Profile::default()
    })?;
    let regulars = Generator::new(&Profile::default())?;
    let groups = count / ONE_NEW_KEY_IN;
    let each = ONE_NEW_KEY_IN - 1;
    let mut regulars = regulars.batch(0..(each * groups) as u64).into_iter();
    let mut packets = Vec::new();
    for stranger in strangers.batch(0..groups as u64) {
        packets.extend(regulars.by_ref().take(each).chain([stranger]));
    }
    Workload::of_valid(packets.into_iter().map(|packet| packet.bytes).collect())
}

/// Microseconds of CPU time that Agave's verify stage takes for one of `packets`.
pub fn verify_stage(bench: &Bench, packets: &[Vec<u8>]) -> anyhow::Result<f64> {
    let seconds = seconds_per_packet(bench.cpus.daemon(), packets, 1)?;
    sigverify_host::pin(bench.cpus.load())?;
    Ok(seconds * 1e6)
}

/// Eight senders saturate the daemon.
pub fn measure(bench: &Bench) -> Rows {
    let workload = bench.mainnet()?;
    if let Some(other) = &bench.against {
        return other_build::measure(bench, other, "through", Forward::Quic, workload);
    }
    // The rarer regulars take this long to become hot keys.
    let (warm_up, timed) = workload.packets.split_at(workload.packets.len() / 5);
    let (mut times, mut rates) = (Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        let mut relay = Relay::start(bench, &bench.binary, Forward::Quic, workload)?;
        relay.deliver(warm_up)?;
        let (process, earlier) = (relay.daemon.pid(), verify_stage(bench, warm_up)?);
        let (before, seconds) = (cpu_micros(process, "")?, relay.deliver(timed)?);
        let micros = (cpu_micros(process, "")? - before) / timed.len() as f64;
        times.push([micros, earlier.midpoint(verify_stage(bench, timed)?)]);
        rates.push(timed.len() as f64 / seconds);
    }
    let baseline = "the CPU time of solana-perf 4.2.2 alone";
    let row = Row::of_times("through", baseline, "cpu_us", &times).figure("per_second", rates);
    let target = Backend::avx512().map_or(7.0, |_| 10.0);
    Ok(vec![row.target(target, Some(14.0))])
}
