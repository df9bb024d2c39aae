//! Speed as one thing varies: the batch, the message, the number of keys or the threads.

mod calls;

use std::iter::successors;

use anyhow::Result;
use rows::{Row, quartiles};
use serde::Serialize;
use sigverify_ed25519::Backend;

use crate::contenders::Build::{Ordinary, Others};
use crate::contenders::{Contender, both_builds, ours, simd};
use crate::process::Team;
use crate::rounds::{self, Heat, Rounds};
use crate::traffic::Traffic;
use crate::workload::{HOT, NEW, Workload};

type Findings = Result<(Vec<Point>, Vec<Row>)>;

/// A sweep's name, whether a quick run has it, and the function that measures it.
type Sweep = (&'static str, bool, fn(&Bench) -> Findings);

pub const SWEEPS: [Sweep; 9] = [
    ("lanes", true, lanes),
    ("latency", true, calls::latency),
    ("single", false, single),
    ("one-call", true, one_call),
    ("large-batches", false, large_batches),
    ("message-size", true, message_size),
    ("hot-keys", false, hot_keys),
    ("threads", true, threads),
    ("sustained", false, calls::sustained),
];

/// The most that a process's first call may take.
const FIRST_CALL_MICROS: f64 = 2000.0;

pub struct Bench {
    /// One of each physical core first, then their siblings.
    pub cpus: Vec<usize>,
    pub rounds: usize,
}

#[derive(Serialize)]
pub struct Point {
    series: String,
    x: usize,
    /// Signatures; the median of the rounds.
    per_second: u64,
    /// The quartiles of the rounds.
    spread: [u64; 2],
    /// The time of one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    p50_p75_p99_us: Option<[f64; 3]>,
}

impl Point {
    fn new(series: String, x: usize, nanos: &[f64]) -> Self {
        let rates = quartiles(nanos.iter().map(|nanos| 1e9 / nanos));
        let [low, per_second, high] = rates.map(|rate| rate as u64);
        Self {
            series,
            x,
            per_second,
            spread: [low, high],
            p50_p75_p99_us: None,
        }
    }
}

/// A name, and the contenders whose fastest stands for it.
type Series = (&'static str, Vec<Contender>);

fn ours_and_simd() -> Vec<Series> {
    vec![("ours", vec![ours()]), ("ed25519-simd", simd())]
}

impl Bench {
    /// Times every series with hot keys and with new ones, at each `x` that `vary` applies.
    /// Returns the points, and the rounds at the last `x` for each kind of key.
    fn grid(
        &self,
        series: &[Series],
        xs: &[usize],
        vary: impl Fn(&mut Heat, usize),
    ) -> Result<(Vec<Point>, [Rounds; 2])> {
        let mut heats = Vec::new();
        for &x in xs {
            for workload in [HOT, NEW] {
                let mut heat = Heat::new(workload, series.iter().flat_map(|(_, all)| all.clone()));
                vary(&mut heat, x);
                heats.push(heat);
            }
        }
        let (mut measured, mut points) = (rounds::run(&heats, self.rounds, &self.cpus)?, vec![]);
        for (index, rounds) in measured.iter().enumerate() {
            for (name, contenders) in series.iter().filter(|(_, all)| !all.is_empty()) {
                let name = format!("{}/{name}", heats[index].workload.name);
                let nanos = rounds.nanos(rounds.fastest(contenders));
                points.push(Point::new(name, xs[index / 2], nanos));
            }
        }
        let [new, hot] = [(); 2].map(|()| measured.pop().expect("there is an x"));
        Ok((points, [hot, new]))
    }
}

/// Our ratio to the fastest of `peers`, on the best backend.
fn row(workload: Workload, label: &str, rounds: &Rounds, peers: &[Contender]) -> Row {
    let name = format!("{}/{}-{label}", workload.name, Backend::best().name());
    rounds.row(&name, &ours(), peers)
}

fn lanes(bench: &Bench) -> Findings {
    let vary = |heat: &mut Heat, batch| (heat.batch, heat.signatures) = (batch, 128 * batch);
    let (points, _) = bench.grid(&ours_and_simd(), &[1, 2, 3, 4, 5, 6, 7, 8], vary)?;
    Ok((points, Vec::new()))
}

fn single(bench: &Bench) -> Findings {
    let mut series = ours_and_simd();
    let serial = ["ed25519-dalek", "solana-ed25519", "solana-ed25519-simd0376"];
    series.extend(serial.map(|name| (name, both_builds(name))));
    series.extend(["aws-lc", "commonware"].map(|name| (name, vec![Others.of(name)])));
    let peers: Vec<_> = series[1..]
        .iter()
        .flat_map(|(_, all)| all.clone())
        .collect();
    let has_ifma = Backend::avx512().is_some();
    if has_ifma {
        series.push(("ours-avx2", vec![Ordinary.of("avx2")]));
    }
    series.push(("ours-portable", vec![Ordinary.of("portable")]));
    let vary = |heat: &mut Heat, _| (heat.batch, heat.signatures) = (1, 512);
    let (points, [hot, new]) = bench.grid(&series, &[1], vary)?;

    let (mut rows, dalek) = (Vec::new(), both_builds("ed25519-dalek"));
    for (workload, rounds, target, aim) in [(HOT, hot, 4.5, Some(6.0)), (NEW, new, 1.8, None)] {
        rows.push(row(workload, "single-vs-fastest-peer", &rounds, &peers));
        let row = row(workload, "single-vs-ed25519-dalek", &rounds, &dalek);
        rows.push(row.target(has_ifma.then_some(target), aim.filter(|_| has_ifma)));
    }
    Ok((points, rows))
}

/// `verify`, which keeps no verifier, against the strict call of solana-ed25519.
fn one_call(bench: &Bench) -> Findings {
    let mut subjects = vec![(Backend::best().name(), Ordinary.of("one-call"))];
    if Backend::avx512().is_some() {
        subjects.push(("avx2", Ordinary.of("one-call-avx2")));
    }
    let peers = both_builds("solana-ed25519");
    let contenders = subjects.iter().map(|(_, subject)| subject).chain(&peers);
    let mut heat = Heat::new(NEW, contenders.cloned());
    heat.batch = 1;
    let rounds = rounds::run(&[heat], bench.rounds, &bench.cpus)?.remove(0);

    let (mut rows, mut traffic) = (Vec::new(), Traffic::new(NEW));
    for (backend, subject) in subjects {
        let target = match backend {
            "avx512" => Some(1.6),
            "avx2" => Some(1.2),
            _ => None,
        };
        let name = format!("one-call/{backend}-vs-solana-ed25519");
        rows.push(rounds.row(&name, &subject, &peers).target(target, None));

        let mut times = Vec::new();
        for _ in 0..bench.rounds {
            let mut new_process = Team::start(&subject, &bench.cpus[..1])?;
            let nanos = new_process.time(&traffic.request(1, 1, true), true)?;
            times.push([nanos / 1e3, FIRST_CALL_MICROS]);
        }
        let name = format!("one-call/{backend}-first-call");
        rows.push(Row::of_times(&name, "2 ms", "microseconds", &times).target(1.0, None));
    }
    Ok((Vec::new(), rows))
}

/// Against the batch equation, which gets cheaper as the batch grows.
fn large_batches(bench: &Bench) -> Findings {
    let peer = [Others.of("commonware-batch")];
    let series = [("ours", vec![ours()]), ("commonware-batch", peer.to_vec())];
    let vary = |heat: &mut Heat, batch: usize| {
        (heat.batch, heat.signatures) = (batch, batch.max(heat.signatures));
    };
    let (points, [hot, new]) = bench.grid(&series, &[64, 256, 1024, 4096, 16_384, 65_536], vary)?;
    let rows = [(HOT, hot), (NEW, new)]
        .map(|(workload, rounds)| row(workload, "large-batch-vs-commonware", &rounds, &peer));
    Ok((points, rows.into()))
}

fn message_size(bench: &Bench) -> Findings {
    let vary =
        |heat: &mut Heat, len| (heat.workload.message_len, heat.signatures) = (Some(len), 2048);
    let (points, _) = bench.grid(
        &ours_and_simd(),
        &[64, 128, 256, 512, 1024, 2048, 4096],
        vary,
    )?;
    Ok((points, Vec::new()))
}

/// The default cache, and one that has room for all the keys.
fn hot_keys(bench: &Bench) -> Findings {
    let counts = [1, 16, 256, 1024, 4096, 8192, 32_768];
    // A key's small tables take 16 KiB. The rest is for bookkeeping, with some to spare.
    let room = |keys: usize| (keys + keys / 64 + 8) * ((16 << 10) + 512);
    let roomy = |keys| Ordinary.of(format!("{} {}", Backend::best().name(), room(keys)));
    let heats = counts.map(|hot_keys| Heat {
        signatures: 8192,
        ..Heat::new(Workload { hot_keys, ..HOT }, [ours(), roomy(hot_keys)])
    });
    let (measured, mut points) = (rounds::run(&heats, bench.rounds, &bench.cpus)?, Vec::new());
    for (keys, rounds) in counts.into_iter().zip(measured) {
        for (series, contender) in [("default-cache", ours()), ("room-for-all", roomy(keys))] {
            points.push(Point::new(series.into(), keys, rounds.nanos(&contender)));
        }
    }
    Ok((points, Vec::new()))
}

fn threads(bench: &Bench) -> Findings {
    let all = bench.cpus.len();
    let counts = successors(Some(1), |&count| (count < all).then(|| all.min(2 * count)));
    let vary = |heat: &mut Heat, threads| (heat.threads, heat.signatures) = (threads, 8192);
    let (points, _) = bench.grid(&ours_and_simd(), &counts.collect::<Vec<_>>(), vary)?;
    Ok((points, Vec::new()))
}
