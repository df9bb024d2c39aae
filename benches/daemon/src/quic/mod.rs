//! The scenarios over QUIC.

mod distance;
mod inbound;
mod latency;
mod leader;
mod memory;
mod other_build;
mod outbound;
mod relay;
mod through;

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_agave_quic::{Streamer, keypair, keypair_file, overrides_file};
use sigverify_harness::{DEADLINE, Daemon, Launch, wait_for};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};
use solana_keypair::Signer;

use crate::bench::{Bench, Rows, Scenario};
use crate::process::cpu_micros;
use crate::workload::{Workload, small_hot};

pub const SCENARIOS: &[Scenario] = &[
    ("in", inbound::measure),
    ("out", outbound::measure),
    ("through", through::measure),
    ("leader", |bench| leader::measure(bench, leader::LEADER)),
    ("leader-agave-client", |bench| {
        leader::measure(bench, leader::AGAVES_CLIENT)
    }),
    ("crowd-slow", |bench| {
        leader::measure(bench, leader::CROWD_SLOW)
    }),
    ("crowd-fast", |bench| {
        leader::measure(bench, leader::CROWD_FAST)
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

impl Bench {
    fn small_hot(&self) -> anyhow::Result<&'static Workload> {
        self.workload("small-hot", || {
            Workload::generate(&small_hot(), self.transactions)
        })
    }

    fn mainnet(&self) -> anyhow::Result<&'static Workload> {
        self.workload("mainnet", || through::workload(self.transactions / 2))
    }

    fn streamer(&self, cpu: usize, staked: u8) -> anyhow::Result<Streamer> {
        self.on(cpu, || Streamer::unthrottled(keypair(staked).pubkey()))
    }

    /// A daemon on one CPU, at which the sender has stake.
    fn daemon(&self, launch: Launch, forward: &str) -> anyhow::Result<Daemon> {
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
            sent += self
                .client
                .send(packets[sent..].iter().map(Vec::as_slice), |_| ());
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
