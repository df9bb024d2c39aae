//! One reading of the metrics, from Prometheus's text format.

use std::collections::BTreeMap;

use anyhow::ensure;

use crate::commands::output::printable;

/// More than any daemon has.
const MAX_SERIES: usize = 10_000;
const MAX_LABELS: usize = 16;
const MAX_LABEL_CHARS: usize = 80;

/// Names and values. The values are safe to print.
type Labels = Vec<(String, String)>;

/// Series by their names, without the `sigverify_` prefix.
#[derive(Clone, Debug, Default)]
pub struct Scrape(BTreeMap<String, BTreeMap<Labels, f64>>);

impl Scrape {
    /// Skips the lines that it can't read, and other programs' metrics.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut page = Self::default();
        for (count, (name, labels, value)) in text.lines().filter_map(sample).enumerate() {
            ensure!(count < MAX_SERIES, "its page has over {MAX_SERIES} series");
            page.0.entry(name.into()).or_default().insert(labels, value);
        }
        ensure!(
            page.0.contains_key("uptime_seconds"),
            "its page is not sigverifyd's metrics"
        );
        Ok(page)
    }

    /// How much each series has increased. One that is new started from zero.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut increase = self.clone();
        for (name, family) in &mut increase.0 {
            for (labels, value) in family {
                let before = earlier.0.get(name).and_then(|family| family.get(labels));
                *value = (*value - before.unwrap_or(&0.0)).max(0.0);
            }
        }
        increase
    }

    pub fn sum(&self, name: &str) -> f64 {
        // `Iterator::sum` would give -0.0 for no series, which prints with its sign.
        self.series(name).fold(0.0, |sum, (_, value)| sum + value)
    }

    /// The sums for each value of `label`.
    pub fn by(&self, name: &str, label: &str) -> Sums<'_> {
        self.by_where(name, label, &[])
    }

    /// The same, among the series that have all of the `wanted` labels.
    pub fn by_where(&self, name: &str, label: &str, wanted: &[(&str, &str)]) -> Sums<'_> {
        let mut sums = BTreeMap::new();
        for (labels, value) in self.series(name) {
            let find = |name: &str| Some(labels.iter().find(|(own, _)| own == name)?.1.as_str());
            if let Some(key) = find(label)
                && wanted.iter().all(|&(name, text)| find(name) == Some(text))
            {
                *sums.entry(key).or_default() += value;
            }
        }
        Sums(sums)
    }

    fn series(&self, name: &str) -> impl Iterator<Item = (&Labels, &f64)> + use<'_> {
        self.0.get(name).into_iter().flatten()
    }
}

pub struct Sums<'a>(pub BTreeMap<&'a str, f64>);

impl<'a> Sums<'a> {
    pub fn of(&self, key: &str) -> f64 {
        self.0.get(key).copied().unwrap_or(0.0)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }
}

fn sample(line: &str) -> Option<(&str, Labels, f64)> {
    let line = line.strip_prefix("sigverify_")?;
    let (name, rest) = line.split_at(line.find(['{', ' '])?);
    let (labels, rest) = match rest.strip_prefix('{') {
        Some(inside) => labels(inside)?,
        None => (Labels::new(), rest),
    };
    let value: f64 = rest.split_whitespace().next()?.parse().ok()?;
    let is_sane = (0.0..=u64::MAX as f64).contains(&value);
    is_sane.then_some((name, labels, value))
}

/// Reads up to the closing brace, and returns what follows it too.
fn labels(mut text: &str) -> Option<(Labels, &str)> {
    let mut labels = Labels::new();
    while labels.len() <= MAX_LABELS {
        text = text.trim_start_matches([',', ' ']);
        if let Some(rest) = text.strip_prefix('}') {
            return Some((labels, rest));
        }
        let (name, quoted) = text.split_once("=\"")?;
        let (mut chars, mut value) = (quoted.chars(), String::new());
        loop {
            value.push(match chars.next()? {
                '"' => break,
                '\\' => chars.next().map(|c| if c == 'n' { '\n' } else { c })?,
                other => other,
            });
        }
        let shown = String::from_iter(printable(&value).chars().take(MAX_LABEL_CHARS));
        labels.push((name.into(), shown));
        text = chars.as_str();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(lines: &str) -> Scrape {
        Scrape::parse(&format!("sigverify_uptime_seconds 1\n{lines}")).unwrap()
    }

    #[test]
    fn labels_may_hold_anything_and_come_out_printable() {
        let page = page("sigverify_a{k=\"x\\\",} \\\\\\n\x1b[2J\u{9b}\u{202e}\",j=\"1\",} 2.5 17");
        let sums = page.by_where("a", "k", &[("j", "1")]);
        assert_eq!(sums.of(r#"x",} \\n\u{1b}[2J\u{9b}\u{202e}"#), 2.5);
    }

    #[test]
    fn lines_that_make_no_sense_are_skipped() {
        let bad = ["a NaN", "a +Inf", "a -1", "a", "a{k=\"1", "a{k=\"\\", "a{"];
        let lines = bad.map(|line| format!("sigverify_{line}\n")).concat();
        assert_eq!(page(&(lines + "sigverify_a{} 3\na 9")).sum("a"), 3.0);
    }

    #[test]
    fn a_foreign_or_endless_page_is_refused() {
        assert!(Scrape::parse("node_load1 0.5\n").is_err());
        assert!(Scrape::parse(&"sigverify_uptime_seconds 1\n".repeat(MAX_SERIES + 1)).is_err());
    }
}
