//! What the daemon has done for the validator: what it kept out, and which fees got through.

use serde::{Deserialize, Serialize};
use sigverify_chain::Reason;
use sigverify_pipeline::{ChainAction, Of, Outcome, Snapshot};
use tracing::info;

use super::By;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Gain {
    pub forwarded: u64,
    /// The packets that were not forwarded, by outcome, except that the chain rules' refusals go by
    /// their reasons.
    pub kept_out: By<u64>,
    /// The lamports that verified transactions offered: those forwarded, and the others.
    pub fees_forwarded: u64,
    pub fees_kept_out: u64,
}

/// The gain while the validator led four slots.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct LeaderWindow {
    pub first_slot: u64,
    pub gain: Gain,
}

impl Gain {
    /// The gain since the daemon's start.
    pub(crate) fn new(totals: &Snapshot) -> Self {
        let by_chain = |reason: &Reason| totals[Of::Chain(ChainAction::Refused, *reason)];
        let all_by_chain: u64 = Reason::ALL.iter().map(by_chain).sum();
        let dropped = || {
            let outcomes = Outcome::ALL.into_iter();
            outcomes.filter(|&outcome| outcome != Outcome::Forwarded)
        };
        let outcomes = dropped().map(|outcome| match outcome {
            Outcome::Refused => (
                outcome.label(),
                totals[outcome].saturating_sub(all_by_chain),
            ),
            _ => (outcome.label(), totals[outcome]),
        });
        let reasons = Reason::ALL.iter();
        let causes = outcomes.chain(reasons.map(|reason| (reason.label(), by_chain(reason))));
        Self {
            forwarded: totals[Outcome::Forwarded],
            kept_out: causes.map(|(cause, count)| (cause.into(), count)).collect(),
            fees_forwarded: totals[Of::Fees(Outcome::Forwarded)],
            fees_kept_out: dropped().fold(0, |sum, outcome| {
                sum.wrapping_add(totals[Of::Fees(outcome)])
            }),
        }
    }

    pub(crate) fn since(mut self, earlier: &Self) -> Self {
        for (count, earlier) in self.kept_out.values_mut().zip(earlier.kept_out.values()) {
            *count = count.saturating_sub(*earlier);
        }
        self.forwarded -= earlier.forwarded;
        self.fees_forwarded = self.fees_forwarded.wrapping_sub(earlier.fees_forwarded);
        self.fees_kept_out = self.fees_kept_out.wrapping_sub(earlier.fees_kept_out);
        self
    }

    pub(crate) fn all_kept_out(&self) -> u64 {
        self.kept_out.values().copied().fold(0, u64::saturating_add)
    }

    pub(crate) fn main_cause(&self) -> Option<&str> {
        let (cause, &count) = self.kept_out.iter().max_by_key(|(_, count)| **count)?;
        (count > 0).then_some(cause)
    }

    pub(crate) fn share_kept_out(&self) -> Option<f64> {
        share(self.all_kept_out(), self.forwarded)
    }

    pub(crate) fn share_of_fees_forwarded(&self) -> Option<f64> {
        share(self.fees_forwarded, self.fees_kept_out)
    }
}

fn share(part: u64, rest: u64) -> Option<f64> {
    let whole = part as f64 + rest as f64;
    (whole > 0.0).then(|| part as f64 / whole)
}

impl LeaderWindow {
    pub(crate) fn log(&self) {
        let Self { first_slot, gain } = self;
        let percent = |share: f64| (100.0 * share).round() as u64;
        info!(
            first_slot,
            forwarded = gain.forwarded,
            kept_out = gain.all_kept_out(),
            mostly = gain.main_cause(),
            fees_forwarded_lamports = gain.fees_forwarded,
            fees_forwarded_percent = gain.share_of_fees_forwarded().map(percent),
            "a leader window has ended"
        );
    }
}
