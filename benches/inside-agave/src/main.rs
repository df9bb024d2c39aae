//! Agave's verify stage with the patch, measured against the same stage without it.
//!
//! Prints a table on standard error and JSON on standard output.
//! `docs/reference/performance.md` describes the method.

#![forbid(unsafe_code)]

use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rows::{Report, Row};
use sigverify_agave_stage::{
    AGAVE_VERSION, Build, Options, PacketBatch, Port, Stage, watched_packet,
};
use sigverify_ed25519::Backend;
use sigverify_traffic::{Fate, Generated, Generator, Profile, Signers, Sizes};

/// The packets in a round, after the one that starts it. An eighth of this is a whole number of
/// turns, so the clock starts at the end of one.
const ROUND: usize = 2048;
/// The packets in a round where each has twelve signatures, so that a turn takes six packets.
const SHORT_ROUND: usize = 192;
/// Rounds in which the patched stage alone learns the busy keys.
const WARM_UP: usize = 2;
/// A backlog that is longer than any turn.
const SATURATED: usize = 256;

const HOT: Signers = Signers::Pool {
    count: 256,
    skew: 0.0,
};

struct Scenario {
    name: &'static str,
    profile: fn() -> Profile,
    /// The batches that wait at the start of each turn.
    backlog: usize,
    /// The least ratio that is wanted with AVX-512 IFMA, and with AVX2.
    targets: Option<[f64; 2]>,
}

const SCENARIOS: [Scenario; 6] = [
    Scenario {
        name: "saturated-new",
        profile: || small(Signers::AlwaysNew),
        backlog: SATURATED,
        targets: Some([6.0, 2.7]),
    },
    Scenario {
        name: "saturated-hot",
        profile: || small(HOT),
        backlog: SATURATED,
        targets: Some([14.0, 7.0]),
    },
    Scenario {
        name: "saturated-mainnet",
        profile: Profile::default,
        backlog: SATURATED,
        targets: Some([13.0, 8.0]),
    },
    Scenario {
        name: "saturated-forged-12",
        profile: || Profile {
            sizes: Sizes::Uniform(4096..=4096),
            signatures: Some(12..=12),
            forged: 1.0,
            ..small(Signers::AlwaysNew)
        },
        backlog: SATURATED,
        targets: None,
    },
    Scenario {
        name: "one-at-a-time-new",
        profile: || small(Signers::AlwaysNew),
        backlog: 1,
        targets: Some([1.0, 1.0]),
    },
    Scenario {
        name: "one-at-a-time-hot",
        profile: || small(HOT),
        backlog: 1,
        targets: None,
    },
];

fn small(signers: Signers) -> Profile {
    Profile {
        signers,
        sizes: Sizes::Uniform(215..=215),
        signatures: Some(1..=1),
        ..Profile::default()
    }
}

/// Measures Agave's verify stage with the patch against the stock one, on one core.
///
/// If SIGVERIFY_TPU forces a backend, the rows' names end in it.
#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.map(|scenario| scenario.name)))]
    scenarios: Vec<String>,

    /// Fewer rounds
    #[arg(long)]
    quick: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // The workers inherit this CPU. The main thread sleeps while they are timed.
    let cpu = sigverify_host::affinity()?.iter().last();
    sigverify_host::pin(cpu.context("there is no CPU to run on")?)?;

    let mut report = Report::new("inside-agave");
    for scenario in SCENARIOS {
        if args.scenarios.is_empty() || args.scenarios.iter().any(|name| name == scenario.name) {
            report.add(measure(&scenario, if args.quick { 3 } else { 11 })?);
        }
    }
    report.finish(Default::default());
    Ok(())
}

