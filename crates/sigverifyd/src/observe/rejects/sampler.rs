//! The packet threads' side of the capture: no lock, no allocation, no system call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;
use ipnet::IpNet;
use sigverify_base::{Rate, RateLimiter};
use sigverify_pipeline::{Outcome, RejectObserver, Rejection};
use sigverify_transaction::MAX_SIZE;

use super::RejectCounts;
use crate::config::RejectSettings;

pub(crate) struct Sample {
    pub rejection: Rejection,
    len: usize,
    /// The packet. One that was cut short on receipt gets an extra byte, so that `verify` still
    /// finds it too long.
    bytes: [u8; MAX_SIZE + 1],
}

impl Sample {
    fn new(mut rejection: Rejection, parts: &mut dyn Iterator<Item = &[u8]>) -> Self {
        let (mut bytes, mut len) = ([0; MAX_SIZE + 1], 0);
        for part in parts {
            let part = &part[..part.len().min(bytes.len() - len)];
            bytes[len..][..part.len()].copy_from_slice(part);
            len += part.len();
        }
        rejection
            .source
            .set_ip(rejection.source.ip().to_canonical());
        Self {
            len: if rejection.oversized {
                bytes.len()
            } else {
                len
            },
            rejection,
            bytes,
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

pub(crate) struct Sampler {
    outcomes: Vec<Outcome>,
    from: Vec<IpNet>,
    rate: Rate,
    limiter: RateLimiter,
    to_writer: Sender<Sample>,
    counts: Arc<RejectCounts>,
}

impl Sampler {
    pub(crate) fn new(
        settings: &RejectSettings,
        to_writer: Sender<Sample>,
        counts: Arc<RejectCounts>,
    ) -> Self {
        Self {
            outcomes: settings.outcomes.clone(),
            from: settings.from.clone(),
            // The burst is a second's worth, or what can wait for the writer.
            rate: Rate::per_second(
                settings.rate,
                settings.rate.min(RejectSettings::BACKLOG as u32),
            ),
            limiter: RateLimiter::default(),
            to_writer,
            counts,
        }
    }
}

impl RejectObserver for Sampler {
    fn see(&self, rejection: &Rejection, parts: &mut dyn Iterator<Item = &[u8]>) {
        let source = rejection.source.ip().to_canonical();
        let is_wanted = self.outcomes.contains(&rejection.outcome)
            && (self.from.is_empty() || self.from.iter().any(|range| range.contains(&source)));
        if is_wanted
            && self.limiter.try_acquire(self.rate, rejection.arrived)
            && self
                .to_writer
                .try_send(Sample::new(*rejection, parts))
                .is_err()
        {
            self.counts.lost.fetch_add(1, Relaxed);
        }
    }

    fn wants(&self, outcome: Outcome) -> bool {
        self.outcomes.contains(&outcome)
    }
}
