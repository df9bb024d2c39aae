//! The busiest senders, from a daemon's `/sources`.

use anyhow::anyhow;
use ratatui::style::Color;
use sigverify_pipeline::Outcome::{self, *};

use super::figures::{count, small_percent};
use super::table::{Row, Table};
use super::window::ratio;
use crate::commands::output::printable;
use crate::observe::activity::{Source, Sources};

/// More than any daemon lists.
const MAX_SOURCES: usize = 1000;
const ADDRESS_CHARS: usize = 24;
const IDENTITY_CHARS: usize = 8;

const COLUMNS: [&str; 7] = [
    "stake", "per s", "fwd", "invalid", "repeat", "refused", "lost",
];

/// The outcomes that each of the last columns sums.
const OUTCOMES: [&[Outcome]; 5] = [
    &[Forwarded],
    &[Malformed, BadSignature],
    &[Duplicate],
    &[Refused],
    &[Shed, SendFailed],
];

/// The last two readings.
#[derive(Default)]
pub(crate) struct Senders {
    now: Option<anyhow::Result<Sources>>,
    before: Option<Sources>,
}

impl Senders {
    /// Takes the body of the answer, or `None` if the daemon is down.
    pub(crate) fn record(&mut self, body: Option<anyhow::Result<Vec<u8>>>) {
        let parse = |body: Vec<u8>| {
            let parsed = serde_json::from_slice::<Sources>(&body).ok();
            parsed
                .filter(|list| list.sources.len() <= MAX_SOURCES)
                .ok_or_else(|| anyhow!("its answer is not a list of senders"))
        };
        self.before = self.now.take().and_then(Result::ok);
        self.now = body.map(|body| body.and_then(parse));
    }

    pub(crate) fn table(&self, max_rows: usize) -> Table {
        let rows = match &self.now {
            None => Vec::new(),
            Some(Err(error)) => {
                let lines = [
                    format!("/sources: {error:#}"),
                    "from another host, it needs activity.allow_remote".into(),
                ];
                lines.map(|line| Row::new(line, [""; 0])).into()
            }
            Some(Ok(now)) => {
                let mut rated: Vec<_> = now
                    .sources
                    .iter()
                    .map(|source| (self.rate(now, source), source))
                    .collect();
                rated.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)));
                rated.into_iter().take(max_rows).map(row).collect()
            }
        };
        Table::new("Sender", &COLUMNS, rows)
    }

    /// A sender's packets a second, which is unknown for a sender that is new to the list, or whose
    /// counts have started again.
    fn rate(&self, now: &Sources, source: &Source) -> Option<f64> {
        let before = self.before.as_ref()?;
        let earlier = before.sources.iter().find(|other| {
            other.identity == source.identity
                && (other.identity.is_some() || other.address == source.address)
        })?;
        let increase = source.received.checked_sub(earlier.received)?;
        ratio(increase as f64, now.uptime_seconds - before.uptime_seconds)
    }
}

fn row((rate, source): (Option<f64>, &Source)) -> Row {
    let start = |text: &str, chars| printable(text).chars().take(chars).collect::<String>();
    let mut label = start(&source.address, ADDRESS_CHARS);
    if let Some(identity) = &source.identity {
        label += &format!(" {}", start(identity, IDENTITY_CHARS));
    }
    let mut totals = OUTCOMES.map(|outcomes| {
        let counts = outcomes
            .iter()
            .filter_map(|outcome| source.outcomes.get(outcome.label()));
        counts.fold(0.0, |sum, &count| sum + count as f64)
    });
    let [forwarded, invalid, ..] = &mut totals;
    *invalid += source.would_drop as f64;
    // Under --observe, the forwarded packets include invalid ones.
    let is_mostly_invalid = *invalid > *forwarded - source.would_drop as f64;
    let stake = small_percent(source.identity.is_some().then_some(source.stake_share));
    let cells = [stake, count(rate)].into_iter().chain(totals.map(count));
    Row::new(label, cells).color_if(is_mostly_invalid, Color::Yellow)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fastest_sender_comes_first_and_its_name_stays_text() {
        let mut senders = Senders::default();
        for (uptime, received) in [(1, 100), (3, 500)] {
            let source = |address, identity: Option<&str>, received| {
                json!({
                    "address": address, "identity": identity, "stake_share": 0.0012, "listener": "",
                    "would_drop": 5,
                    "idle_seconds": 0, "received": received, "outcomes": {"shed": 3, "send_failed": 4},
                })
            };
            let sources = [
                source("10.0.0.1", None, 9000),
                source("\x1b[2J", Some("123456789"), received),
            ];
            let body = json!({"uptime_seconds": uptime, "sources": sources});
            senders.record(Some(Ok(body.to_string().into())));
        }
        let table = senders.table(1).to_string();
        let words: Vec<_> = table
            .lines()
            .skip(1)
            .flat_map(str::split_whitespace)
            .collect();
        assert_eq!(words.join(" "), r"\u{1b}[2J 12345678 0.120% 200 0 5 0 0 7");
    }
}
