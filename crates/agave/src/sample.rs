//! Comparing a sample of the verdicts with Agave's.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use log::{error, info};

use crate::LOG_TARGET;

/// Each worker has a clone, and all see what any of them finds.
#[derive(Clone)]
pub(crate) struct Sampler {
    period: Option<NonZeroU64>,
    batches: u64,
    findings: Arc<Findings>,
}

#[derive(Default)]
struct Findings {
    agreements: AtomicU64,
    has_differed: AtomicBool,
}

impl Sampler {
    pub(crate) fn new(period: Option<NonZeroU64>) -> Self {
        Self {
            period,
            batches: 0,
            findings: Arc::default(),
        }
    }

    /// Counts a batch, and says whether it belongs to the sample.
    pub(crate) fn picks_next(&mut self) -> bool {
        self.batches += 1;
        self.period.is_some_and(|period| self.batches % period == 0)
    }

    /// Records both verdicts on a packet of the sample.
    pub(crate) fn compare(&self, packet: &[u8], ours: bool, agaves: bool) {
        if ours == agaves {
            let count = self.findings.agreements.fetch_add(1, Relaxed) + 1;
            if count == 10u64.pow(count.ilog10()) {
                info!(target: LOG_TARGET, "sigverifyd: sampled verdicts equal to Agave's: {count}");
            }
            return;
        }
        self.findings.has_differed.store(true, Relaxed);
        let verdict = if agaves { "accepts" } else { "rejects" };
        let hex = String::from_iter(packet.iter().map(|byte| format!("{byte:02x}")));
        error!(
            target: LOG_TARGET,
            "sigverifyd: off until the next start, because only Agave {verdict} this packet. \
             Set SIGVERIFY_TPU=off, and report it: {hex}"
        );
    }

    pub(crate) fn has_differed(&self) -> bool {
        self.findings.has_differed.load(Relaxed)
    }
}
