//! The rows that a benchmark prints for `benches/run`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

/// One measurement. A higher ratio is better, so for a time it is the baseline's over ours.
#[derive(Serialize)]
pub struct Row {
    name: String,
    /// The median of the rounds, or the worse of the two in the middle.
    ratio: f64,
    /// The lowest and the highest round.
    spread: [f64; 2],
    target: Option<f64>,
    aim: Option<f64>,
    baseline: String,
    rounds: usize,
    #[serde(flatten)]
    details: BTreeMap<&'static str, Value>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Four significant digits, which is more than the noise allows. Infinity stays,
/// and is null in JSON.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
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
            details: BTreeMap::new(),
        }
    }

    pub fn target(self, target: f64, aim: Option<f64>) -> Self {
        Self {
            target: Some(rounded(target)),
            aim: aim.map(rounded),
            ..self
        }
    }

    pub fn fact(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.details.insert(name, value.into());
        self
    }

    /// Adds the median of a figure over the rounds.
    pub fn figure(self, name: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        self.fact(name, rounded(median(values)))
    }

    fn print(&self) {
        let (target, verdict) = match self.target {
            Some(target) if self.ratio >= target => (target.to_string(), "met"),
            Some(target) => (target.to_string(), "MISSED"),
            None => Default::default(),
        };
        let spread = format!("{} to {}", self.spread[0], self.spread[1]);
        let (name, ratio) = (&self.name, self.ratio);
        eprintln!("{name:<38} {ratio:>9} {spread:>22} {target:>8} {verdict}");
        let details: Vec<_> = self
            .details
            .iter()
            .filter(|(name, _)| **name != "layout")
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        eprintln!("    {}", details.join(" "));
    }
}

/// Prints a table on standard error as the rows come, and at the end a JSON array on standard
/// output.
pub struct Report {
    /// The folder of `benches/` that the rows belong to, and that their names start with.
    part: &'static str,
    rows: Vec<Value>,
}

impl Report {
    pub fn new(part: &'static str) -> Self {
        eprintln!("{:<38} {:>9} {:>22} {:>8}", "", "ratio", "rounds", "target");
        let rows = Vec::new();
        Self { part, rows }
    }

    pub fn add(&mut self, mut row: Row) {
        row.name = format!("{}/{}", self.part, row.name);
        row.print();
        self.rows.push(json!(row));
    }

    /// Adds a row that this machine cannot measure.
    pub fn skip(&mut self, name: &str, reason: &str) {
        eprintln!("{name} was not measured: {reason}");
        let name = format!("{}/{name}", self.part);
        self.rows.push(json!({ "name": name, "reason": reason }));
    }

    pub fn finish(self) {
        println!("{:#}", json!(self.rows));
    }
}