fn measure(scenario: &Scenario, rounds: usize) -> Result<Row> {
    let profile = (scenario.profile)();
    let count = 1 + if profile.signatures == Some(12..=12) {
        SHORT_ROUND
    } else {
        ROUND
    };
    let generator = Generator::new(&profile)?;
    let mut traffic = generator.iter();
    let mut fresh = || traffic.by_ref().take(count).collect::<Vec<_>>();
    let [stock, patched] = [Build::Stock, Build::Patched]
        .map(|build| Contender::start(build, scenario.backlog, count));
    for _ in 0..WARM_UP {
        patched.micros_per_packet(&fresh())?;
    }
    let mut times = vec![[0.0; 2]; rounds];
    for (round, times) in times.iter_mut().enumerate() {
        let packets = fresh();
        for side in [1 - round % 2, round % 2] {
            times[side] = [&patched, &stock][side].micros_per_packet(&packets)?;
        }
    }

    let (backend, suffix) = match env::var("SIGVERIFY_TPU").as_deref() {
        Ok("auto") | Err(_) => (Backend::best().name().to_owned(), String::new()),
        Ok(forced) => (forced.to_owned(), format!("/{forced}")),
    };
    let name = format!("{}{suffix}", scenario.name);
    let baseline = format!("Agave {AGAVE_VERSION}'s stock verify stage");
    let row = Row::of_times(&name, &baseline, "microseconds", &times);
    Ok(match (scenario.targets, backend.as_str()) {
        (Some([target, _]), "avx512") | (Some([_, target]), "avx2") => row.target(target, None),
        _ => row,
    })
}

/// A stage with one worker, which feeds itself: whenever a packet leaves, it lets more in.
/// So the number waiting is fixed, and no other thread runs or has to be woken.
struct Contender {
    _stage: Stage,
    port: Port,
    feed: Arc<Feed>,
    held_back: Sender<PacketBatch>,
    /// When each packet left, and whether it was valid.
    output: Receiver<(Instant, bool)>,
    finished: Receiver<()>,
}

/// What the worker's thread uses when a packet leaves the stage.
struct Feed {
    backlog: usize,
    input: Sender<PacketBatch>,
    next: Receiver<PacketBatch>,
    /// Whether the packet that is leaving went to the banking stage as valid.
    was_valid: AtomicBool,
    results: Sender<(Instant, bool)>,
    finish: Sender<()>,
}

impl Feed {
    fn packet_left(&self) {
        let is_valid = self.was_valid.load(Relaxed);
        self.was_valid.store(false, Relaxed);
        self.results.send((Instant::now(), is_valid)).unwrap();
        for batch in self.next.try_iter().take(self.backlog - self.input.len()) {
            self.input.send(batch).unwrap();
        }
        if self.results.is_full() {
            self.finish.send(()).unwrap();
        }
    }
}

impl Contender {
    /// The stage has `backlog` batches waiting, and each round has so many `packets`.
    fn start(build: Build, backlog: usize, packets: usize) -> Self {
        let ((input, waiting), (held_back, next)) = (unbounded(), unbounded());
        let ((results, output), (finish, finished)) = (bounded(packets), unbounded());
        let feed = Arc::new(Feed {
            backlog,
            input,
            next,
            was_valid: AtomicBool::new(false),
            results,
            finish,
        });
        let workers_feed = Arc::clone(&feed);
        let port = Port::new(waiting, move |sent| {
            let is_valid = sent.iter().all(|packet| !packet.meta().discard());
            workers_feed.was_valid.store(is_valid, Relaxed);
        });
        Self {
            _stage: Stage::start(build, Options::default(), [&port, &Port::idle()]),
            port,
            feed,
            held_back,
            output,
            finished,
        }
    }

    /// The first eighth of the packets is not timed, since it refills the CPU's caches.
    fn micros_per_packet(&self, packets: &[Generated]) -> Result<f64> {
        // If the filter for repeats were left to fill up, it would take some new packet for one.
        self.port
            .deduper
            .maybe_reset(&mut rand::rng(), 0.5, Duration::ZERO);
        let batch = |generated: &Generated| {
            let feed = Arc::clone(&self.feed);
            PacketBatch::Single(watched_packet(&generated.bytes, move || feed.packet_left()))
        };
        for generated in &packets[1..] {
            self.held_back.send(batch(generated))?;
        }
        self.feed.input.send(batch(&packets[0]))?;
        self.finished.recv_timeout(Duration::from_secs(60))?;

        let (times, verdicts): (Vec<_>, Vec<_>) = self.output.try_iter().unzip();
        let expected = packets.iter().map(|packet| packet.fate == Fate::Valid);
        ensure!(expected.eq(verdicts), "the stage gave a wrong verdict");
        let timed = &times[packets.len() / 8..];
        Ok((timed[timed.len() - 1] - timed[0]).as_secs_f64() * 1e6 / (timed.len() - 1) as f64)
    }
}
