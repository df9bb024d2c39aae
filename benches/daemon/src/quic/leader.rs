//! A leader's ordinary day: many staked senders at a steady rate, with QUIC in and out.
//! The measure is CPU time, since the daemon sleeps between transactions.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use crossbeam_channel::TryRecvError;
use sigverify_agave_quic::{QuicClient, Streamer, overrides_file};
use sigverify_ed25519::Backend;
use sigverify_harness::{DEADLINE, Launch};
use sigverify_host::EventFd;
use sigverify_quic::{ClientOptions, Driver, Identity, Peer, Pool, ServerState, Sleep};
use sigverify_udp::Listener;
use solana_keypair::{Keypair, Signer};
use solana_streamer::nonblocking::swqos::SwQosConfig;
use tokio::runtime::{Builder, Runtime};

use super::through::verify_stage;
use super::{Bench, Rows, cpu_micros};
use crate::workload::Workload;
use rows::{Row, median};

const AGAVE: &str = "the CPU time of solana-streamer and solana-perf 4.2.2";

/// How long a trial is timed for.
const SECONDS: usize = 1;

/// The rarer regulars take this many transactions to become hot keys.
const WARM_UP: usize = 20_000;

const MOST_IN_FLIGHT: usize = 1000;

#[derive(Clone, Copy)]
pub struct Load {
    name: &'static str,
    senders: u16,
    per_second: usize,
    /// Whether the senders are solana-quic-client, and not the daemon's own client.
    is_agaves_client: bool,
    /// With IFMA and with AVX2, and the aim.
    targets: [f64; 3],
}

pub const LEADER: Load = Load {
    name: "leader",
    senders: 200,
    per_second: 10_000,
    is_agaves_client: false,
    targets: [3.0, 2.7, 5.0],
};

pub const AGAVES_CLIENT: Load = Load {
    name: "leader-agave-client",
    is_agaves_client: true,
    ..LEADER
};

pub const CROWD_SLOW: Load = Load {
    name: "crowd-slow",
    senders: 2000,
    per_second: 2000,
    is_agaves_client: false,
    targets: [2.0, 2.0, 4.0],
};

pub const CROWD_FAST: Load = Load {
    name: "crowd-fast",
    per_second: 50_000,
    ..CROWD_SLOW
};

fn seed(sender: u16) -> [u8; 32] {
    let mut seed = [0x5e; 32];
    seed[..2].copy_from_slice(&sender.to_le_bytes());
    seed
}

fn address(sender: u16) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x7f01_0001 + u32::from(sender))
}

/// One connection for each sender, all on the calling thread's CPU.
enum Crowd {
    /// A pool is driven only when it sends, since one thread could not watch all their sockets.
    Ours(Vec<Pool>, EventFd),
    Agaves(Vec<Arc<QuicClient>>, Runtime),
}

fn drive(pool: &mut Pool, event: &EventFd) {
    let mut sleep = Sleep::new(Duration::ZERO);
    pool.prepare(&mut sleep);
    sleep.run(event);
    pool.receive();
}

impl Crowd {
    fn connect(load: Load, to: SocketAddr) -> anyhow::Result<Self> {
        if load.is_agaves_client {
            let mut builder = Builder::new_multi_thread();
            let runtime = builder.worker_threads(1).enable_all().build()?;
            let client = |sender| {
                let (_context, key) = (runtime.enter(), Keypair::new_from_array(seed(sender)));
                Arc::new(QuicClient::from_address(address(sender), to, &key))
            };
            return Ok(Self::Agaves(
                (0..load.senders).map(client).collect(),
                runtime,
            ));
        }
        let pool = |sender| {
            let options = ClientOptions {
                connections: NonZeroU16::MIN,
                from: Some(address(sender).into()),
                timeout: DEADLINE,
                ..ClientOptions::default()
            };
            Pool::new(to, &Identity::from_seed(seed(sender)), options)
        };
        let mut pools: Vec<_> = (0..load.senders).map(pool).collect();
        let (event, start) = (EventFd::new()?, Instant::now());
        for group in pools.chunks_mut(50) {
            // The turns after the handshake let each find its path's MTU.
            let mut spare_turns = 8;
            while spare_turns > 0 {
                for pool in group.iter_mut() {
                    drive(pool, &event);
                    pool.transmit();
                }
                spare_turns -= u8::from(group.iter().all(|pool| pool.status().is_connected()));
                ensure!(start.elapsed() < DEADLINE, "a sender was not admitted");
            }
        }
        Ok(Self::Ours(pools, event))
    }

