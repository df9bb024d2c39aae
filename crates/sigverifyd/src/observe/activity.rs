//! The JSON answers of `/sources` and `/signatures/`. docs/runbook.md describes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sigverify_pipeline::{Clock, Nanos, Outcome, SenderStats, SignatureRecord};
use sigverify_runtime::Monitor;

const MAX_SOURCES: usize = 100;

/// A QUIC peer's weight is its share of the stake, in millionths.
const WHOLE_STAKE: f64 = 1e6;

#[derive(Deserialize, Serialize)]
pub(crate) struct Sources {
    pub uptime_seconds: f64,
    pub sources: Vec<Source>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Source {
    pub address: String,
    pub identity: Option<String>,
    pub stake_share: f64,
    listener: String,
    idle_seconds: f64,
    pub received: u64,
    pub would_drop: u64,
    pub outcomes: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub(crate) struct SignatureReport {
    signature: String,
    outcome: &'static str,
    verdict: Option<&'static str>,
    records: Vec<Record>,
    remembered_seconds: BTreeMap<&'static str, f64>,
}

#[derive(Serialize)]
struct Record {
    outcome: &'static str,
    verdict: &'static str,
    packets: u64,
    seconds_ago: f64,
    address: String,
    listener: String,
}

/// The seconds between two times, rounded down to milliseconds.
fn seconds(from: Nanos, to: Nanos) -> f64 {
    (to.saturating_sub(from) / 1_000_000) as f64 / 1e3
}

fn listener(monitor: &Monitor, number: usize) -> String {
    monitor.listeners()[number].endpoint().to_string()
}

pub(crate) fn sources(monitor: &Monitor) -> Sources {
    let now = monitor.clock().now();
    let source = |sender: SenderStats| Source {
        address: sender.address.to_string(),
        identity: sender
            .identity
            .map(|identity| bs58::encode(identity.key).into_string()),
        stake_share: sender
            .identity
            .map_or(0.0, |identity| f64::from(identity.weight) / WHOLE_STAKE),
        listener: listener(monitor, sender.listener),
        idle_seconds: seconds(sender.last_seen, now),
        received: sender.received,
        would_drop: sender.would_drop,
        outcomes: Outcome::ALL
            .map(|outcome| (outcome.label().into(), sender.ended(outcome)))
            .into(),
    };
    let senders = monitor.activity().busiest_senders(MAX_SOURCES, now);
    Sources {
        uptime_seconds: seconds(0, now),
        sources: senders.into_iter().map(source).collect(),
    }
}

/// `None` if `text` is not a signature in base58.
pub(crate) fn signature(monitor: &Monitor, text: &str) -> Option<SignatureReport> {
    let mut signature = [0; 64];
    bs58::decode(text)
        .onto(&mut signature)
        .ok()
        .filter(|&length| length == 64)?;
    let activity = monitor.activity();
    let found = activity.find_signature(&signature);
    let now = monitor.clock().now();
    let record = |found: &SignatureRecord| Record {
        outcome: found.outcome.label(),
        verdict: found.verdict.label(),
        packets: found.packets,
        seconds_ago: seconds(found.time, now),
        address: found.address.to_string(),
        listener: listener(monitor, found.listener),
    };
    let remembered = |outcome: Outcome| {
        let since = activity.forgotten_until(outcome).unwrap_or(0);
        (outcome.label(), seconds(since, now))
    };
    Some(SignatureReport {
        signature: text.into(),
        outcome: found
            .first()
            .map_or("unknown", |record| record.outcome.label()),
        verdict: found.first().map(|record| record.verdict.label()),
        records: found.iter().map(record).collect(),
        remembered_seconds: Outcome::ALL.map(remembered).into(),
    })
}
