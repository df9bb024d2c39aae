//! Bursts from far away, and a far destination on a path that loses packets.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use sigverify_agave_quic::{QuicClient, Streamer, keypair, keypair_file};
use sigverify_harness::{DEADLINE, Daemon, Launch};
use solana_keypair::{Address, Signer};
use solana_streamer::nonblocking::swqos::SwQosConfig;
use tempfile::NamedTempFile;
use tokio::net::UdpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep_until;

use super::{Bench, DAEMON, Rows};
use rows::{Row, median};

/// The first of the senders' keys. Each of the first `STAKED` has 0.5% of the stake.
const FIRST_KEY: u8 = 10;
const STAKED: u8 = 20;

/// How long connections are idle before they are timed.
const IDLE: Duration = Duration::from_millis(1500);

/// Whether the senders are staked, how many there are, each one's burst, their round trip in
/// milliseconds, and the daemon's flags.
const BURSTS: [(bool, u8, usize, u64, &str); 10] = [
    (true, 1, 100, 0, ""),
    (true, 1, 2000, 0, ""),
    (true, 1, 500, 20, "--forward-rate 500k"),
    (true, 1, 500, 100, ""),
    (true, 1, 2000, 100, ""),
    (true, 1, 2000, 200, "--forward-rate 50k"),
    (true, 20, 100, 100, "--forward-rate 50k"),
    (false, 1, 100, 0, ""),
    (false, 1, 100, 200, "--forward-rate 50k"),
    (false, 1, 300, 100, ""),
];

/// What a path does to a datagram, each way.
#[derive(Clone, Copy)]
struct Link {
    round_trip: Duration,
    /// One datagram in this many is lost, if any.
    loses_one_in: Option<u32>,
}

/// A runtime for the senders and their paths, on the load's CPU.
struct Senders(Runtime);

impl Senders {
    fn new() -> anyhow::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        Ok(Self(builder.worker_threads(1).enable_all().build()?))
    }

    /// An address that leads one peer to `to` over `path`, from 127.0.0.`host`.
    fn relay(&self, to: SocketAddr, host: u8, path: Link) -> anyhow::Result<SocketAddr> {
        if path.round_trip.is_zero() {
            return Ok(to);
        }
        let bound = sigverify_udp::Listener::bind(
            (Ipv4Addr::new(127, 0, 0, host), 0).into(),
            &Default::default(),
        )?;
        let socket = std::os::fd::AsFd::as_fd(&bound).try_clone_to_owned()?;
        let socket = std::net::UdpSocket::from(socket);
        socket.set_nonblocking(true)?;
        let _context = self.0.enter();
        let socket = UdpSocket::from_std(socket)?;
        self.0.spawn(async move {
            let (mut buffer, mut peer) = ([0; 2048], to);
            let mut random = fastrand::Rng::with_seed(host.into());
            let mut on_the_way = VecDeque::<(Instant, SocketAddr, Vec<u8>)>::new();
            loop {
                while let Some((_, to, bytes)) =
                    on_the_way.front().filter(|next| next.0 <= Instant::now())
                {
                    let _ = socket.send_to(bytes, to).await;
                    on_the_way.pop_front();
                }
                let due = on_the_way
                    .front()
                    .map_or(Instant::now() + IDLE, |next| next.0);
                let received = tokio::select! {
                    received = socket.recv_from(&mut buffer) => received,
                    () = sleep_until(due.into()) => continue,
                };
                let Ok((length, from)) = received else {
                    continue;
                };
                peer = if from == to { peer } else { from };
                if path
                    .loses_one_in
                    .is_none_or(|count| random.u32(..count) > 0)
                {
                    let next = if from == to { peer } else { to };
                    let due = Instant::now() + path.round_trip / 2;
                    on_the_way.push_back((due, next, buffer[..length].to_vec()));
                }
            }
        });
        Ok(bound.local_addr())
    }

    /// Connects clients with these keys, each by sending one of `packets`, and lets them idle.
    fn connect(
        &self,
        keys: impl Iterator<Item = u8>,
        to: SocketAddr,
        path: Link,
        (packets, streamer): (&[Vec<u8>], &Streamer),
    ) -> anyhow::Result<Vec<Arc<QuicClient>>> {
        let mut clients = Vec::new();
        for (key, packet) in keys.zip(packets.chunks(1)) {
            let to = self.relay(to, key, path)?;
            let _context = self.0.enter();
            let client = Arc::new(QuicClient::new(to, &keypair(key), key));
            self.send(&client, packet);
            clients.push(client);
        }
        arrivals(streamer, clients.len())?;
        thread::sleep(IDLE);
        Ok(clients)
    }

    /// A failure shows as a transaction that never arrives.
    fn send(&self, client: &Arc<QuicClient>, packets: &[Vec<u8>]) {
        let (client, packets) = (Arc::clone(client), packets.to_vec());
        self.0.spawn(async move { client.send(&packets).await });
    }
}

/// When each of the next `count` transactions came out of the streamer.
fn arrivals(streamer: &Streamer, count: usize) -> anyhow::Result<HashMap<Vec<u8>, Instant>> {
    let mut times = HashMap::new();
    while times.len() < count {
        let batch = streamer.batches.recv_timeout(DEADLINE / 4);
        for packet in batch.context("a transaction never arrived")?.iter() {
            let bytes = packet.data(..).unwrap_or_default().to_vec();
            ensure!(
                times.insert(bytes, Instant::now()).is_none(),
                "one arrived twice"
            );
        }
    }
    Ok(times)
}

