//! What is known of the daemon, through its outages and restarts.

use std::collections::VecDeque;
use std::time::Duration;

use super::figures::percent;
use super::senders::Senders;
use super::table::shown;
use super::window::Window;
use crate::commands::remote::scraper::Scraper;
use crate::observe::figures::Figures;
use crate::observe::gain::Gain;

/// The stages whose rates are charted.
pub(crate) const STAGES: [&str; 3] = ["ingest", "verify", "forward"];

/// Readings kept, at one a column.
pub(crate) const HISTORY: u16 = 512;

/// The figures of the status, and unless that failed, the body of `/sources`.
pub(crate) struct Reading(anyhow::Result<Figures>, Option<anyhow::Result<Vec<u8>>>);

impl Reading {
    pub(crate) fn take(scraper: &Scraper) -> Self {
        let page = scraper.status().map(|status| status.figures);
        let sources = page.is_ok().then(|| scraper.read_beside("sources"));
        Self(page, sources)
    }
}

pub(crate) struct Watch {
    name: String,
    /// The last good reading.
    page: Option<Figures>,
    /// The one before it, unless an outage or a restart lies between them.
    before: Option<Figures>,
    /// Why the last reading failed, if it did.
    failure: Option<String>,
    restarts: u64,
    pub senders: Senders,
    /// The rates of [`STAGES`], the newest first.
    pub history: VecDeque<[Option<f64>; STAGES.len()]>,
}

impl Watch {
    pub(crate) fn new(name: String) -> Self {
        Self {
            name,
            page: None,
            before: None,
            failure: None,
            restarts: 0,
            senders: Senders::default(),
            history: VecDeque::new(),
        }
    }

    pub(crate) fn update(&mut self, Reading(page, sources): Reading) {
        self.record(page);
        self.senders.record(sources);
    }

    pub(crate) fn record(&mut self, reading: anyhow::Result<Figures>) {
        self.before = None;
        match reading {
            Err(error) => self.failure = Some(format!("{error:#}")),
            Ok(page) => {
                // A rate across an outage would be an average, or span two processes.
                let follows_on = self.failure.take().is_none();
                match self.page.take() {
                    Some(last) if has_restarted(&last, &page) => self.restarts += 1,
                    Some(last) if follows_on => self.before = Some(last),
                    _ => {}
                }
                self.page = Some(page);
            }
        }
        let rates = STAGES.map(|stage| self.window()?.stage_rate(stage));
        self.history.push_front(rates);
        self.history.truncate(HISTORY.into());
    }

    /// During an outage this has the last totals, and no rates.
    pub(crate) fn window(&self) -> Option<Window<'_>> {
        let (now, before) = (self.page.as_ref()?, self.before.as_ref());
        Some(Window { now, before })
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        let name = &self.name;
        if let Some(failure) = &self.failure {
            return Some(format!("DOWN {name}: {failure}"));
        }
        let stalled = self.page.as_ref()?.stalled_threads;
        (stalled > 0).then(|| format!("STALLED {name}: {stalled} of its packet threads"))
    }

    pub(crate) fn headline(&self) -> String {
        let name = &self.name;
        let Some(page) = &self.page else {
            return format!("waiting for {name}");
        };
        let build = &page.build;
        let [version, backend, io, rule] =
            [&build.version, &build.backend, &build.io, &build.rule].map(|text| shown(text));
        let uptime = Duration::from_secs(page.uptime.as_secs());
        let uptime = humantime::format_duration(uptime);
        let restarts = match self.restarts {
            0 => String::new(),
            count => format!(" (restart {count})"),
        };
        let mode = if page.is_observing { "  OBSERVING" } else { "" };
        format!("{name}{mode}  up {uptime}{restarts}  {backend} {io} {rule}  v{version}")
    }
}

/// What the daemon has done for the validator since its start, and in the last leader window.
pub(crate) fn gain_line(figures: &Figures) -> String {
    let shares = |gain: &Gain| [gain.share_kept_out(), gain.share_of_fees_forwarded()].map(percent);
    let [kept_out, fees] = shares(&figures.gain);
    let cause = figures.gain.main_cause();
    let cause = cause.map_or(String::new(), |cause| format!(" (most: {})", shown(cause)));
    let window = figures.last_leader_window.as_ref();
    let window = window.map_or(String::new(), |window| {
        format!("  Last lead {}", shares(&window.gain).join(", "))
    });
    format!("Kept out {kept_out}{cause}  Fees through {fees}{window}")
}

fn has_restarted(last: &Figures, next: &Figures) -> bool {
    next.uptime < last.uptime || next.received < last.received
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(uptime: u64, received: u64) -> anyhow::Result<Figures> {
        Ok(Figures {
            uptime: Duration::from_secs(uptime),
            received,
            stages: [("ingest".into(), vec![(None, received)])].into(),
            ..Figures::default()
        })
    }

    #[test]
    fn no_rate_spans_a_restart_or_an_outage() {
        let mut watch = Watch::new("here".into());
        for (reading, rate) in [
            (page(10, 1000), None),
            (page(12, 1200), Some(100.0)),
            (page(1, 5000), None),
            (page(2, 5050), Some(50.0)),
            (page(3, 10), None),
            (Err(anyhow::anyhow!("no answer")), None),
            (page(9, 900), None),
            (page(10, 900), Some(0.0)),
        ] {
            let failed = reading.is_err();
            watch.record(reading);
            assert_eq!(watch.history[0][0], rate);
            assert_eq!(watch.trouble().is_some(), failed);
        }
        assert_eq!(watch.restarts, 2);
    }
}
