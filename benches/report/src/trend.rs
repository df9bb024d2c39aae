//! The main ratios in every committed run, from the history of the records.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::plots::{self, Lines, Panel};
use crate::record::{CLASSES, Record, cpu_name, text};

const RATIOS: [(&str, &str); 4] = [
    (
        "verifier/hot-256/@-vs-ed25519-dalek",
        "hot keys, × ed25519-dalek",
    ),
    (
        "verifier/new/@-vs-ed25519-dalek",
        "new keys, × ed25519-dalek",
    ),
    ("daemon/small-hot", "UDP, × Agave"),
    ("quic/through", "QUIC in and out, × Agave"),
];

fn git(root: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("git")
        .current_dir(root)
        .args(arguments)
        .output();
    let output = output.context("cannot run git; install it")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git says: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}

pub fn draw(root: &Path) -> Result<String> {
    let mut history = Vec::new();
    for class in CLASSES {
        let path = class.path();
        let log = [
            "log",
            "--reverse",
            "--diff-filter=AM",
            "--format=%H",
            "--",
            &path,
        ];
        for commit in git(root, &log)?.lines() {
            let json = git(root, &["show", &format!("{commit}:./{path}")])?;
            history.push(Record::parse(class, &json)?);
        }
    }
    plots::draw(&RATIOS.map(|(name, y_title)| Panel {
        x_title: "run on that CPU",
        y_title,
        lines: lines(&history, name),
    }))
}

/// Returns a line for each CPU. A row stays in the record while other rows are measured anew, so
/// it counts only the first time that it is seen.
fn lines(history: &[Record], name: &str) -> Lines {
    let (mut lines, mut seen) = (Lines::new(), BTreeSet::new());
    for record in history {
        let row = record.get(name);
        if let Some(ratio) = row["ratio"].as_f64()
            && seen.insert(row.to_string())
        {
            let cpu = cpu_name(text(&record.get(text(&row["part"]))["cpu"]));
            let line = lines.entry(cpu.to_owned()).or_default();
            line.push((line.len() as f64 + 1.0, ratio));
        }
    }
    lines
}

#[test]
fn no_line_joins_two_cpus_and_no_run_counts_twice() {
    let history = [("a", 2), ("a", 2), ("b", 3), ("a", 4)].map(|(cpu, ratio)| {
        let json = serde_json::json!({
            "results": [{"name": "quic/in", "part": "quic", "ratio": ratio}],
            "parts": {"quic": {"cpu": cpu}},
        });
        Record::parse(CLASSES[0], &json.to_string()).unwrap()
    });
    let lines = lines(&history, "quic/in");
    assert_eq!(lines["a"], [(1.0, 2.0), (2.0, 4.0)]);
    assert_eq!(lines["b"], [(1.0, 3.0)]);
}
