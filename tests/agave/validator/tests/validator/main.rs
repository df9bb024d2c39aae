//! The built daemon in front of a real agave-validator. `.ci/check-validator` builds and runs it.
//! `.ci/slow` also runs the tests that are ignored as slow.

mod chain;
mod events;
mod fees;
mod manual;
mod patched;
mod restarts;
mod shares;
mod spam;
mod stake;

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use sigverify_agave_validator::cluster::Host;
use sigverify_agave_validator::{HOST, Sender, Validator, keypair, keypair_file, reported};
use sigverify_harness::{Daemon, Launch, wait_for};
use solana_keypair::{Address, Signer};
use tempfile::NamedTempFile;

/// The daemon's listener.
const TPU: SocketAddr = SocketAddr::new(IpAddr::V4(HOST), 9009);

/// The numbers of the identities, and of the senders' addresses.
const DAEMON: u8 = 1;
const HONEST: u8 = 2;
const STAKED: u8 = 3;
const SPAMMER: u8 = 100;

/// Agave 4.4's limit for an unstaked sender, in transactions a second. Agave 4.2 allows half as many.
const UNSTAKED_RATE: u64 = 400;

fn daemon_identity() -> Address {
    keypair(DAEMON).pubkey()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// One series of the packaged daemon on `host`, without its `sigverify_` prefix.
fn metric(host: &Host, series: &str) -> Option<usize> {
    let (page, start) = (
        host.daemon_page("/metrics")?,
        format!("sigverify_{series} "),
    );
    page.lines()
        .find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

fn is_diverted(host: &Host) -> bool {
    metric(host, "guard_diverted") == Some(1)
}

fn wait_until_diverted(host: &Host) {
    wait_for("the guard to divert traffic", || {
        sleep(Duration::from_millis(200));
        is_diverted(host).then_some(())
    });
}

/// A daemon with the default settings on the validator's host, which can be started many times.
struct Filter {
    launch: Launch,
    files: Vec<NamedTempFile>,
}

impl Filter {
    /// It forwards to the validator's TPU.
    fn new(validator: &Validator) -> Self {
        let identity = keypair_file(&keypair(DAEMON));
        let flags = format!(
            "--listen quic://0.0.0.0:{} --forward quic://{} --metrics {HOST}:9464 --identity {}",
            TPU.port(),
            validator.tpu,
            identity.path().display()
        );
        let launch = Launch::with_defaults().under(&validator.network.on_host());
        // The validator needs both CPUs of a small machine too.
        Self {
            launch: launch.args(&flags).set("threads.pin = false"),
            files: vec![identity],
        }
    }

    /// It weighs senders by the cluster's stakes, and gives [`STAKED`] this many `lamports`.
    fn with_stakes(mut self, validator: &Validator, lamports: u64) -> Self {
        let overrides = NamedTempFile::new().unwrap();
        fs::write(
            &overrides,
            format!(
                "staked_map_id:\n  {}: {lamports}\n",
                keypair(STAKED).pubkey()
            ),
        )
        .unwrap();
        let flags = format!(
            "--stake-rpc {} --stake-overrides {}",
            validator.rpc_url(),
            overrides.path().display()
        );
        self.launch = self.launch.args(&flags);
        self.files.push(overrides);
        self
    }

    /// Returns once it says that it is ready, and has read any stakes.
    fn start(&self) -> Daemon {
        let daemon = self.launch.start();
        wait_for("/readyz", || {
            (daemon.get("/readyz").status == 200).then_some(())
        });
        if self.files.len() > 1 {
            wait_for("the stakes", || {
                let read = daemon
                    .metrics()
                    .labelled("stake_refreshes_total", &["rpc", "ok"]);
                (read > 0).then_some(())
            });
        }
        daemon
    }
}

/// Offers ten times the unstaked rate, and returns how long it takes until the daemon has
/// forwarded three times that rate within a second.
fn time_until_staked(daemon: &Daemon, sender: &Sender) -> Duration {
    let (start, _flood) = (Instant::now(), sender.flood(10 * UNSTAKED_RATE));
    wait_for("a rate that only stake buys", || {
        (forwarded_per_second(daemon) > 3 * UNSTAKED_RATE).then(|| start.elapsed())
    })
}

/// Measures for a second.
fn forwarded_per_second(daemon: &Daemon) -> u64 {
    let (start, before) = (Instant::now(), daemon.metrics().outcome("forwarded"));
    sleep(seconds(1));
    let count = daemon.metrics().outcome("forwarded") - before;
    (count as f64 / start.elapsed().as_secs_f64()) as u64
}
