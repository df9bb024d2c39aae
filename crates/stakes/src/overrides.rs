//! The file that Agave takes as `--staked-nodes-overrides`.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;

use crate::{Lamports, parse_key};

const EXPECTED: &str = "expected `staked_map_id:`, and indented under it, lines of `KEY: LAMPORTS`";

/// Fewer SOL than this exist, so an amount that was written in SOL by mistake is always below it.
const LAMPORTS_PER_SOL: u64 = 1_000_000_000;

/// Room for 50,000 entries, ten times the staked nodes of any cluster.
const MAX_BYTES: usize = 4 << 20;

const MAX_WARNINGS: usize = 10;

/// The YAML parser's time for each token grows with the depth of brackets, so their number is
/// limited.
const MAX_BRACKETS: usize = 256;

/// The YAML parser holds every item in memory. An entry takes one or two separators.
const MAX_SEPARATORS: usize = 200_000;

/// The content of an overrides file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// The stakes, as Agave reads them.
    pub lamports: Lamports,
    /// Likely mistakes that Agave accepts in silence. Each starts with its line,
    /// as in `line 3: `, and does not name the file.
    pub warnings: Vec<String>,
}

impl Overrides {
    /// Reads YAML with a `staked_map_id` map from base58 keys to lamports.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = &sigverify_files::plain_spacing(text);
        let lamports = parse_lamports(text)?;
        let warnings = warnings(text, &lamports);
        Ok(Self { lamports, warnings })
    }
}

#[derive(Deserialize)]
struct File {
    #[serde(deserialize_with = "Option::deserialize")]
    staked_map_id: Option<BTreeMap<String, u64>>,
}

fn parse_lamports(text: &str) -> anyhow::Result<Lamports> {
    ensure!(text.len() <= MAX_BYTES, "too large for an overrides file");
    check_complexity(text)?;
    let file: File = serde_norway::from_str(text).map_err(|error| {
        let error = error.to_string().replace(char::is_control, " ");
        anyhow!("{error:.200}; {EXPECTED}")
    })?;
    let entry = |(key, lamports): (String, u64)| {
        let context = || format!("{:?} is not a public key in base58", format!("{key:.60}"));
        Ok((parse_key(&key).with_context(context)?, lamports))
    };
    file.staked_map_id
        .into_iter()
        .flatten()
        .map(entry)
        .collect()
}

/// Refuses, before parsing, text on which the parser would spend much time or memory.
fn check_complexity(text: &str) -> anyhow::Result<()> {
    let (mut brackets, mut separators) = (0, 0);
    for (number, line) in (1..).zip(text.lines()) {
        // A `#` may be inside a string. If a quote follows it, the rest of the line counts as code.
        let (code, comment) = split_comment(line);
        let is_comment = !comment.contains(['"', '\'']);
        let code = if is_comment { code } else { line };
        brackets += code.matches(['[', '{']).count();
        separators += code.matches(['-', ',', '?', ':']).count();
        ensure!(
            brackets <= MAX_BRACKETS && separators <= MAX_SEPARATORS,
            "line {number}: too many brackets or items for an overrides file; {EXPECTED}"
        );
    }
    Ok(())
}

fn split_comment(line: &str) -> (&str, &str) {
    let mut hashes = line.match_indices('#').map(|(at, _)| at);
    let start = hashes.find(|&at| at == 0 || line[..at].ends_with([' ', '\t']));
    line.split_at(start.unwrap_or(line.len()))
}

