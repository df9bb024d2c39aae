//! Which targets the recorded results meet. This is printed, and stays out of the docs.

use crate::numbers::{figure, plain};
use crate::results::{Record, Results};

/// One line for each result that has a target.
pub fn write(results: &Results) -> String {
    let rows = results.rows().filter(|row| !row.number("target").is_nan());
    String::from_iter(rows.map(|row| {
        let (name, ratio) = (row.text("name"), figure(row.number("ratio")));
        format!("{name:<52} {ratio:>7}  {}\n", outcome(row))
    }))
}

/// A target is what a ratio must reach, and an aim is what the code is tuned towards.
fn outcome(row: Record) -> String {
    let [ratio, target, aim] = ["ratio", "target", "aim"].map(|key| row.number(key));
    let verdict = match (ratio >= target, row.spread()[1] >= target) {
        (true, _) => "met",
        (false, true) => "MISSED, within the spread",
        (false, false) => "MISSED",
    };
    let mut outcome = format!("target {}: {verdict}", plain(target));
    if !aim.is_nan() {
        let verdict = if ratio >= aim { "met" } else { "not met" };
        outcome += &format!("; aim {}: {verdict}", plain(aim));
    }
    outcome
}

#[test]
fn a_miss_is_called_a_miss() {
    for (ratio, expected) in [
        (5.0, "target 4: met; aim 5: met"),
        (4.0, "target 4: met; aim 5: not met"),
        (3.9, "target 4: MISSED, within the spread; aim 5: not met"),
        (3.0, "target 4: MISSED; aim 5: not met"),
    ] {
        let spread = [ratio - 0.2, ratio + 0.2];
        let json = serde_json::json!({"results": [
            {"name": "a", "ratio": ratio, "spread": spread, "target": 4, "aim": 5},
            {"name": "without a target", "ratio": ratio},
        ]});
        let card = write(&Results::parse(&json.to_string()).unwrap());
        assert!(card.ends_with(&format!("  {expected}\n")), "{card}");
    }
}
