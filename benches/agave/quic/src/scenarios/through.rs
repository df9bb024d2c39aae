//! What a real deployment runs: mainnet's mix, with QUIC both in and out.

use std::path::Path;

use sigverify_agave_quic::harness::BINARY;
use sigverify_traffic::{Generator, Profile, Signers};

use super::inbound::{AGAVE, agave};
use super::relay::{Forward, Relay};
use super::{Bench, cpu_micros, other_build};
use crate::report::Row;
use crate::workload::Workload;

/// Of the 775 signatures in mainnet block 361,774,429, 131 were by keys that signed only once.
const ONE_NEW_KEY_IN: usize = 6;

/// Mainnet's sizes, formats and signers.
pub fn workload(bench: &Bench) -> anyhow::Result<Workload> {
    let strangers = Generator::new(&Profile {
        seed: 1,
        signers: Signers::AlwaysNew,
        ..Profile::default()
    })?;
    let regulars = Generator::new(&Profile::default())?;
    let groups = bench.workload.packets.len() / 2 / ONE_NEW_KEY_IN;
    let each = ONE_NEW_KEY_IN - 1;
    let mut regulars = regulars.batch(0..(each * groups) as u64).into_iter();
    let mut packets = Vec::new();
    for stranger in strangers.batch(0..groups as u64) {
        packets.extend(regulars.by_ref().take(each).chain([stranger]));
    }
    Workload::of_valid(packets.into_iter().map(|packet| packet.bytes).collect())
}

struct Trial {
    per_second: f64,
    /// CPU time for each transaction, in the QUIC thread and in the worker.
    micros: [f64; 2],
    backend: String,
}

pub fn measure(bench: &Bench) -> anyhow::Result<Row> {
    let workload = workload(bench)?;
    if let Some(other) = &bench.against {
        return other_build::measure(bench, other, "through", Forward::Quic, &workload);
    }
    let round = |_| {
        anyhow::Ok((
            daemon(bench, &workload)?,
            agave(bench, &workload)?.per_second,
        ))
    };
    let rounds = (0..bench.rounds)
        .map(round)
        .collect::<Result<Vec<_>, _>>()?;
    let ours = || rounds.iter().map(|round| &round.0);
    let ratios = rounds.iter().map(|(ours, agave)| ours.per_second / agave);
    Ok(Row::new("through", AGAVE, ratios)
        .fact("backend", &*rounds[0].0.backend)
        .figure("per_second", ours().map(|trial| trial.per_second))
        .figure("quic_us", ours().map(|trial| trial.micros[0]))
        .figure("worker_us", ours().map(|trial| trial.micros[1]))
        .figure("baseline_per_second", rounds.iter().map(|round| round.1)))
}

fn daemon(bench: &Bench, workload: &Workload) -> anyhow::Result<Trial> {
    let mut relay = Relay::start(bench, Path::new(BINARY), Forward::Quic, workload)?;
    // The rarer regulars take this long to become hot keys.
    let (warm_up, timed) = workload.packets.split_at(workload.packets.len() / 5);
    relay.deliver(warm_up)?;
    let process = relay.daemon.pid();
    let micros = || anyhow::Ok([cpu_micros(process, "quic")?, cpu_micros(process, "worker")?]);
    let (before, seconds, after) = (micros()?, relay.deliver(timed)?, micros()?);
    Ok(Trial {
        per_second: timed.len() as f64 / seconds,
        micros: [0, 1].map(|thread| (after[thread] - before[thread]) / timed.len() as f64),
        backend: relay.daemon.fact("backend"),
    })
}
