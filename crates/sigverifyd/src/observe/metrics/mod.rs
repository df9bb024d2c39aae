//! The threads' own counters, summed at scrape time. docs/metrics.md lists them.

mod chain;
mod daemon;
mod destinations;
mod listeners;
mod packets;
mod page;
mod process;

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::registry::Registry;

use super::figures::Figures;
use super::status::Status;
use page::Page;

pub(crate) fn registry(status: Arc<Status>) -> Registry {
    let mut registry = Registry::default();
    let process = process::ProcessCollector::new(status.monitor.clock());
    registry
        .sub_registry_with_prefix("sigverify")
        .register_collector(Box::new(StatusCollector(status)));
    registry
        .sub_registry_with_prefix("process")
        .register_collector(Box::new(process));
    registry
}

struct StatusCollector(Arc<Status>);

impl fmt::Debug for StatusCollector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("StatusCollector")
    }
}

impl Collector for StatusCollector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (page, status) = (&mut Page(encoder), &*self.0);
        let totals = &status.monitor.totals();
        let figures = &Figures::new(status, totals);
        daemon::encode(page, status, figures)?;
        packets::encode(page, figures, totals)?;
        chain::encode(page, status, totals)?;
        listeners::encode(page, status, figures)?;
        destinations::encode(page, &status.monitor.in_force().destinations)
    }
}
