//! `bench --daemon`: the whole daemon at full load, with QUIC in and out over loopback.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{anyhow, ensure};
use indicatif::HumanCount;
use rustix::time::ClockId;
use serde::Serialize;
use sigverify_host::CpuSet;
use sigverify_pipeline::Outcome;
use sigverify_runtime::Daemon;
use sigverify_traffic::{Fate, Generated, Generator, Profile};

use super::load::{Destination, SENDERS_PER_THREAD, Senders, TIMEOUT, cpu_time};
use super::timing::WrongVerdict;
use crate::config::options::BackendChoice;
use crate::config::url::{Scheme, Url};
use crate::config::{Config, Cores, Host};

/// The workers learn the hot keys from this many transactions, before the timing begins.
const WARM_UP: usize = 20_000;

/// No packet is sent twice, since its signer would become a hot key. So all are held in memory.
const MOST_PACKETS: usize = 1 << 20;

#[derive(Serialize)]
pub(super) struct Report {
    backend: &'static str,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    cpus: usize,
    /// The CPUs left for the senders and the destination. With none, they share the daemon's.
    load_cpus: usize,
    senders: usize,
    layout: String,
    transactions_per_second: u64,
    /// The daemon's CPU time for each transaction, with the kernel's.
    cpu_micros: f64,
    /// The share of its CPUs' time that the daemon used.
    busy: f64,
}

/// Runs the daemon on the first of `cpus`, once for each of `counts`, and the load on the rest.
pub(super) fn measure(
    backend: BackendChoice,
    cpus: &[usize],
    counts: &[usize],
    packets_per_cpu: usize,
) -> anyhow::Result<Report> {
    let timed = |count: usize| (count * packets_per_cpu).min(MOST_PACKETS);
    let warm_up = WARM_UP.min(packets_per_cpu);
    let most = warm_up + counts.last().map_or(0, |&count| timed(count));
    let profile = Profile {
        forged: 0.01,
        ..Profile::default()
    };
    let packets = Generator::new(&profile)?.batch(0..most as u64);
    let (warm_up, packets) = packets.split_at(warm_up);
    let run = |&count: &usize| {
        let (own, spare) = cpus.split_at(count);
        run(backend, own, spare, [warm_up, &packets[..timed(count)]])
    };
    Ok(Report {
        backend: backend.resolve()?.name(),
        runs: counts.iter().map(run).collect::<anyhow::Result<_>>()?,
    })
}

fn run(
    backend: BackendChoice,
    own: &[usize],
    spare: &[usize],
    [warm_up, timed]: [&[Generated]; 2],
) -> anyhow::Result<Run> {
    let mut destination = Destination::bind()?;
    let mut config = Config {
        listen: vec![Url::new(Scheme::Quic, (Ipv4Addr::LOCALHOST, 0).into())],
        forward: Some(vec![Url::new(Scheme::Quic, destination.address)]),
        ..Config::default()
    };
    config.threads.cores = Some(Cores(own.iter().copied().collect()));
    config.verifier.backend = backend;
    // The counts must come out exactly, however slow the machine.
    config.quic.handshake_timeout = TIMEOUT;
    config.quic.stream_timeout = TIMEOUT;
    config.quic.forward_timeout = TIMEOUT;
    let plan = config.validate()?.resolve(&Host::default())?;
    plan.require()?;
    let (daemon, _) = Daemon::open(plan.spec)?;
    daemon.start();

    let address = daemon.monitor().listeners()[0].endpoint().address;
    // One of the spare CPUs is the destination's, and a sending thread can keep a CPU of the daemon busy.
    let threads = spare.len().saturating_sub(1).clamp(1, own.len());
    let senders = (0..threads).map(|thread| Senders::new(thread, address));
    let mut senders = senders.collect::<anyhow::Result<Vec<_>>>()?;
    let load_cpus = if spare.is_empty() { own } else { spare };
    let load_cpus = load_cpus.iter().copied().collect();
    deliver(warm_up, &mut senders, &mut destination, &load_cpus)?;
    let (elapsed, cpu) = deliver(timed, &mut senders, &mut destination, &load_cpus)?;
    // Without a destination the daemon would wait for its last acknowledgements.
    destination.close();
    daemon.stop()?;

    let forwarded = daemon.monitor().totals()[Outcome::Forwarded];
    ensure!(
        forwarded == (valid(warm_up) + valid(timed)) as u64,
        WrongVerdict
    );
    Ok(Run {
        cpus: own.len(),
        load_cpus: spare.len(),
        senders: threads * SENDERS_PER_THREAD,
        layout: daemon.spec().layout.to_string(),
        transactions_per_second: (timed.len() as f64 / elapsed.as_secs_f64()).ceil() as u64,
        cpu_micros: cpu.as_secs_f64() * 1e6 / timed.len() as f64,
        busy: cpu.div_duration_f64(elapsed) / own.len() as f64,
    })
}

fn valid(packets: &[Generated]) -> usize {
    let is_valid = |packet: &&Generated| packet.fate == Fate::Valid;
    packets.iter().filter(is_valid).count()
}

/// Returns how long the valid packets took to arrive, and the daemon's CPU time meanwhile.
fn deliver(
    packets: &[Generated],
    senders: &mut [Senders],
    destination: &mut Destination,
    cpus: &CpuSet,
) -> anyhow::Result<(Duration, Duration)> {
    let (count, is_over) = (valid(packets), &AtomicBool::new(false));
    let shares = packets.chunks(packets.len().div_ceil(senders.len()));
    let (start, cpu_before) = (Instant::now(), cpu_time(ClockId::ProcessCPUTime));
    thread::scope(|scope| {
        let sending = senders.iter_mut().zip(shares).map(|(senders, share)| {
            scope.spawn(move || {
                sigverify_host::confine(cpus)?;
                senders.send(share, is_over);
                anyhow::Ok(cpu_time(ClockId::ThreadCPUTime))
            })
        });
        let mut threads: Vec<_> = sending.collect();
        threads.push(scope.spawn(move || {
            let result = sigverify_host::confine(cpus)
                .map_err(anyhow::Error::from)
                .and_then(|()| destination.receive(count));
            is_over.store(true, Relaxed);
            result.map(|()| cpu_time(ClockId::ThreadCPUTime))
        }));
        let load = threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a load thread failed"))?)
            .sum::<anyhow::Result<Duration>>()?;
        let cpu = cpu_time(ClockId::ProcessCPUTime) - cpu_before;
        Ok((start.elapsed(), cpu.saturating_sub(load)))
    })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "The whole daemon with the {} backend: mainnet's mix, with QUIC in and out over loopback.\n",
            self.backend
        )?;
        writeln!(out, "CPUs  Senders    A second  CPU µs each  Busy  Threads")?;
        for run in &self.runs {
            writeln!(
                out,
                "{:>4}  {:>7}  {:>10}  {:>11.1}  {:>3.0}%  {}",
                run.cpus,
                run.senders,
                HumanCount(run.transactions_per_second).to_string(),
                run.cpu_micros,
                run.busy * 100.0,
                run.layout
            )?;
        }
        write!(
            out,
            "\nThe senders and the destination run on the other CPUs, or on the daemon's if there are none.\n\
             Where the daemon was not busy, they or one of its threads set the rate."
        )
    }
}
