//! Which figures are shown.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use ratatui::style::Color;
use sigverify_pipeline::{Outcome, SenderClass, Stage};

use super::figures::{count, percent, time};
use super::senders::Senders;
use super::table::{Row, Table};
use super::watch::STAGES;
use super::window::{Window, ratio, sum};
use crate::observe::By;
use crate::observe::figures::{Delivery, Figures, Fill, Traffic, Verifiers};

/// A worker or a queue this full is shown as a warning.
const NEARLY_FULL: f64 = 0.9;

/// How many rows the panels that can be shortened may have.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    /// The most reasons that are shown for each kind of drop.
    pub reasons: usize,
    pub senders: usize,
}

impl Detail {
    pub(crate) const ALL: Self = Self {
        reasons: usize::MAX,
        senders: 10,
    };
}

pub(crate) struct Panels {
    pub stages: Table,
    pub latency: Table,
    pub backlog: Table,
    pub outcomes: Table,
    pub destinations: Table,
    pub listeners: Table,
    /// `None` without a QUIC listener, since only those can have staked senders.
    pub classes: Option<Table>,
    pub senders: Table,
    pub workers: Table,
    pub verifier: Table,
}

impl Panels {
    pub(crate) fn new(window: &Window, senders: &Senders, detail: Detail) -> Self {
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
    let used = |fill: Fill| ratio(fill.used as f64, fill.size as f64);
    let rows = [
        load("sockets", used(now.socket_buffers)),
        load("pool", used(now.pools)),
        Row::new("packets", [count(now.queued as f64)]),
    ];
    Table::new("Backlog", &["now"], rows)
}

type Counts = fn(&Figures) -> &By<u64>;

fn one(counts: &By<u64>, label: &str) -> f64 {
    sum(counts.get(label).copied())
}

fn outcomes(window: &Window, max_reasons: usize) -> Table {
    let row = |label: &str, color, counter: &dyn Fn(&Figures) -> f64| {
        let cells = [count(window.rate(counter)), count(counter(window.now))];
        Row::new(label, cells).color_if(window.increase(counter) > 0.0, color)
    };
    // Only the reasons that have occurred, the commonest first.
    let reasons = |counts: Counts| {
        let mut seen: Vec<_> = counts(window.now)
            .iter()
            .filter(|(_, total)| **total > 0)
            .collect();
        seen.sort_by_key(|(_, total)| Reverse(**total));
        seen.into_iter().take(max_reasons).map(move |(reason, _)| {
            row(&format!("  {reason}"), Color::Reset, &|figures| {
                one(counts(figures), reason)
            })
        })
    };
    let mut rows = Vec::new();
    for outcome in Outcome::ALL {
        // Red marks the outcomes that may have cost a valid transaction.
        let color = match outcome {
            Outcome::Forwarded => Color::Green,
            Outcome::Shed | Outcome::SendFailed => Color::Red,
            _ => Color::Yellow,
        };
        let label = outcome.label();
        rows.push(row(label, color, &|figures| one(&figures.outcomes, label)));
        match outcome {
            Outcome::Malformed => rows.extend(reasons(|figures| &figures.malformed)),
            Outcome::Shed => rows.extend(reasons(|figures| &figures.shed)),
            Outcome::Refused => rows.extend(reasons(|figures| &figures.refused)),
            _ => {}
        }
    }
    rows.push(row("kernel drops", Color::Red, &|figures| {
        figures.socket_drops as f64
    }));
    let mut group = |label, is_always_shown, counts: Counts| {
        let all = |figures: &Figures| sum(counts(figures).values().copied());
        if is_always_shown || all(window.now) > 0.0 {
            rows.push(row(label, Color::Yellow, &all));
            rows.extend(reasons(counts));
        }
    };
    group("would drop", window.now.is_observing, |figures| {
        &figures.would_drop
    });
    group("QUIC refusals", false, |figures| &figures.quic_refusals);
    Table::new("Outcome", &["per s", "total"], rows)
}

fn destinations(window: &Window) -> Table {
    let rows = window.now.destinations.iter().map(|(url, now)| {
        let rate = |counter: fn(&Delivery) -> f64| {
            window.rate(|figures| figures.destinations.get(url).map_or(0.0, counter))
        };
        let (lost, errors) = (
            rate(|delivery| delivery.lost as f64),
            rate(|delivery| delivery.errors as f64),
        );
        let connections = now.connections.map(|connections| connections as f64);
        let figures = [
            rate(|delivery| delivery.sent as f64),
            lost,
            errors,
            Some(now.queued as f64),
            connections,
        ];
        let is_failing = lost > Some(0.0) || errors > Some(0.0) || now.connections == Some(0);
        let throttled = connections.and(rate(|delivery| delivery.throttled.as_secs_f64()));
        Row::new(
            url,
            figures.map(count).into_iter().chain([percent(throttled)]),
        )
        .color_if(throttled > Some(0.0), Color::Yellow)
        .color_if(is_failing, Color::Red)
    });
    let columns = ["sent/s", "lost/s", "errs/s", "queued", "conns", "thrtl"];
    Table::new("Destination", &columns, rows)
}

/// Sums a figure of the listeners' traffic. `None` stands for all listeners, or all classes.
fn traffic(
    url: Option<&str>,
    class: Option<SenderClass>,
    figure: fn(&Traffic) -> u64,
) -> impl Fn(&Figures) -> f64 {
    move |figures| {
        let listeners = figures.listeners.iter();
        let classes = listeners
            .filter(|(listener, _)| url.is_none_or(|url| url == *listener))
            .flat_map(|(_, classes)| classes);
        let chosen = classes.filter(|(label, _)| class.is_none_or(|class| class.label() == *label));
        sum(chosen.map(|(_, traffic)| figure(traffic)))
    }
}

fn is_quic(listener: &By<Traffic>) -> bool {
    listener
        .values()
        .any(|traffic| traffic.connections.is_some())
}

fn listeners(window: &Window) -> Table {
    let rows = window.now.listeners.iter().map(|(url, listener)| {
        let of = |class, figure| traffic(Some(url), class, figure);
        let received = |class| of(class, |traffic| traffic.received);
        let if_quic = |figure: Option<f64>| figure.filter(|_| is_quic(listener));
        let connections = of(None, |traffic| traffic.connections.unwrap_or(0))(window.now);
        let cells = [
            count(window.rate(received(None))),
            percent(if_quic(
                window.share(received(Some(SenderClass::Staked)), received(None)),
            )),
            count(if_quic(Some(connections))),
            count(if_quic(
                window.rate(of(None, |traffic| traffic.throttled_streams)),
            )),
        ];
        Row::new(url, cells)
    });
    Table::new("Listener", &["recv/s", "staked", "conns", "thrtl/s"], rows)
}

fn classes(window: &Window) -> Option<Table> {
    let rows = SenderClass::ALL.iter().map(|&class| {
        let of = |figure| traffic(None, Some(class), figure);
        let ended = |figures: &Figures, outcome: Outcome| {
            let outcomes = figures.classes.get(class.label());
            outcomes.map_or(0.0, |outcomes| one(outcomes, outcome.label()))
        };
        let lost = window
            .rate(|figures| ended(figures, Outcome::Shed) + ended(figures, Outcome::SendFailed));
        let figures = [
            window.rate(of(|traffic| traffic.received)),
            window.rate(|figures| ended(figures, Outcome::Forwarded)),
            lost,
            Some(of(|traffic| traffic.connections.unwrap_or(0))(window.now)),
            window.rate(of(|traffic| traffic.throttled_streams)),
        ];
        Row::new(class.label(), figures.map(count)).color_if(lost > Some(0.0), Color::Red)
    });
    let columns = ["recv/s", "fwd/s", "lost/s", "conns", "thrtl/s"];
    let has_quic = window.now.listeners.values().any(is_quic);
    has_quic.then(|| Table::new("Class", &columns, rows))
}

fn workers(window: &Window) -> Table {
    let workers = window.now.workers.len();
    let busy = |figures: &Figures, number: usize| {
        figures
            .workers
            .get(number)
            .map_or(0.0, Duration::as_secs_f64)
    };
    let mean = |figures: &Figures| {
        (0..workers)
            .map(|number| busy(figures, number))
            .sum::<f64>()
            / workers as f64
    };
    // Many workers don't all fit on a screen, so their mean comes first.
    let mean = (workers > 4).then(|| load("mean", window.rate(mean)));
    let each = (0..workers).map(|number| {
        load(
            number.to_string(),
            window.rate(|figures| busy(figures, number)),
        )
    });
    Table::new("Worker", &["busy"], mean.into_iter().chain(each))
}

fn verifier(window: &Window) -> Table {
    let increase = |counter: fn(Verifiers) -> u64| {
        window.increase(|figures| counter(figures.verifiers) as f64)
    };
    let (hits, misses) = (
        increase(|verifiers| verifiers.hits),
        increase(|verifiers| verifiers.misses),
    );
    let (used, run) = (
        increase(|verifiers| verifiers.lanes_used),
        increase(|verifiers| verifiers.lanes_run),
    );
    let rows = [
        share("cache hits", ratio(hits, hits + misses)),
        share("lanes used", ratio(used, run)),
        Row::new("hot keys", [count(window.now.verifiers.hot_keys as f64)]),
    ];
    Table::new("Verifier", &["now"], rows)
}
