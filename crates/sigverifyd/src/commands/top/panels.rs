//! Which figures are shown.

use std::fmt;

use ratatui::style::Color;
use sigverify_pipeline::{Outcome, SenderClass, Stage};

use super::figures::{count, percent, time};
use super::senders::Senders;
use super::table::{Row, Table};
use super::watch::STAGES;
use super::window::{Window, ratio};

/// A worker or a queue this full is shown as a warning.
const NEARLY_FULL: f64 = 0.9;

/// How many rows the panels that can be shortened may have.
#[derive(Clone, Copy)]
pub struct Detail {
    /// For each kind of drop.
    pub reasons: usize,
    pub senders: usize,
}

impl Detail {
    pub const ALL: Self = Self {
        reasons: usize::MAX,
        senders: 10,
    };
}

pub struct Panels {
    pub stages: Table,
    pub latency: Table,
    pub backlog: Table,
    pub outcomes: Table,
    pub destinations: Table,
    pub listeners: Table,
    /// Only a QUIC listener can have staked senders.
    pub classes: Option<Table>,
    pub senders: Table,
    pub workers: Table,
    pub verifier: Table,
}

impl Panels {
    pub fn new(window: &Window, senders: &Senders, detail: Detail) -> Self {
        let stages = STAGES.map(|stage| Row::new(stage, [count(window.stage_rate(stage))]));
        Self {
            stages: Table::new("Stage", &["TPS"], stages),
            latency: latency(window),
            backlog: backlog(window),
            outcomes: outcomes(window, detail.reasons),
            destinations: destinations(window),
            listeners: listeners(window),
            classes: classes(window),
            senders: senders.table(detail.senders),
            workers: workers(window),
            verifier: verifier(window),
        }
    }
}

impl fmt::Display for Panels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tables = [
            &self.stages,
            &self.latency,
            &self.outcomes,
            &self.backlog,
            &self.destinations,
            &self.workers,
            &self.verifier,
            &self.listeners,
        ];
        let mut tables = tables
            .into_iter()
            .chain(&self.classes)
            .chain([&self.senders]);
        tables.try_for_each(|table| write!(f, "\n{table}"))
    }
}

fn latency(window: &Window) -> Table {
    let rows = Stage::ALL.map(Stage::label).map(|stage| {
        let cells = [0.5, 0.99, 0.999].map(|quantile| time(window.latency(stage, quantile)));
        Row::new(stage, cells)
    });
    Table::new("Latency", &["p50", "p99", "p99.9"], rows)
}

fn share(label: impl Into<String>, share: Option<f64>) -> Row {
    Row::new(label, [percent(share)]).bar(share)
}

fn load(label: impl Into<String>, load: Option<f64>) -> Row {
    share(label, load).color_if(load >= Some(NEARLY_FULL), Color::Yellow)
}

fn backlog(Window { now, .. }: &Window) -> Table {
    let used = |used, all| ratio(now.sum(used), now.sum(all));
    let rows = [
        load(
            "sockets",
            used("socket_buffer_used_bytes", "socket_buffer_bytes"),
        ),
        load("pool", used("pool_used_bytes", "pool_bytes")),
        Row::new("packets", [count(now.sum("queue_depth"))]),
    ];
    Table::new("Backlog", &["now"], rows)
}

fn outcomes(window: &Window, max_reasons: usize) -> Table {
    let Window { now, increase } = window;
    let row = |label: &str, increase: f64, total: f64, color| {
        Row::new(label, [count(window.rate(increase)), count(total)])
            .color_if(increase > 0.0, color)
    };
    // Only the reasons that have occurred, the commonest first.
    let reasons = |name, color| {
        let (increases, totals) = (increase.by(name, "reason"), now.by(name, "reason"));
        let mut seen = Vec::from_iter(totals.0.into_iter().filter(|(_, total)| *total > 0.0));
        seen.sort_by(|a, b| b.1.total_cmp(&a.1));
        (seen.into_iter().take(max_reasons))
            .map(move |(why, total)| row(&format!("  {why}"), increases.of(why), total, color))
    };
    let [increases, totals] = [increase, now].map(|page| page.by("packets_total", "outcome"));
    let mut rows = Vec::new();
    for outcome in Outcome::ALL {
        // Red marks the outcomes that may have cost a valid transaction.
        let color = match outcome {
            Outcome::Forwarded => Color::Green,
            Outcome::Shed | Outcome::SendFailed => Color::Red,
            _ => Color::Yellow,
        };
        let label = outcome.label();
        rows.push(row(label, increases.of(label), totals.of(label), color));
        match outcome {
            Outcome::Malformed => rows.extend(reasons("malformed_packets_total", Color::Reset)),
            Outcome::Shed => rows.extend(reasons("shed_packets_total", Color::Reset)),
            Outcome::Refused => rows.extend(reasons("refused_packets_total", Color::Reset)),
            _ => {}
        }
    }
    let whole = |label, name, color| row(label, increase.sum(name), now.sum(name), color);
    rows.push(whole("kernel drops", "socket_drops_total", Color::Red));
    if now.sum("observing") + now.sum("would_drop_packets_total") > 0.0 {
        rows.push(whole(
            "would drop",
            "would_drop_packets_total",
            Color::Yellow,
        ));
        rows.extend(reasons("would_drop_packets_total", Color::Reset));
    }
    if now.sum("quic_refusals_total") > 0.0 {
        rows.push(whole("QUIC refusals", "quic_refusals_total", Color::Yellow));
        rows.extend(reasons("quic_refusals_total", Color::Reset));
    }
    Table::new("Outcome", &["per s", "total"], rows)
}