    fn send(&mut self, turn: usize, packet: &[u8]) {
        match self {
            Self::Ours(pools, event) => {
                let count = pools.len();
                let (pool, start) = (&mut pools[turn % count], Instant::now());
                let mut sent = 0;
                while sent == 0 && start.elapsed() < DEADLINE / 4 {
                    drive(pool, event);
                    sent = pool.send([packet], |_| ());
                    pool.transmit();
                }
            }
            Self::Agaves(clients, runtime) => {
                let (client, packets) =
                    (Arc::clone(&clients[turn % clients.len()]), [packet.into()]);
                runtime.spawn(async move { client.send(&packets).await });
            }
        }
    }

    /// Sends `packets` at this rate, with the senders taking turns. Returns when each left, and
    /// what came out. A server that falls behind slows the senders, so that its socket loses nothing.
    fn deliver(
        &mut self,
        packets: &[Vec<u8>],
        per_second: usize,
        from: &Arrivals,
    ) -> anyhow::Result<(Vec<Instant>, Vec<Arrival>)> {
        let (start, interval) = (Instant::now(), Duration::from_secs(1) / per_second as u32);
        let (mut departures, mut arrived) = (Vec::new(), Vec::new());
        while arrived.len() < packets.len() {
            let turn = departures.len();
            if turn < packets.len() && turn < arrived.len() + MOST_IN_FLIGHT {
                let due = start + interval * turn as u32;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                departures.push(Instant::now());
                self.send(turn, &packets[turn]);
                arrived.extend(from.try_iter());
            } else if let Ok(arrival) = from.recv_timeout(Duration::from_millis(50)) {
                arrived.push(arrival);
            } else if let Self::Ours(pools, event) = self {
                for pool in pools {
                    drive(pool, event);
                    pool.transmit();
                }
            }
            ensure!(
                start.elapsed() < DEADLINE / 4,
                "a transaction never arrived"
            );
        }
        Ok((departures, arrived))
    }
}

struct Trial {
    cpu_micros: f64,
    per_second: f64,
    median_micros: f64,
}

/// What comes out of the server or the daemon, with the time.
type Arrival = (Instant, Vec<u8>);
type Arrivals = Receiver<Arrival>;

fn trial(
    (load, workload): (Load, &Workload),
    (to, arrivals): (SocketAddr, &Arrivals),
    warm_up: usize,
    cpu_micros: impl Fn() -> anyhow::Result<f64>,
) -> anyhow::Result<Trial> {
    let mut crowd = Crowd::connect(load, to)?;
    crowd.deliver(
        &workload.packets[..warm_up],
        load.per_second.max(20_000),
        arrivals,
    )?;
    let timed = &workload.packets[WARM_UP..][..load.per_second * SECONDS];
    let before = cpu_micros()?;
    let (departures, arrived) = crowd.deliver(timed, load.per_second, arrivals)?;
    let seconds = departures[0].elapsed().as_secs_f64();
    let mut departures: Vec<_> = departures.into_iter().map(Some).collect();
    let cpu_micros = (cpu_micros()? - before) / timed.len() as f64;
    let wait = |(time, bytes): (Instant, Vec<u8>)| {
        let index = workload.position(&bytes)?.checked_sub(WARM_UP)?;
        Some((time - departures.get_mut(index)?.take()?).as_secs_f64() * 1e6)
    };
    let waits: Option<Vec<_>> = arrived.into_iter().map(wait).collect();
    Ok(Trial {
        cpu_micros,
        per_second: timed.len() as f64 / seconds,
        median_micros: median(waits.context("a transaction arrived changed, or twice")?),
    })
}

fn senders(load: Load) -> impl Iterator<Item = Keypair> {
    (0..load.senders).map(|sender| Keypair::new_from_array(seed(sender)))
}

