//! How many packets ended how, who sends them, and what became of each signature.
//!
//! Each intake, worker and owner writes to a [`Ledger`] of its own, with plain stores. A
//! reader on any other thread merges them, and never makes a writer wait.

mod history;
mod ledger;
mod senders;
mod slot_key;
mod trace;

use std::sync::Arc;

use sigverify_base::Nanos;

pub use self::history::SignatureRecord;
pub use self::ledger::Ledger;
pub use self::senders::SenderStats;
pub use self::trace::Verdict;
pub(crate) use self::trace::{Role, Trace};
use crate::counters::Snapshot;
use crate::outcome::Outcome;

/// The merged view of one pipeline's [`Ledger`]s.
#[derive(Clone)]
pub struct Activity(Vec<Arc<Ledger>>);

impl FromIterator<Arc<Ledger>> for Activity {
    fn from_iter<I: IntoIterator<Item = Arc<Ledger>>>(ledgers: I) -> Self {
        let mut ledgers: Vec<_> = ledgers.into_iter().collect();
        // The last stage is read first, so that no packet is seen to end before it arrives.
        ledgers.sort_by_key(|ledger| std::cmp::Reverse(ledger.role as u8));
        Self(ledgers)
    }
}

impl Activity {
    /// The sums of the counters.
    pub fn totals(&self) -> Snapshot {
        Snapshot::sum(self.0.iter().map(|ledger| &ledger.counters))
    }

    /// At most `limit` senders, starting with those that have lately sent most.
    pub fn busiest_senders(&self, limit: usize, now: Nanos) -> Vec<SenderStats> {
        let later_stages = self.0.partition_point(|ledger| ledger.role != Role::Intake);
        let (others, intakes) = self.0.split_at(later_stages);
        let [intakes, others] =
            [intakes, others].map(|some| some.iter().map(|ledger| &ledger.senders));
        senders::busiest(intakes, others, limit, now)
    }

    /// What became of the remembered packets that have this first signature.
    ///
    /// Anyone can copy a signature into a forgery, so the records of valid packets
    /// come first, and those of invalid ones last. It reads the whole history.
    pub fn find_signature(&self, signature: &[u8; 64]) -> Vec<SignatureRecord> {
        let ledgers = self.0.iter();
        history::summarize(ledgers.flat_map(|ledger| ledger.history.find(ledger.hash(signature))))
    }

    /// The time until which packets with this outcome may have been forgotten, if any were.
    pub fn forgotten_until(&self, outcome: Outcome) -> Option<Nanos> {
        let histories = self.0.iter().map(|ledger| &ledger.history);
        histories
            .filter_map(|history| history.forgotten_until(outcome))
            .max()
    }
}
