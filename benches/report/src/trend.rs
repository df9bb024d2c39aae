//! The main ratios in every recorded run, from the history of `results.json`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::RESULTS;
use crate::draw::{Axis, Chart, Line, Mark, Plot};
use crate::numbers::{plain, whole};
use crate::results::{Record, Results};

type Pick = for<'a> fn(&'a Results, &str) -> Option<Record<'a>>;

fn git(root: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("git")
        .current_dir(root)
        .args(arguments)
        .output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git says: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}

pub fn plot(root: &Path, latest: Results) -> Result<Plot> {
    let shallow = git(root, &["rev-parse", "--is-shallow-repository"])?;
    ensure!(shallow.trim() == "false", "this clone is shallow");
    let commits = git(root, &["log", "--reverse", "--format=%H", "--", RESULTS])?;
    let at = |commit| Results::parse(&git(root, &["show", &format!("{commit}:./{RESULTS}")])?);
    let history = commits.lines().filter_map(|commit| at(commit).ok());
    let charts = charts(&Vec::from_iter(history.chain([latest])));
    Ok(Plot::charts("Each recorded run, by CPU", charts))
}

fn charts(history: &[Results]) -> Vec<Chart> {
    let by_name: Pick = |results, name| results.row(name);
    let dalek: Pick = |results, workload| results.verifier(workload, "vs-ed25519-dalek");
    let daemon = ["daemon/small-hot", "daemon/small-new"];
    let panels: [(_, _, _, &[_]); 3] = [
        (
            "verifier",
            "Verifier, × ed25519-dalek",
            dalek,
            &["hot-256", "new"],
        ),
        ("daemon", "UDP, × Agave", by_name, &daemon),
        ("quic", "QUIC in, × Agave", by_name, &["quic/in"]),
    ];
    let mut cpus = Vec::new();
    let chart = |(part, title, pick, rows): (&str, &str, Pick, &[&str])| {
        // A part's rows stay in the record while other parts, or other CPUs, are measured.
        let mut runs = Vec::from_iter(
            history
                .iter()
                .filter_map(|run| Some((run, run.part(part)?))),
        );
        // So do the rows that a partial run leaves out, with their earlier date.
        runs.retain(|(run, part)| {
            pick(run, rows[0])
                .is_some_and(|row| ["", part.text("date")].contains(&row.text("date")))
        });
        runs.sort_by_key(|(_, part)| part.text("date"));
        runs.dedup_by_key(|(_, part)| part.text("date"));
        for cpu in runs.iter().map(|(_, part)| part.text("cpu")) {
            if !cpus.contains(&cpu) {
                cpus.push(cpu);
            }
        }
        let mut lines = Vec::new();
        for (colour, cpu) in cpus.iter().enumerate() {
            for (row, keys) in rows.iter().zip(["hot", "new"]) {
                let on_cpu = (1..)
                    .zip(&runs)
                    .filter(|(_, run)| run.1.text("cpu") == *cpu);
                let marks = on_cpu.filter_map(|(number, (run, _))| {
                    Some(Mark::spread(number.into(), pick(run, row)?, "ratio"))
                });
                let line = Line::new(format!("{cpu}, {keys} keys"), colour, marks);
                lines.push(line.dashed(keys == "new"));
            }
        }
        let (x, y) = (Axis::at_marks("run", whole), Axis::linear(title, plain));
        Chart::new(x, y, lines)
    };
    panels.map(chart).into()
}

#[test]
fn no_line_joins_two_cpus_and_no_run_counts_twice() {
    let run = |(cpu, date): (&str, &str)| {
        let results = serde_json::json!({
            "results": [{"name": "quic/in", "ratio": 2}],
            "parts": {"quic": {"cpu": cpu, "date": date}},
        });
        Results::parse(&results.to_string()).unwrap()
    };
    let charts = charts(&[("a", "1"), ("a", "1"), ("b", "2"), ("a", "1"), ("a", "3")].map(run));
    let runs = |line: &Line| Vec::from_iter(line.marks.iter().map(|mark| mark.x));
    let lines = Vec::from_iter(charts[2].lines.iter().map(runs));
    assert_eq!(lines, [vec![1.0, 3.0], vec![2.0]]);
}