/// The parser gives no line numbers, so this finds each public key in the text, and compares
/// it with what the parser made of it.
fn warnings(text: &str, lamports: &Lamports) -> Vec<String> {
    let keys = (1..).zip(text.lines()).flat_map(|(number, line)| {
        let words = split_comment(line)
            .0
            .split(|c: char| !c.is_ascii_alphanumeric());
        words.filter_map(move |word| Some((number, word, parse_key(word)?)))
    });
    let last_lines: HashMap<_, _> = keys.clone().map(|(number, _, key)| (key, number)).collect();
    let mut last_seen = HashMap::new();
    let mut mistakes = keys.filter_map(|(number, word, key)| {
        let mistake = match (lamports.get(&key), last_seen.insert(key, number)) {
            (None, _) => "is ignored, because it is not indented under `staked_map_id:`".into(),
            (Some(amount), Some(earlier)) => {
                format!("is also on line {earlier}; only the amount {amount} counts")
            }
            (Some(amount @ 1..LAMPORTS_PER_SOL), None) if last_lines[&key] == number => format!(
                "gets less than one SOL, because amounts are in lamports; \
                 for {amount} SOL, write {amount}000000000"
            ),
            _ => return None,
        };
        Some((number, format!("line {number}: {word} {mistake}")))
    });
    let first = mistakes.by_ref().take(MAX_WARNINGS);
    let mut warnings: Vec<_> = first.map(|(_, warning)| warning).collect();
    if let Some((number, _)) = mistakes.next() {
        let count = 1 + mistakes.count();
        warnings.push(format!(
            "line {number}: {count} more such warnings from here on"
        ));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZEROS: &str = "11111111111111111111111111111111";

    #[test]
    fn any_spelling_of_the_map_is_read() {
        let expected = Lamports::from([([0; 32], u64::MAX)]);
        for text in [
            format!("# ours\nstaked_map_id:\n  {ZEROS}: {}\n", u64::MAX),
            format!("---\nstaked_map_id: {{\"{ZEROS}\": {}}}", u64::MAX),
        ] {
            assert_eq!(parse_lamports(&text).unwrap(), expected, "{text}");
        }
        assert!(parse_lamports("staked_map_id:\n").unwrap().is_empty());
    }

    #[test]
    fn likely_mistakes_get_a_warning_with_their_line() {
        let sol = LAMPORTS_PER_SOL;
        for (entries, amount, warning) in [
            (
                format!("  {ZEROS}: 5000"),
                Some(5000),
                "line 2: @ gets less than one SOL",
            ),
            (format!("\n{ZEROS}: {sol}"), None, "line 3: @ is ignored"),
            (
                format!("  {ZEROS}: 7{sol}\n  '{ZEROS}': {sol}"),
                Some(sol),
                "line 3: @ is also on line 2; only the amount 1000000000 counts",
            ),
            (
                format!("  {ZEROS}: {sol}\n  {ZEROS}: 1"),
                Some(1),
                "line 3: @ is also on line 2; only the amount 1 counts",
            ),
        ] {
            let overrides = Overrides::parse(&format!("staked_map_id:\n{entries}")).unwrap();
            assert_eq!(overrides.lamports.get(&[0; 32]).copied(), amount);
            assert_eq!(overrides.warnings.len(), 1, "{overrides:?}");
            assert!(overrides.warnings[0].starts_with(&warning.replace('@', ZEROS)));
        }
        for amount in [0, sol] {
            let text = format!("# {ZEROS}: 1\nstaked_map_id:\n  {ZEROS}: {amount} # {ZEROS}");
            assert_eq!(Overrides::parse(&text).unwrap().warnings, [""; 0]);
        }
    }

    #[test]
    fn a_large_file_is_read_and_its_warnings_are_few() {
        let entry = |number: u16| {
            let key = bs58::encode(number.to_be_bytes().repeat(16)).into_string();
            format!("  {key}: 5 # [{number}]\n")
        };
        let text = "staked_map_id:\n".to_owned() + &(0..1000).map(entry).collect::<String>();
        let overrides = Overrides::parse(&text).unwrap();
        assert_eq!(
            (overrides.lamports.len(), overrides.warnings.len()),
            (1000, 11)
        );
        assert!(overrides.warnings[10].starts_with("line 12: 990 more"));
    }

    #[test]
    fn endless_nesting_is_refused_before_it_is_parsed() {
        for unit in ["[", "{", "[ # ]\n", "[\"]\",", "[\" #\",", "- - "] {
            let error = parse_lamports(&unit.repeat(200_000))
                .unwrap_err()
                .to_string();
            assert!(error.contains("too many brackets"), "{unit}: {error}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, problem) in [
            (String::new(), "staked_map_id"),
            (format!("{ZEROS}: 5"), "staked_map_id"),
            (format!("staked_map_id:\n  {ZEROS}: -5"), "line 2"),
            ("staked_map_id:\n  abc: 5".into(), "\"abc\" is not"),
        ] {
            let error = parse_lamports(&text).unwrap_err().to_string();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }
}
