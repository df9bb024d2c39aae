//! What is measured. Every trial has a new daemon or server, and every round measures its own baseline.

mod distance;
mod inbound;
mod latency;
mod leader;
mod memory;
mod other_build;
mod outbound;
mod relay;
mod through;

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::ensure;
use sigverify_agave_quic::harness::{DEADLINE, Daemon, Launch, wait_for};
use sigverify_agave_quic::{Streamer, keypair, keypair_file, overrides_file};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};
use solana_keypair::Signer;

use self::leader::Load;
use crate::cpus::Cpus;
use crate::report::Row;
use crate::workload::{Workload, small_hot};

type Scenario = (&'static str, fn(&Bench) -> anyhow::Result<Row>);

/// These take minutes, and run only when they are named.
pub const ON_REQUEST: [&str; 2] = ["bursts", "loss"];

pub const SCENARIOS: [Scenario; 11] = [
    ("in", inbound::measure),
    ("out", outbound::measure),
    ("through", through::measure),
    ("leader", |bench| {
        leader::measure(
            bench,
            Load {
                name: "leader",
                senders: 200,
                per_second: 10_000,
                is_agaves_client: false,
                targets: [3.0, 2.7, 5.0],
            },
        )
    }),
    ("leader-agave-client", |bench| {
        leader::measure(
            bench,
            Load {
                name: "leader-agave-client",
                senders: 200,
                per_second: 10_000,
                is_agaves_client: true,
                targets: [3.0, 2.7, 5.0],
            },
        )
    }),
    ("crowd-slow", |bench| {
        leader::measure(
            bench,
            Load {
                name: "crowd-slow",
                senders: 2000,
                per_second: 2000,
                is_agaves_client: false,
                targets: [2.0, 2.0, 4.0],
            },
        )
    }),
    ("crowd-fast", |bench| {
        leader::measure(
            bench,
            Load {
                name: "crowd-fast",
                senders: 2000,
                per_second: 50_000,
                is_agaves_client: false,
                targets: [2.0, 2.0, 4.0],
            },
        )
    }),
    ("memory", memory::measure),
    ("latency", latency::measure),
    ("bursts", distance::bursts),
    ("loss", distance::loss),
];

/// The numbers of the keys.
const SENDER: u8 = 1;
const DAEMON: u8 = 2;

/// Transactions before the timing starts: enough to open the congestion windows and learn the keys.
const WARM_UP: usize = 4096;

/// The sender's, wherever it is to saturate the other side.
const CONNECTIONS: u16 = 8;

const NAP: Duration = Duration::from_micros(200);

pub struct Bench {
    pub cpus: Cpus,
    pub rounds: usize,
    /// Another build, to take the place of Agave as the baseline.
    pub against: Option<PathBuf>,
    pub transactions: usize,
    /// Signing takes seconds, so each workload is made when it is first needed.
    pub workloads: [OnceCell<Workload>; 2],
}

impl Bench {
    fn workload(
        &self,
        number: usize,
        make: impl FnOnce(usize) -> anyhow::Result<Workload>,
    ) -> anyhow::Result<&Workload> {
        if self.workloads[number].get().is_none() {
            sigverify_host::confine(&self.cpus.all)?;
            _ = self.workloads[number].set(make(self.transactions)?);
            sigverify_host::pin(self.cpus.load())?;
        }
        Ok(self.workloads[number].get().expect("it was just made"))
    }

    fn small_hot(&self) -> anyhow::Result<&Workload> {
        self.workload(0, |count| Workload::generate(&small_hot(), count))
    }

    fn mainnet(&self) -> anyhow::Result<&Workload> {
        self.workload(1, |count| through::workload(count / 2))
    }

    /// Runs `start` on `cpu`, where the threads that it makes stay, and comes back to the load's.
    fn on<T>(&self, cpu: usize, start: impl FnOnce() -> T) -> anyhow::Result<T> {
        sigverify_host::pin(cpu)?;
        let started = start();
        sigverify_host::pin(self.cpus.load())?;
        Ok(started)
    }

    fn streamer(&self, cpu: usize, staked: u8) -> anyhow::Result<Streamer> {
        self.on(cpu, || Streamer::unthrottled(keypair(staked).pubkey()))
    }

    /// A daemon on one CPU, with default settings, at which the sender has stake.
    fn daemon(&self, forward: &str) -> anyhow::Result<Daemon> {
        self.daemon_from(Launch::with_defaults(), forward)
    }

    fn daemon_from(&self, launch: Launch, forward: &str) -> anyhow::Result<Daemon> {
        let (identity, overrides) = (
            keypair_file(&keypair(DAEMON)),
            overrides_file([keypair(SENDER)]),
        );
        let launch = launch
            .args(&format!("--listen quic://127.0.0.1:0 --forward {forward}"))
            .set(&format!("identity = {:?}", identity.path()))
            .set(&format!("stakes.overrides = {:?}", overrides.path()));
        self.on(self.cpus.daemon(), || launch.start())
    }

    fn sender(&self, cpu: usize, to: SocketAddr, connections: u16) -> anyhow::Result<Sender> {
        let options = ClientOptions {
            connections: NonZeroU16::try_from(connections)?,
            ..ClientOptions::default()
        };
        let client = Client::new(to, &Identity::from_seed([SENDER; 32]), options);
        let _thread = self.on(cpu, || Driver::client(&client))??;
        wait_for("connections", || {
            (client.stats().connections == u64::from(connections)).then_some(())
        });
        Ok(Sender { client, _thread })
    }
}

/// The client that the daemon forwards with.
struct Sender {
    client: Client,
    _thread: Driver,
}

impl Sender {
    /// Sends as fast as it is allowed, until `arrived` has counted them all. Returns the seconds.
    fn deliver(
        &self,
        packets: &[Vec<u8>],
        mut arrived: impl FnMut() -> anyhow::Result<usize>,
    ) -> anyhow::Result<f64> {
        let (start, mut sent, mut done) = (Instant::now(), 0, 0);
        while done < packets.len() {
            let before = (sent, done);
            sent += (self.client).send(packets[sent..].iter().map(Vec::as_slice), |_| ());
            done += arrived()?;
            if (sent, done) == before {
                let missing = packets.len() - done;
                ensure!(
                    start.elapsed() < DEADLINE / 4,
                    "{missing} transactions never arrived"
                );
                thread::sleep(NAP);
            }
        }
        Ok(start.elapsed().as_secs_f64())
    }
}

/// The CPU time so far, in microseconds, of a process's threads whose names start with `name`.
fn cpu_micros(process: u32, name: &str) -> anyhow::Result<f64> {
    let mut nanos = 0.0;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let thread = thread?.path();
        let read = |file| fs::read_to_string(thread.join(file)).unwrap_or_default();
        if read("comm").starts_with(name) {
            let schedstat = read("schedstat");
            nanos += (schedstat.split(' ').next()).map_or(0.0, |run| run.parse().unwrap_or(0.0));
        }
    }
    Ok(nanos / 1e3)
}
