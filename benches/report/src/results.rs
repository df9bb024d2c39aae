//! Reading a record of results, in which any measurement may be missing.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::numbers::figure;

/// The fastest first, each with its name in prose.
pub const BACKENDS: [(&str, &str); 3] = [
    ("avx512", "AVX-512"),
    ("avx2", "AVX2"),
    ("portable", "portable"),
];

pub struct Results(Value);

/// A row of the results, a point of a sweep, or a part's circumstances.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a Value);

impl Results {
    pub fn parse(json: &str) -> Result<Self> {
        let value: Value = serde_json::from_str(json)?;
        ensure!(value["results"].is_array(), "it has no list \"results\"");
        Ok(Self(value))
    }

    /// The best backend of the class of CPU that this is the record of.
    pub fn backend(&self) -> &'static str {
        let best = match Record(&self.0).text("class") {
            "avx512f" => "avx2",
            class => class,
        };
        let known = BACKENDS.into_iter().find(|&(backend, _)| backend == best);
        known.map_or("unknown", |(_, name)| name)
    }

    pub fn rows(&self) -> impl Iterator<Item = Record<'_>> {
        Record(&self.0).list("results")
    }

    pub fn row(&self, name: &str) -> Option<Record<'_>> {
        self.rows().find(|row| row.text("name") == name)
    }

    pub fn part(&self, name: &str) -> Option<Record<'_>> {
        self.0["parts"].get(name).map(Record)
    }

    pub fn parts(&self) -> impl Iterator<Item = (&str, Record<'_>)> {
        let parts = self.0["parts"].as_object().into_iter().flatten();
        parts.map(|(name, part)| (name.as_str(), Record(part)))
    }

    /// The row that compares the best backend that ran with something, under a workload.
    pub fn verifier(&self, workload: &str, comparison: &str) -> Option<Record<'_>> {
        let row = |(backend, _)| self.row(&format!("verifier/{workload}/{backend}-{comparison}"));
        BACKENDS.into_iter().find_map(row)
    }

    /// The points of one of the verifier's sweeps, unless there are none.
    pub fn sweep(&self, name: &str) -> Option<Vec<Record<'_>>> {
        let points = Vec::from_iter(self.part("verifier")?.get("sweeps").list(name));
        (!points.is_empty()).then_some(points)
    }

    pub fn point(&self, sweep: &str, series: &str, x: f64) -> Option<Record<'_>> {
        let mut points = self.sweep(sweep)?.into_iter();
        points.find(|point| point.text("series") == series && point.number("x") == x)
    }
}

impl<'a> Record<'a> {
    pub fn get(self, key: &str) -> Self {
        Self(&self.0[key])
    }

    pub fn child(self, key: &str) -> Option<Self> {
        self.0.get(key).map(Self)
    }

    pub fn list(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.0[key].as_array().into_iter().flatten().map(Self)
    }

    /// Empty if it is missing.
    pub fn text(self, key: &str) -> &'a str {
        self.0[key].as_str().unwrap_or_default()
    }

    /// NaN if it is missing.
    pub fn number(self, key: &str) -> f64 {
        self.0[key].as_f64().unwrap_or(f64::NAN)
    }

    pub fn is(self, key: &str) -> bool {
        self.0[key] == true
    }

    pub fn figure(self, key: &str) -> String {
        figure(self.number(key))
    }

    /// Like `figure`, but empty if the row has no such thing.
    pub fn optional(self, key: &str) -> String {
        self.0
            .get(key)
            .map(|_| self.figure(key))
            .unwrap_or_default()
    }

    pub fn spread(self) -> [f64; 2] {
        [0, 1].map(|end| self.0["spread"][end].as_f64().unwrap_or(f64::NAN))
    }

    /// The ratio and its spread, after `convert`.
    pub fn converted(self, convert: impl Fn(f64) -> String) -> String {
        let [low, high] = self.spread().map(&convert);
        format!("{} ({low} to {high})", convert(self.number("ratio")))
    }

    pub fn ratio(self) -> String {
        self.converted(figure)
    }
}
