//! Tables, and the places in a page where they go.

use anyhow::{Context, Result};

const OPEN: &str = "<!-- generated: ";
const CLOSE: &str = "<!-- end generated -->";

/// Replaces what stands between each pair of markers with the block that the first one names.
pub fn fill(page: &str, mut block: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let mut pieces = page.split(OPEN);
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once(" -->").context("a marker has no end")?;
        let (_, after) = rest
            .split_once(CLOSE)
            .with_context(|| format!("{name:?} must be followed by {CLOSE}"))?;
        let block = block(name).with_context(|| format!("cannot fill {name:?}"))?;
        filled += &format!("{OPEN}{name} -->\n{block}\n\n{CLOSE}{after}");
    }
    Ok(filled)
}

/// The first row is the heading. Columns with nothing under their heading are left out.
pub fn table(rows: &[Vec<String>]) -> String {
    let is_used = |&column: &usize| rows[1..].iter().any(|row| !row[column].is_empty());
    let columns: Vec<_> = (0..rows[0].len()).filter(is_used).collect();
    if columns.is_empty() {
        return "*No recorded run has measured this.*".to_owned();
    }
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = columns.iter().map(|&column| row[column].as_str()).collect();
        format!("| {} |", cells.join(" | "))
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(1, format!("|{}", "---|".repeat(columns.len())));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(page: &str) -> Result<String> {
        fill(page, |name| {
            (name == "a").then(|| "new".to_owned()).context("unknown")
        })
    }

    #[test]
    fn only_the_marked_text_changes() {
        let once = filled("x\n<!-- generated: a -->\nold\n<!-- end generated -->\ny").unwrap();
        assert_eq!(
            once,
            "x\n<!-- generated: a -->\nnew\n\n<!-- end generated -->\ny"
        );
        assert_eq!(filled(&once).unwrap(), once);
    }

    #[test]
    fn a_broken_marker_costs_no_prose() {
        assert!(filled("<!-- generated: b --><!-- end generated -->").is_err());
        assert!(
            filled("<!-- generated: a -->x<!-- generated: a --><!-- end generated -->").is_err()
        );
    }
}
