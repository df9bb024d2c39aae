//! How many packets a second get through.

use std::io::BufWriter;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use sigverify_ed25519::Backend;
use sigverify_harness::sigverifyd;
use sigverify_host::EventFd;
use sigverify_traffic::{Format, Profile, Writer};
use sigverify_udp::{Io, Listener, Receiver};

use super::trial::{Trial, slices};
use super::{AGAVE, Bench, Rows, require_uring};
use crate::agave::{seconds_per_packet, solana_ed25519_seconds_per_packet};
use crate::cpus::Placement;
use crate::workload;
use rows::Row;

pub fn small_hot(bench: &Bench) -> Rows {
    one_core(bench, "small-hot", &workload::small_hot(), [13.0, 16.0])
}

pub fn mixed_hot(bench: &Bench) -> Rows {
    one_core(bench, "mixed-hot", &workload::mixed_hot(), [9.0, 12.0])
}

pub fn small_new(bench: &Bench) -> Rows {
    one_core(bench, "small-new", &workload::small_new(), [7.0, 9.0])
}

fn one_core(bench: &Bench, name: &str, profile: &Profile, [target, aim]: [f64; 2]) -> Rows {
    if let Some(binary) = bench.against.clone() {
        let other = Bench {
            binary,
            ..bench.clone()
        };
        let (name, baseline) = (format!("other-build/{name}"), "another build of the daemon");
        let sides = [bench, &other].map(|side| (side, "--io=auto"));
        let row = against_itself(&name, baseline, profile, &bench.cpus.place(1), sides)?;
        return Ok(vec![row]);
    }
    let row = against_agave(bench, name, profile, &bench.cpus.place(1), "")?;
    // The targets are for a CPU with IFMA.
    Ok(vec![match Backend::best().name() {
        "avx512" => row.target(target, Some(aim)),
        _ => row,
    }])
}

/// `small-hot` and `small-new` are the same with one signature.
pub fn signatures(bench: &Bench) -> Rows {
    let (mut rows, placement) = (Vec::new(), bench.cpus.place(1));
    let bases = [
        ("hot", workload::small_hot()),
        ("new", workload::small_new()),
    ];
    for (keys, base) in bases {
        for count in [2, 5, 12] {
            let name = format!("signatures/{keys}-{count}");
            let profile = workload::cosigned(base.clone(), count);
            rows.push(against_agave(bench, &name, &profile, &placement, "")?);
        }
    }
    Ok(rows)
}

/// Ingest and worker as threads on a core each.
pub fn separate_cores(bench: &Bench) -> Rows {
    let (profile, placement) = (workload::small_hot(), bench.cpus.place(2));
    let row = against_agave(bench, "two-cores", &profile, &placement, "--workers=1")?;
    Ok(vec![row.fact("load_shares_the_cores", placement.shared)])
}

fn against_agave(
    bench: &Bench,
    name: &str,
    profile: &Profile,
    placement: &Placement,
    flags: &str,
) -> anyhow::Result<Row> {
    let workload = bench.sized_workload(profile)?;
    let rounds = bench.repeat(|| {
        let mut trial = Trial::warm_up(bench, workload, placement, flags)?;
        let (mut agave, mut solana) = (Vec::new(), Vec::new());
        let (cpu, each) = (bench.cpus.daemon(), workload.signatures_each);
        for slice in slices(workload) {
            trial.run(slice.clone())?;
            let packets = &workload.packets[slice];
            agave.push(seconds_per_packet(cpu, packets, each)?);
            solana.push(solana_ed25519_seconds_per_packet(cpu, packets, each)?);
        }
        let rate = trial.finish()?.rate();
        let of_peer = |seconds: Vec<f64>| seconds.len() as f64 / seconds.iter().sum::<f64>();
        Ok([agave, solana].map(|seconds| [rate, of_peer(seconds)]))
    })?;
    let rates = |peer: usize| -> Vec<_> { rounds.iter().map(|round| round[peer]).collect() };
    let solana = Row::of_rates(name, "solana-ed25519 0.3.0 on one core", &rates(1));
    Ok(Row::of_rates(name, AGAVE, &rates(0)).fact("vs_solana_ed25519", json!(solana)))
}