fn destinations(window: &Window) -> Table {
    let (Window { now, increase }, label) = (window, "destination");
    let all = increase.by("destination_packets_total", label);
    let sent = increase.by_where("destination_packets_total", label, &[("result", "sent")]);
    let icmp = increase.by("destination_icmp_errors_total", label);
    let failures = increase.by("destination_connection_failures_total", label);
    let queued = now.by("destination_queue_depth", label);
    let connections = now.by("destination_connections", label);
    let throttled = increase.by("destination_throttled_seconds_total", label);
    let rows = queued.keys().map(|url| {
        let (lost, errors) = (all.of(url) - sent.of(url), icmp.of(url) + failures.of(url));
        let connections = connections.0.get(url).copied();
        let rates = [sent.of(url), lost, errors].map(|increase| window.rate(increase));
        let figures = rates.into_iter().chain([Some(queued.of(url)), connections]);
        let is_failing = lost + errors > 0.0 || connections == Some(0.0);
        let throttled = connections.and(window.rate(throttled.of(url)));
        Row::new(url, figures.map(count).chain([percent(throttled)]))
            .color_if(throttled > Some(0.0), Color::Yellow)
            .color_if(is_failing, Color::Red)
    });
    let columns = ["sent/s", "lost/s", "errs/s", "queued", "conns", "thrtl"];
    Table::new("Destination", &columns, rows)
}

fn listeners(window: &Window) -> Table {
    let (Window { now, increase }, label) = (window, "listener");
    let all = increase.by("listener_packets_total", label);
    let staked = increase.by_where("listener_packets_total", label, &[("class", "staked")]);
    let throttled = increase.by("quic_throttled_streams_total", label);
    let connections = now.by("quic_connections", label);
    let urls = now.by("listener_packets_total", label);
    let rows = urls.keys().map(|url| {
        let connections = connections.0.get(url).copied();
        let cells = [
            count(window.rate(all.of(url))),
            percent(connections.and(ratio(staked.of(url), all.of(url)))),
            count(connections),
            count(connections.and(window.rate(throttled.of(url)))),
        ];
        Row::new(url, cells)
    });
    Table::new("Listener", &["recv/s", "staked", "conns", "thrtl/s"], rows)
}

fn classes(window: &Window) -> Option<Table> {
    let Window { now, increase } = window;
    let connections = now.by("quic_connections", "class");
    connections.keys().next()?;
    let rows = SenderClass::ALL.iter().map(|class| {
        let class = class.label();
        let rate = |name| window.rate(increase.by(name, "class").of(class));
        let outcomes = increase.by_where("class_packets_total", "outcome", &[("class", class)]);
        let lost = outcomes.of(Outcome::Shed.label()) + outcomes.of(Outcome::SendFailed.label());
        let figures = [
            rate("listener_packets_total"),
            window.rate(outcomes.of(Outcome::Forwarded.label())),
            window.rate(lost),
            Some(connections.of(class)),
            rate("quic_throttled_streams_total"),
        ];
        Row::new(class, figures.map(count)).color_if(lost > 0.0, Color::Red)
    });
    Some(Table::new(
        "Class",
        &["recv/s", "fwd/s", "lost/s", "conns", "thrtl/s"],
        rows,
    ))
}

fn workers(window: &Window) -> Table {
    let name = "worker_busy_seconds_total";
    let mut numbers = Vec::from_iter(window.now.by(name, "worker").keys());
    numbers.sort_by_key(|number| (number.len(), *number));
    // Many workers don't all fit on a screen.
    let mean = window.rate(window.increase.sum(name) / numbers.len() as f64);
    let mean = (numbers.len() > 4).then(|| load("mean", mean));
    let busy = window.increase.by(name, "worker");
    let each = (numbers.iter()).map(|&number| load(number, window.rate(busy.of(number))));
    Table::new("Worker", &["busy"], mean.into_iter().chain(each))
}

fn verifier(Window { now, increase }: &Window) -> Table {
    let [hits, misses, used, run] = [
        "hot_key_hits_total",
        "hot_key_misses_total",
        "lanes_used_total",
        "lanes_run_total",
    ]
    .map(|name| increase.sum(name));
    let rows = [
        share("cache hits", ratio(hits, hits + misses)),
        share("lanes used", ratio(used, run)),
        Row::new("hot keys", [count(now.sum("hot_key_tables"))]),
    ];
    Table::new("Verifier", &["now"], rows)
}
