//! Speed as one thing varies.

mod batches;
mod keys;
mod one_call;
mod threads;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::comparison::Row;
use crate::contenders::{Contender, ours, simd};
use crate::rounds::{self, Heat, Rounds};
use crate::statistics::quartiles;
use crate::workload::{HOT, NEW, Workload};

pub struct Sweep {
    pub name: &'static str,
    /// What `x` is.
    pub description: &'static str,
    /// Whether it is light enough for a quick run, and needs only what `build --quick` makes.
    pub quick: bool,
    pub run: fn(&Bench) -> Result<Findings>,
}

const fn sweep(
    name: &'static str,
    description: &'static str,
    quick: bool,
    run: fn(&Bench) -> Result<Findings>,
) -> Sweep {
    Sweep {
        name,
        description,
        quick,
        run,
    }
}

#[rustfmt::skip]
pub const SWEEPS: [Sweep; 11] = [
    sweep("lanes", "by lanes in use", true, batches::lanes),
    sweep("latency", "a call's time, by batch size", true, batches::latency),
    sweep("single", "one signature a call", false, batches::single),
    sweep("one-call", "one signature a call, without a verifier", true, one_call::measure),
    sweep("large-batches", "against the batch equation, by batch size", false, batches::large),
    sweep("message-size", "by the message's bytes", true, message_size),
    sweep("key-table", "by the bytes of a key's tables", false, keys::key_table),
    sweep("base-table", "by the bytes of the base point's tables", false, keys::base_table),
    sweep("hot-keys", "by the number of hot keys", false, keys::hot_keys),
    sweep("threads", "by threads", true, threads::scaling),
    sweep("sustained", "all CPUs at work, by second", false, threads::sustained),
];

pub struct Bench {
    /// One of each physical core first, then their siblings.
    pub cpus: Vec<usize>,
    pub rounds: usize,
}

#[derive(Default)]
pub struct Findings {
    pub points: Vec<Point>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Point {
    pub series: String,
    pub x: usize,
    /// Signatures; the median of the rounds.
    pub per_second: u64,
    /// The quartiles of the rounds.
    pub spread: [u64; 2],
    #[serde(flatten)]
    pub details: BTreeMap<&'static str, Value>,
}

impl Point {
    fn new(series: impl Into<String>, x: usize, nanos: &[f64]) -> Self {
        let [low, median, high] = quartiles(nanos.iter().map(|nanos| 1e9 / nanos));
        Self {
            series: series.into(),
            x,
            per_second: median as u64,
            spread: [low as u64, high as u64],
            details: BTreeMap::new(),
        }
    }

    fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.details.insert(name, value.into());
        self
    }
}

/// A name, and the contenders whose fastest stands for it.
type Series = (&'static str, Vec<Contender>);

fn ours_and_simd() -> [Series; 2] {
    [("ours", vec![ours()]), ("ed25519-simd", simd())]
}

/// One series under one workload at one `x`.
struct Cell<'a> {
    workload: &'static str,
    series: &'static str,
    x: usize,
    contender: &'a Contender,
    rounds: &'a Rounds,
}

impl Cell<'_> {
    fn nanos(&self) -> Vec<f64> {
        self.rounds.nanos(self.contender)
    }

    fn point(&self) -> Point {
        let series = format!("{}/{}", self.workload, self.series);
        Point::new(series, self.x, &self.nanos())
    }
}

impl Bench {
    fn run(&self, heats: &[Heat]) -> Result<Vec<Rounds>> {
        rounds::run(heats, self.rounds, &self.cpus)
    }

    /// Times every series with hot keys and with new ones, at each `x` that `vary` applies.
    fn grid(
        &self,
        series: &[Series],
        xs: &[usize],
        vary: impl Fn(Heat, usize) -> Heat,
        summarize: impl FnOnce(&[Cell]) -> Findings,
    ) -> Result<Findings> {
        let contenders = || series.iter().flat_map(|(_, all)| all.clone());
        let places = [HOT, NEW].map(|workload| xs.iter().map(move |&x| (workload, x)));
        let places: Vec<_> = places.into_iter().flatten().collect();
        let heat = |&(workload, x): &(Workload, _)| vary(Heat::new(workload, contenders()), x);
        let measured = self.run(&places.iter().map(heat).collect::<Vec<_>>())?;

        let mut cells = Vec::new();
        for (series, contenders) in series.iter().filter(|(_, all)| !all.is_empty()) {
            cells.extend(
                places
                    .iter()
                    .zip(&measured)
                    .map(|(&(workload, x), rounds)| Cell {
                        workload: workload.name,
                        series,
                        x,
                        contender: rounds.fastest(contenders),
                        rounds,
                    }),
            );
        }
        Ok(summarize(&cells))
    }
}

fn rates(cells: &[Cell]) -> Findings {
    cells.iter().map(Cell::point).collect()
}

impl FromIterator<Point> for Findings {
    fn from_iter<I: IntoIterator<Item = Point>>(points: I) -> Self {
        Self {
            points: points.into_iter().collect(),
            rows: Vec::new(),
        }
    }
}

fn message_size(bench: &Bench) -> Result<Findings> {
    let vary = |heat: Heat, message_len| Heat {
        workload: Workload {
            message_len: Some(message_len),
            ..heat.workload
        },
        signatures: 2048,
        ..heat
    };
    let sizes = [64, 128, 256, 512, 1024, 2048, 4096];
    bench.grid(&ours_and_simd(), &sizes, vary, rates)
}