/// Our own server stands for the validator, since it leaves the load's CPU to the senders.
fn destination() -> anyhow::Result<(SocketAddr, Arrivals, Driver)> {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &Default::default())?;
    let (address, (report, arrivals)) = (listener.local_addr(), channel());
    let state = ServerState::new(&Identity::generate(), Default::default());
    let consumer = move |_: &Peer, bytes: &[u8]| _ = report.send((Instant::now(), bytes.into()));
    Ok((
        address,
        arrivals,
        Driver::server(listener, state, consumer)?,
    ))
}

fn daemon(bench: &Bench, binary: &Path, work: (Load, &Workload)) -> anyhow::Result<Trial> {
    let ((to, arrivals, _server), overrides) = (destination()?, overrides_file(senders(work.0)));
    let launch = Launch::with_defaults()
        .binary(binary)
        .args(&format!(
            "--listen quic://127.0.0.1:0 --forward quic://{to}"
        ))
        .set(&format!("stakes.overrides = {:?}", overrides.path()));
    let daemon = bench.on(bench.cpus.daemon(), || launch.start())?;
    let path = (daemon.listener(0), &arrivals);
    trial(work, path, WARM_UP, || cpu_micros(daemon.pid(), ""))
}

/// On a validator the server and the verify stage have cores of their own. So each is timed
/// alone, and their times are added.
fn agave(bench: &Bench, work: (Load, &Workload)) -> anyhow::Result<Trial> {
    let stakes: Vec<_> = senders(work.0).map(|key| (key.pubkey(), 1)).collect();
    let limits = SwQosConfig {
        max_streams_per_ms: 100_000,
        ..SwQosConfig::default()
    };
    let start = || Streamer::at((Ipv4Addr::LOCALHOST, 0).into(), &stakes, limits);
    let streamer = bench.on(bench.cpus.daemon(), start)?;
    let (batches, (report, arrivals)) = (streamer.batches.clone(), channel());
    // It never waits on the channel, so the server does not pay for waking it.
    thread::spawn(move || {
        while let result @ (Ok(_) | Err(TryRecvError::Empty)) = batches.try_recv() {
            let Ok(batch) = result else {
                thread::sleep(Duration::from_millis(1));
                continue;
            };
            for packet in batch.iter() {
                _ = report.send((Instant::now(), packet.data(..).unwrap_or_default().into()));
            }
        }
    });
    let cpu_micros = || cpu_micros(std::process::id(), "streamer");
    let mut trial = trial(
        work,
        (streamer.address, &arrivals),
        work.0.senders.into(),
        cpu_micros,
    )?;
    trial.cpu_micros += verify_stage(bench, &work.1.packets)?;
    Ok(trial)
}

pub fn measure(bench: &Bench, load: Load) -> Rows {
    let work = (load, bench.mainnet()?);
    let rounds = bench.repeat(|| {
        let baseline = match &bench.against {
            Some(other) => daemon(bench, other, work)?,
            None => agave(bench, work)?,
        };
        Ok([daemon(bench, &bench.binary, work)?, baseline])
    })?;
    let pairs = |figure: fn(&Trial) -> f64| -> Vec<_> {
        let pair = |round: &[Trial; 2]| round.each_ref().map(figure);
        rounds.iter().map(pair).collect()
    };
    let (times, medians) = (
        pairs(|trial| trial.cpu_micros),
        pairs(|trial| trial.median_micros),
    );
    let [with_ifma, with_avx2, aim] = load.targets;
    let row = if bench.against.is_some() {
        let name = format!("other-build/{}", load.name);
        Row::of_times(&name, "another build", "cpu_us", &times).both("p50_us", &medians)
    } else {
        Row::of_times(load.name, AGAVE, "cpu_us", &times)
            .target(
                Backend::avx512().map_or(with_avx2, |_| with_ifma),
                Some(aim),
            )
            .figure("p50_us", medians.iter().map(|[ours, _]| *ours))
    };
    Ok(vec![
        row.both("per_second", &pairs(|trial| trial.per_second)),
    ])
}
