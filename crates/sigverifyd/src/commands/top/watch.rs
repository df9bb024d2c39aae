//! What is known of the daemon, through its outages and restarts.

use std::collections::VecDeque;
use std::time::Duration;

use super::senders::Senders;
use super::window::Window;
use crate::commands::remote::scrape::Scrape;
use crate::commands::remote::scraper::Scraper;

/// The stages whose rates are charted.
pub const STAGES: [&str; 3] = ["ingest", "verify", "forward"];

/// Readings kept, at one a column.
pub const HISTORY: u16 = 512;

/// The metrics, and unless they failed, the body of `/sources`.
pub struct Reading(anyhow::Result<Scrape>, Option<anyhow::Result<Vec<u8>>>);

impl Reading {
    pub fn take(scraper: &Scraper) -> Self {
        let page = scraper.read();
        let sources = page.is_ok().then(|| scraper.read_beside("sources"));
        Self(page, sources)
    }
}

pub struct Watch {
    name: String,
    /// The last good reading.
    page: Option<Scrape>,
    increase: Scrape,
    /// Why the last reading failed, if it did.
    failure: Option<String>,
    restarts: u64,
    pub senders: Senders,
    /// The rates of [`STAGES`], the newest first.
    pub history: VecDeque<[Option<f64>; STAGES.len()]>,
}

impl Watch {
    pub fn new(name: String) -> Self {
        Self {
            name,
            page: None,
            increase: Scrape::default(),
            failure: None,
            restarts: 0,
            senders: Senders::default(),
            history: VecDeque::new(),
        }
    }

    pub fn update(&mut self, Reading(page, sources): Reading) {
        self.record(page);
        self.senders.record(sources);
    }

    pub fn record(&mut self, reading: anyhow::Result<Scrape>) {
        self.increase = Scrape::default();
        match reading {
            Err(error) => self.failure = Some(format!("{error:#}")),
            Ok(page) => {
                // A rate across an outage would be an average, or span two processes.
                let follows_on = self.failure.take().is_none();
                match &self.page {
                    Some(last) if has_restarted(last, &page) => self.restarts += 1,
                    Some(last) if follows_on => self.increase = page.since(last),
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
    pub fn window(&self) -> Option<Window<'_>> {
        let (now, increase) = (self.page.as_ref()?, &self.increase);
        Some(Window { now, increase })
    }

    pub fn trouble(&self) -> Option<String> {
        let name = &self.name;
        if let Some(failure) = &self.failure {
            return Some(format!("DOWN {name}: {failure}"));
        }
        let stalled = self.page.as_ref()?.sum("stalled_threads");
        (stalled > 0.0).then(|| format!("STALLED {name}: {stalled} of its packet threads"))
    }

    pub fn headline(&self) -> String {
        let name = &self.name;
        let Some(page) = &self.page else {
            return format!("waiting for {name}");
        };
        let [version, backend, io, rule] = ["version", "backend", "io", "rule"]
            .map(|label| page.by("build_info", label).keys().next().unwrap_or("?"));
        let uptime = Duration::from_secs(page.sum("uptime_seconds") as u64);
        let uptime = humantime::format_duration(uptime);
        let restarts = match self.restarts {
            0 => String::new(),
            count => format!(" (restart {count})"),
        };
        let mode = match page.sum("observing") > 0.0 {
            true => "  OBSERVING",
            false => "",
        };
        format!("{name}{mode}  up {uptime}{restarts}  {backend} {io} {rule}  v{version}")
    }
}

fn has_restarted(last: &Scrape, next: &Scrape) -> bool {
    let fell = |name| next.sum(name) < last.sum(name);
    fell("uptime_seconds") || fell("packets_received_total")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(uptime: u32, packets: u32) -> anyhow::Result<Scrape> {
        Scrape::parse(&format!(
            "sigverify_uptime_seconds {uptime}\n\
             sigverify_packets_received_total {packets}\n\
             sigverify_stage_packets_total{{stage=\"ingest\"}} {packets}"
        ))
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
            (Scrape::parse(""), None),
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
