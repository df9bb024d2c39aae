//! The rows that a benchmark prints for `benches/run`.

use serde::Serialize;
use serde_json::{Map, Value, json};

/// One measurement. A higher ratio is better, so for a time it is the baseline's over ours.
#[derive(Serialize)]
pub struct Row {
    name: String,
    /// The median of the rounds, or the worse of the two in the middle.
    ratio: f64,
    /// The lowest and the highest round, unless [`Self::with_quartiles`] was called.
    spread: [f64; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aim: Option<f64>,
    baseline: String,
    rounds: usize,
    #[serde(flatten)]
    details: Map<String, Value>,
    #[serde(skip)]
    ratios: Vec<f64>,
}

/// The lower quartile, the median and the upper quartile.
pub fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarters| {
        let rank = quarters * (sorted.len() - 1);
        sorted[rank / 4].midpoint(sorted[rank.div_ceil(4)])
    })
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quartiles(values)[1]
}

/// Four significant digits, which is more than the noise allows. Infinity stays,
/// and is null in JSON.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

/// The version of a package in the benchmarks' own workspace.
pub fn version(package: &str) -> Option<&'static str> {
    let heading = format!("name = \"{package}\"\nversion = \"");
    let (_, rest) = include_str!("../../Cargo.lock").split_once(&heading)?;
    Some(rest.split_once('"')?.0)
}

impl Row {
    pub fn new(name: &str, baseline: &str, ratios: impl IntoIterator<Item = f64>) -> Self {
        let mut ratios: Vec<f64> = ratios.into_iter().collect();
        ratios.sort_by(f64::total_cmp);
        Self {
            name: name.to_owned(),
            spread: [ratios[0], ratios[ratios.len() - 1]].map(rounded),
            rounds: ratios.len(),
            ratio: rounded(ratios[(ratios.len() - 1) / 2]),
            target: None,
            aim: None,
            baseline: baseline.to_owned(),
            details: Map::new(),
            ratios,
        }
    }

    /// From our rate and the baseline's in each round.
    pub fn of_rates(name: &str, baseline: &str, rates: &[[f64; 2]]) -> Self {
        let ratios = rates.iter().map(|[ours, theirs]| ours / theirs);
        Self::new(name, baseline, ratios).both("per_second", rates)
    }

    /// From our time and the baseline's in each round. `field` names the time and its unit.
    pub fn of_times(name: &str, baseline: &str, field: &str, times: &[[f64; 2]]) -> Self {
        let ratios = times.iter().map(|[ours, theirs]| theirs / ours);
        Self::new(name, baseline, ratios).both(field, times)
    }

    /// Narrows the spread to the quartiles, which suits many short rounds.
    pub fn with_quartiles(mut self) -> Self {
        let [low, _, high] = quartiles(self.ratios.iter().copied());
        self.spread = [low, high].map(rounded);
        self
    }

    /// Sets the ratio that must be reached, and the one that the code is tuned towards.
    pub fn target(mut self, target: impl Into<Option<f64>>, aim: Option<f64>) -> Self {
        (self.target, self.aim) = (target.into().map(rounded), aim.map(rounded));
        self
    }

    pub fn fact(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.to_owned(), value.into());
        self
    }

    /// Adds the median of a figure over the rounds.
    pub fn figure(self, name: &str, values: impl IntoIterator<Item = f64>) -> Self {
        self.fact(name, rounded(median(values)))
    }

    /// Adds the medians of our figure and of the baseline's.
    pub fn both(self, name: &str, rounds: &[[f64; 2]]) -> Self {
        let side = |side: usize| rounds.iter().map(move |round| round[side]);
        self.figure(name, side(0))
            .figure(&format!("baseline_{name}"), side(1))
    }
}

/// Prints a table on standard error as the rows come, and at the end JSON on standard output.
pub struct Report {
    /// The folder of `benches/` that the rows belong to, and that their names start with.
    part: &'static str,
    rows: Vec<Value>,
}

impl Report {
    pub fn new(part: &'static str) -> Self {
        eprintln!("{:<52} {:>9} {:>22} {:>8}", "", "ratio", "spread", "target");
        let rows = Vec::new();
        Self { part, rows }
    }

    pub fn add(&mut self, mut row: Row) {
        row.name = format!("{}/{}", self.part, row.name);
        let (target, verdict) = match row.target {
            Some(target) if row.ratio >= target => (target.to_string(), "met"),
            Some(target) => (target.to_string(), "MISSED"),
            None => Default::default(),
        };
        let (name, ratio, details) = (&row.name, row.ratio, json!(row.details));
        let spread = format!("{} to {}", row.spread[0], row.spread[1]);
        eprintln!("{name:<52} {ratio:>9} {spread:>22} {target:>8} {verdict}\n    {details}");
        self.rows.push(json!(row));
    }

    /// Adds a row that this machine cannot measure.
    pub fn skip(&mut self, name: &str, reason: &str) {
        eprintln!("{name} was not measured: {reason}");
        let name = format!("{}/{name}", self.part);
        self.rows.push(json!({ "name": name, "reason": reason }));
    }

    /// Prints the rows as `results`, beside the other `facts` of the part, which are an object.
    pub fn finish(self, mut facts: Value) {
        facts["results"] = self.rows.into();
        println!("{facts:#}");
    }
}
