//! Agave's verify stage, with and without the patch.

use super::Section;
use crate::markdown;
use crate::results::Results;

const ROWS: [(&str, &str); 6] = [
    ("saturated-new", "Saturated, every signer new"),
    ("saturated-hot", "Saturated, 256 signers"),
    (
        "saturated-mainnet",
        "Saturated, 198 signers and mainnet's sizes",
    ),
    (
        "saturated-forged-12",
        "Saturated, twelve new signers, of whom one is forged",
    ),
    (
        "one-at-a-time-new",
        "One packet at a time, every signer new",
    ),
    ("one-at-a-time-hot", "One packet at a time, 256 signers"),
];

pub fn table(results: &Results) -> Option<Section> {
    let rows = ROWS.into_iter().filter_map(|(name, workload)| {
        let row = results.row(&format!("inside-agave/{name}"))?;
        let [stock, patched] = ["baseline_microseconds", "microseconds"].map(|key| row.figure(key));
        Some([workload.to_owned(), stock, patched, row.ratio()])
    });
    let table = markdown::table(
        "Workload | Stock 4.2.2, µs a packet | Patched, µs | Ratio",
        rows,
    )?;
    let (cpu, backend) = (results.part("inside-agave")?.text("cpu"), results.backend());
    Some(Section::text(format!(
        "{table}\n\nMeasured on {cpu}, with {backend}."
    )))
}