pub fn uring_against_mmsg(bench: &Bench) -> Rows {
    require_uring()?;
    let (name, baseline) = ("uring-vs-mmsg", "the daemon with recvmmsg");
    let sides = [(bench, "--io=uring"), (bench, "--io=mmsg")];
    let (profile, placement) = (workload::small_hot(), bench.cpus.place(1));
    let row = against_itself(name, baseline, &profile, &placement, sides)?;
    Ok(vec![row])
}

pub fn two_workers(bench: &Bench) -> Rows {
    let (name, baseline) = ("two-workers", "the daemon with one worker");
    let sides = [(bench, "--workers=2"), (bench, "--workers=1")];
    let (profile, placement) = (workload::small_hot(), bench.cpus.place(3));
    let row = against_itself(name, baseline, &profile, &placement, sides)?;
    Ok(vec![row.fact("load_shares_the_cores", placement.shared)])
}

/// The first side's binary and flag, against the second's.
fn against_itself(
    name: &str,
    baseline: &'static str,
    profile: &Profile,
    placement: &Placement,
    sides: [(&Bench, &str); 2],
) -> anyhow::Result<Row> {
    let (bench, _) = sides[0];
    let workload = bench.sized_workload(profile)?;
    let start = |(bench, flag)| Trial::warm_up(bench, workload, placement, flag);
    let rounds = bench.repeat(|| {
        let (mut ours, mut other) = (start(sides[0])?, start(sides[1])?);
        for slice in slices(workload) {
            ours.run(slice.clone())?;
            other.run(slice)?;
        }
        Ok([ours.finish()?.rate(), other.finish()?.rate()])
    })?;
    Ok(Row::of_rates(name, baseline, &rounds))
}

/// `replay` on one core must be able to saturate the daemon on another.
pub fn replay(bench: &Bench) -> Rows {
    let workload = bench.sized_workload(&workload::small_hot())?;
    let capture = tempfile::NamedTempFile::new()?;
    let mut writer = Writer::new(BufWriter::new(capture.as_file()), Format::Pcap)?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 9001));
    for packet in &workload.packets {
        writer.write(Duration::ZERO, address, address, packet)?;
    }
    writer.flush()?;

    let rounds = bench.repeat(|| {
        let daemon = bench.saturate(workload)?;
        Ok([replay_rate(bench, capture.path())?, daemon])
    })?;
    let row = Row::of_rates("replay", "the daemon on one core", &rounds);
    Ok(vec![row.target(1.0, None)])
}

/// The rate at which a looped capture really arrives.
fn replay_rate(bench: &Bench, capture: &Path) -> anyhow::Result<f64> {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &Default::default())?;
    let (to, milliseconds) = (listener.local_addr(), (1e3 * bench.seconds) as u64);
    let mut receiver = Receiver::new(&[listener], Io::Mmsg, EventFd::new()?)?;
    let words = format!("replay --rate=max --loop --to={to} --duration={milliseconds}ms");
    let mut child = bench.on(bench.cpus.load(), || {
        sigverifyd(&words).arg(capture).spawn()
    })??;
    sigverify_host::pin(bench.cpus.daemon())?;
    let (mut count, mut first, mut last) = (0, None, Instant::now());
    let status = loop {
        match receiver.receive(1024, |_| ())? {
            0 if let Some(status) = child.try_wait()? => break status,
            0 => std::thread::sleep(Duration::from_micros(100)),
            more => {
                (count, last) = (count + more, Instant::now());
                first.get_or_insert(last);
            }
        }
    };
    ensure!(status.success() && count > 0, "replay ended with {status}");
    Ok(count as f64 / (last - first.unwrap_or(last)).as_secs_f64())
}
