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
        let (_, after) = (rest.split_once(CLOSE))
            .with_context(|| format!("{name:?} must be followed by {CLOSE}"))?;
        let block = block(name).with_context(|| format!("cannot fill {name:?}"))?;
        filled += &format!("{OPEN}{name} -->\n{block}\n\n{CLOSE}{after}");
    }
    Ok(filled)
}

/// `heading` has its cells between bars. A table without rows is `None`.
pub fn table<const N: usize>(
    heading: &str,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<String> {
    assert_eq!(heading.split('|').count(), N, "{heading}");
    let rows = rows.into_iter();
    let rows = String::from_iter(rows.map(|cells| format!("\n| {} |", cells.join(" | "))));
    (!rows.is_empty()).then(|| format!("| {heading} |\n|{}{rows}", "---|".repeat(N)))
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