/// The senders' stakes, and the rest of the cluster's, which the streamer gives the daemon.
fn stakes() -> Vec<(Address, u64)> {
    let senders = (FIRST_KEY..FIRST_KEY + STAKED).map(|key| (key, 1));
    let all = senders.chain([(DAEMON, 100), (DAEMON + 1, 100 - u64::from(STAKED))]);
    all.map(|(key, parts)| (keypair(key).pubkey(), parts * 1_000_000_000_000))
        .collect()
}

/// With Agave's default limits. It has the daemon's CPU unless a daemon does.
fn streamer(bench: &Bench, cpu: usize) -> anyhow::Result<Streamer> {
    let address = (Ipv4Addr::LOCALHOST, 0).into();
    bench.on(cpu, || {
        Streamer::at(address, &stakes(), SwQosConfig::default())
    })
}

/// This build, or the one that `--against` names.
fn daemon(bench: &Bench, to: SocketAddr, flags: &str) -> anyhow::Result<Daemon> {
    let (identity, mut overrides) = (keypair_file(&keypair(DAEMON)), NamedTempFile::new()?);
    writeln!(overrides, "staked_map_id:")?;
    for (key, lamports) in stakes() {
        writeln!(overrides, "  {key}: {lamports}")?;
    }
    let launch = Launch::with_defaults()
        .binary(bench.against.as_ref().unwrap_or(&bench.binary))
        .args(&format!(
            "--listen quic://127.0.0.1:0 --forward quic://{to} {flags}"
        ))
        .set(&format!("identity = {:?}", identity.path()))
        .set(&format!("stakes.overrides = {:?}", overrides.path()));
    bench.on(bench.cpus.daemon(), || launch.start())
}

pub fn bursts(bench: &Bench) -> Rows {
    let mut rows = Vec::new();
    for (is_staked, count, burst, milliseconds, flags) in BURSTS {
        let path = Link {
            round_trip: Duration::from_millis(milliseconds),
            loses_one_in: None,
        };
        let first_key = FIRST_KEY + if is_staked { 0 } else { STAKED };
        let wait = |to, streamer: &Streamer| {
            let (senders, keys) = (Senders::new()?, first_key..first_key + count);
            let (first, packets) = bench.small_hot()?.packets.split_at(count.into());
            let clients = senders.connect(keys, to, path, (first, streamer))?;
            let start = Instant::now();
            for (client, packets) in clients.iter().zip(packets.chunks(burst)) {
                senders.send(client, packets);
            }
            arrivals(streamer, clients.len() * burst)?;
            anyhow::Ok(start.elapsed().as_secs_f64() * 1e3)
        };
        let mut rounds = Vec::new();
        for _ in 0..bench.rounds {
            let alone = streamer(bench, bench.cpus.daemon())?;
            let direct = wait(alone.address, &alone)?;
            let behind = streamer(bench, bench.cpus.load())?;
            let daemon = daemon(bench, behind.address, flags)?;
            rounds.push([wait(daemon.listener(0), &behind)?, direct]);
        }
        let allowed = |[through, direct]: &[f64; 2]| (1.2 * direct + 2.0) / through;
        let class = if is_staked { "staked" } else { "unstaked" };
        let name = format!("bursts/{count}-{class}-{burst}-{milliseconds}ms");
        let baseline = "1.2 times the wait at solana-streamer 4.2.2, plus 2 ms";
        let row = Row::new(&name, baseline, rounds.iter().map(allowed));
        rows.push(row.target(1.0, None).both("wait_ms", &rounds));
    }
    Ok(rows)
}

/// Ten senders send 2,000 a second in all, for four seconds.
pub fn loss(bench: &Bench) -> Rows {
    const INTERVAL: Duration = Duration::from_micros(500);
    let lossy = Link {
        round_trip: Duration::from_millis(20),
        loses_one_in: Some(100),
    };
    let near = Link {
        round_trip: Duration::ZERO,
        loses_one_in: None,
    };
    let workload = bench.mainnet()?;
    let (first, packets) = workload.packets[..8010].split_at(10);
    let median_wait = |senders: &Senders, to, path, streamer: &Streamer| {
        let clients = senders.connect(FIRST_KEY.., to, path, (first, streamer))?;
        let start = Instant::now();
        let due = |index: usize| start + INTERVAL * index as u32;
        let times = thread::scope(|scope| {
            scope.spawn(|| {
                for (index, packet) in packets.chunks(1).enumerate() {
                    thread::sleep(due(index).saturating_duration_since(Instant::now()));
                    senders.send(&clients[index % clients.len()], packet);
                }
            });
            arrivals(streamer, packets.len())
        })?;
        let wait = |(index, packet)| (times[packet] - due(index)).as_secs_f64() * 1e3;
        anyhow::Ok(median(packets.iter().enumerate().map(wait)))
    };
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let (senders, alone) = (Senders::new()?, streamer(bench, bench.cpus.load())?);
        let direct = median_wait(&senders, alone.address, lossy, &alone)?;
        let (senders, behind) = (Senders::new()?, streamer(bench, bench.cpus.load())?);
        let daemon = daemon(bench, senders.relay(behind.address, DAEMON, lossy)?, "")?;
        let through = median_wait(&senders, daemon.listener(0), near, &behind)?;
        rounds.push([through, direct]);
    }
    let ratios = rounds
        .iter()
        .map(|[through, direct]| 3.0 * direct / through);
    let baseline = "three times the median wait of ten direct senders";
    let row = Row::new("loss", baseline, ratios).target(1.0, None);
    Ok(vec![row.both("wait_ms", &rounds)])
}
