//! Fills the tables of `tables.txt`, which describes its own format, from the records.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::markdown;
use crate::numbers::figure;
use crate::record::{Record, cpu_name, text};

/// Renders the table `name` with one group of columns for each record.
pub fn render(definitions: &str, name: &str, records: &[Record]) -> Result<String> {
    let mut lines = definitions
        .lines()
        .skip_while(|line| line.strip_prefix("= ") != Some(name));
    lines
        .next()
        .context("benches/report/tables.txt has no such table")?;
    let lines = lines.take_while(|line| !line.is_empty());
    let lines: Vec<Vec<_>> = lines
        .map(|line| line.split('|').map(str::trim).collect())
        .collect();
    let [heading, usual_cells, rows @ ..] = &lines[..] else {
        bail!("a table needs a line of headings and a line of cells");
    };
    let width = heading.len() - 1;
    let mut table = vec![vec![heading[0].to_owned()]];
    for record in records {
        for (column, template) in heading[1..].iter().enumerate() {
            let mut title = fill(template, "", record)?.unwrap_or_default();
            if column == 0 {
                title = format!("{}: {title}", record.class.label);
            }
            table[0].push(title);
        }
    }
    for row in rows {
        let [key, label, own_cells @ ..] = &row[..] else {
            bail!("{row:?} needs a key and a label");
        };
        let templates = if own_cells.is_empty() {
            usual_cells
        } else {
            own_cells
        };
        ensure!(templates.len() == width, "{key} needs {width} cells");
        let mut cells = vec![String::new()];
        for record in records {
            // A row in an older form may have a ratio to another baseline. It lacks the first
            // cell's figure, and so none of it is shown.
            if fill(templates[0], key, record)?.is_some() {
                if cells[0].is_empty() {
                    cells[0] = fill(label, key, record)?.unwrap_or((*key).to_owned());
                }
                for template in templates {
                    cells.push(fill(template, key, record)?.unwrap_or_default());
                }
            } else {
                cells.resize(cells.len() + width, String::new());
            }
        }
        if !cells[0].is_empty() {
            table.push(cells);
        }
    }
    Ok(markdown::table(&table))
}

/// Replaces the placeholders of `template`. Returns `None` if the record lacks any of them.
fn fill(template: &str, key: &str, record: &Record) -> Result<Option<String>> {
    let template = template.replace('$', key);
    let mut pieces = template.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (placeholder, rest) = piece.split_once('}').context("a placeholder has no end")?;
        let words: Vec<_> = placeholder.split(' ').collect();
        let (name, path, format) = match words[..] {
            [name] => (name, "ratio", "spread"),
            [name, path] => (name, path, "figure"),
            [name, path, format] => (name, path, format),
            _ => bail!("{{{placeholder}}} has too many words"),
        };
        let (mut parent, mut value) = (&Value::Null, record.get(name));
        for field in path.split('.') {
            (parent, value) = (value, &value[field]);
        }
        let spread = [0, 1].map(|end| parent["spread"][end].as_f64().unwrap_or(f64::NAN));
        filled += &match (format, value.as_f64()) {
            _ if value.is_null() => return Ok(None),
            (_, None) => cpu_name(text(value)).to_owned(),
            ("figure", Some(number)) => figure(number),
            ("spread", Some(number)) => {
                let [low, high] = spread.map(figure);
                format!("{} ({low}–{high})", figure(number))
            }
            ("inverse", Some(number)) => figure(1e6 / number),
            ("percent", Some(number)) => format!("{}%", (number * 1e5).floor() / 1e3),
            _ => bail!("there is no format {format:?}"),
        };
        filled += rest;
    }
    Ok(Some(filled))
}

/// Says on which CPU and at which commit the rows of each class were recorded.
pub fn machines(records: &[Record]) -> String {
    let mut table = vec![
        ["Class", "CPU", "Commit", "Results"]
            .map(String::from)
            .to_vec(),
    ];
    for record in records {
        let mut runs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for row in record.rows() {
            let (part, commit) = (text(&row["part"]), &row["commit"]);
            let circumstances = record.get(part);
            // A partial run leaves a part with rows of several commits. The fewer rows are named.
            let siblings = || record.rows().iter().filter(|other| other["part"] == part);
            let alike = siblings()
                .filter(|other| other["commit"] == *commit)
                .count();
            let name = if 2 * alike > siblings().count() {
                part.to_owned()
            } else {
                text(&row["name"])
                    .split('/')
                    .take(2)
                    .collect::<Vec<_>>()
                    .join("/")
            };
            let commit = commit.as_str().unwrap_or(text(&circumstances["commit"]));
            let run = (cpu_name(text(&circumstances["cpu"])), commit);
            runs.entry(run).or_default().insert(format!("`{name}`"));
        }
        for ((cpu, commit), names) in runs {
            let names = names.into_iter().collect::<Vec<_>>().join(", ");
            table.push(vec![
                record.class.label.into(),
                cpu.into(),
                format!("`{commit}`"),
                names,
            ]);
        }
    }
    markdown::table(&table)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::CLASSES;

    #[test]
    fn only_what_was_measured_is_shown() {
        let new = json!({"results": [{"name": "a", "us": 2, "ratio": 10, "spread": [9, 11]}]});
        let old = json!({"results": [{"name": "a", "ratio": 5}, {"name": "b", "ratio": 5}]});
        let records = [(CLASSES[0], new), (CLASSES[2], old)]
            .map(|(class, json)| Record::parse(class, &json.to_string()).unwrap());
        let definition =
            "= t\nLoad | µs | Ratio | More\n{$ us} | {$} | {$ more}\na | A\nb | B\nc | C";
        assert_eq!(
            render(definition, "t", &records).unwrap(),
            "| Load | IFMA: µs | Ratio |\n|---|---|---|\n| A | 2.00 | 10.0 (9.00–11.0) |"
        );
        assert!(render(definition, "u", &records).is_err());
    }

    #[test]
    fn a_partial_run_does_not_claim_the_other_rows() {
        let row = |name, commit| json!({"name": name, "part": "p", "commit": commit});
        let json = json!({
            "results": [row("p/a", "old"), row("p/b", "old"), row("p/c/1", "new")],
            "parts": {"p": {"cpu": "X", "commit": "new"}},
        });
        let table = machines(&[Record::parse(CLASSES[0], &json.to_string()).unwrap()]);
        assert!(
            table.ends_with("| X | `new` | `p/c` |\n| IFMA | X | `old` | `p` |"),
            "{table}"
        );
    }
}
