//! Agave's verify stage, with and without the patch.

use super::Section;
use crate::markdown;
use crate::results::{Record, Results};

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
        let avx2 = results.row(&format!("inside-agave/{name}/avx2"));
        let avx2 = avx2.map(Record::ratio).unwrap_or_default();
        Some([workload.to_owned(), stock, patched, row.ratio(), avx2])
    });
    let table = markdown::table(
        "Workload | Stock, µs a packet | Patched, µs | Ratio | Ratio with `SIGVERIFY_TPU=avx2`",
        rows,
    )?;
    let (cpu, backend) = (results.part("inside-agave")?.text("cpu"), results.backend());
    let baseline = results.row("inside-agave/saturated-new")?.text("baseline");
    Some(Section::text(format!(
        "{table}\n\nMeasured against {baseline}, on {cpu}, which has {backend}."
    )))
}
