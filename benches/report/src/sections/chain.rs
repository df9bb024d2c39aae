//! The chain rules, against the same daemon without them.

use super::Section;
use crate::markdown::table;
use crate::results::Results;

pub fn rules(results: &Results) -> Option<Section> {
    let scenarios = [
        ("good", "Good transfers from 256 payers, forwarded"),
        ("unfunded", "Unfunded transfers under new keys, turned away"),
    ];
    let rows = scenarios.into_iter().filter_map(|(name, what)| {
        let row = results.row(&format!("daemon/chain/{name}"))?;
        let [with, without] = ["per_second", "baseline_per_second"].map(|key| row.figure(key));
        Some([what.to_owned(), with, without, row.ratio()])
    });
    table(
        "Traffic | Packets a second | Verified without the rules | Ratio",
        rows,
    )
    .map(Section::text)
}
