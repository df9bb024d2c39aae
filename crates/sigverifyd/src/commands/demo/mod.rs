//! The `demo` command: a sender, the daemon and a receiver in one process, on loopback.

mod report;
mod sender;
mod trial;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::num::{NonZeroU16, NonZeroU32};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use sigverify_runtime::{Daemon, Spec};
use sigverify_traffic::{Generator, Profile};
use tracing::warn;

use super::ports::Ports;
use crate::config::options::BackendChoice;
use crate::config::url::{Scheme, Url};
use crate::config::{self, Config, Host, IoChoice, LogLevel};
use crate::observe::log;
use report::report;
use sender::Sender;
use trial::Trial;

/// The most packets on their way at once. The sender holds back, so that none need be lost.
const MAX_IN_FLIGHT: usize = 512;

/// What a datagram takes of a socket's buffer, with a margin.
const BUFFER_PER_PACKET: usize = 2304;

/// The demo fails if nothing moves for this long.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many packets to send
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    count: u64,

    /// Packets a second, to see the latency below full load [default: as many as it takes]
    #[arg(long)]
    rate: Option<NonZeroU32>,

    /// Speak QUIC on both sides of the daemon, instead of UDP
    #[arg(long)]
    quic: bool,

    /// Chooses the traffic
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// Threads that verify and forward [default: to fit the CPUs, up to 4]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroU16>,

    /// How to receive
    #[arg(long, default_value = "auto")]
    io: IoChoice,

    /// How to verify
    #[arg(long, default_value = "auto")]
    backend: BackendChoice,
}

impl Args {
    fn any_loopback_port(&self) -> Url {
        let scheme = if self.quic { Scheme::Quic } else { Scheme::Udp };
        Url::new(scheme, (Ipv4Addr::LOCALHOST, 0).into())
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let validator = Ports::bind(&[args.any_loopback_port()], TIMEOUT)?;
    let config = config(args, &validator);
    let _log = log::start(&config.log)?;
    let spec = spec(config)?;

    let _ = writeln!(
        io::stderr(),
        "Signing {} transactions...",
        HumanCount(args.count)
    );
    let profile = Profile {
        seed: args.seed,
        forged: 0.1,
        malformed: 0.05,
        repeated: 0.1,
        ..Profile::default()
    };
    let packets = Generator::new(&profile)?.batch(0..args.count);

    let (daemon, warnings) = Daemon::open(spec)?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    daemon.start();
    let window = (validator.receive_buffer / BUFFER_PER_PACKET).clamp(1, MAX_IN_FLIGHT);
    let sender = Sender::connect(daemon.monitor().listeners()[0].endpoint())?;
    let mut trial = Trial::new(&packets, sender, validator, window);
    let start = Instant::now();
    let result = trial.run(&daemon, args.rate);
    let elapsed = start.elapsed();
    let result = result
        .and(daemon.stop())
        .and_then(|()| trial.check(&daemon.monitor().totals()));

    let verdict = match &result {
        Ok(()) => "OK: exactly the valid transactions arrived, byte for byte.".into(),
        Err(error) => format!("FAILED: {error:#}"),
    };
    // A failed write is ignored. If the reader has gone away, the exit status still gives the
    // result.
    let _ = report(&mut io::stdout(), &daemon, &packets, elapsed, args)
        .and_then(|()| writeln!(io::stdout(), "{verdict}"));
    Ok(if result.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn config(args: &Args, validator: &Ports) -> Config {
    let (scheme, address) = validator.addresses[0];
    let mut config = Config {
        listen: vec![args.any_loopback_port()],
        forward: Some(vec![Url::new(scheme, address)]),
        ..Config::default()
    };
    config.log.level = LogLevel::Warn;
    config.threads.workers = args.workers;
    config.verifier.backend = args.backend;
    config.udp.io = args.io;
    // Ask only for a buffer that the kernel is known to grant, so that the demo gives no warning.
    config.udp.receive_buffer = config::size(validator.receive_buffer);
    // The counts must come out exactly, however slow the machine, so no time limit may run out.
    config.repeats.window = Duration::from_secs(3600);
    config.repeats.memory = config
        .repeats
        .memory
        .max(config::size(128 * args.count as usize));
    config.queue.max_wait = TIMEOUT;
    config.destinations.max_wait = TIMEOUT;
    config.quic.handshake_timeout = TIMEOUT;
    config.quic.stream_timeout = TIMEOUT;
    config.quic.forward_timeout = TIMEOUT;
    config
}

/// The daemon's spec, with at most four workers by default. One sender can't keep many workers
/// busy, and each would only take longer to warm up.
fn spec(mut config: Config) -> anyhow::Result<Spec> {
    const MOST_WORKERS: NonZeroU16 = NonZeroU16::new(4).unwrap();
    let host = Host::default();
    let mut plan = config.validate()?.resolve(&host)?;
    if plan.spec.pipeline.workers > MOST_WORKERS.get().into() {
        config.threads.workers.get_or_insert(MOST_WORKERS);
        plan = config.validate()?.resolve(&host)?;
    }
    plan.require()?
        .iter()
        .for_each(|warning| warn!("{warning}"));
    Ok(plan.spec)
}
