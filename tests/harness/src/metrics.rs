//! The daemon's metrics, by name and label.

use std::collections::HashMap;
use std::net::SocketAddr;

/// One scrape. Names are without their `sigverify_` prefix.
pub struct Metrics(HashMap<String, f64>);

impl Metrics {
    pub fn parse(body: &str) -> Self {
        let samples = body
            .lines()
            .filter_map(|line| line.strip_prefix("sigverify_")?.rsplit_once(' '));
        Self(
            samples
                .map(|(series, value)| (series.into(), value.parse().unwrap()))
                .collect(),
        )
    }

    /// The sum of the series called `name` whose labels have all of `words`. There must be some.
    #[track_caller]
    pub fn sum(&self, name: &str, words: &[&str]) -> f64 {
        let chosen = self.0.iter().filter(|(series, _)| {
            let (own, labels) = series.split_once('{').unwrap_or((series, ""));
            own == name && words.iter().all(|word| labels.contains(word))
        });
        let sum = chosen
            .map(|(_, &value)| value)
            .reduce(|sum, value| sum + value);
        sum.unwrap_or_else(|| panic!("no series {name} with {words:?}"))
    }

    #[track_caller]
    pub fn count(&self, name: &str) -> usize {
        self.sum(name, &[]) as usize
    }

    /// The series of `name` that have a label with each of `values`.
    #[track_caller]
    pub fn labelled(&self, name: &str, values: &[&str]) -> usize {
        let quoted: Vec<_> = values.iter().map(|value| format!("\"{value}\"")).collect();
        self.sum(name, &Vec::from_iter(quoted.iter().map(String::as_str))) as usize
    }

    #[track_caller]
    pub fn outcome(&self, outcome: &str) -> usize {
        self.labelled("packets_total", &[outcome])
    }

    /// How many packets for `peer` had this result.
    #[track_caller]
    pub fn destination(&self, peer: SocketAddr, result: &str) -> usize {
        self.labelled(
            "destination_packets_total",
            &[&format!("udp://{peer}"), result],
        )
    }
}
