//! Who sends what, and what became of each signature.
//!
//! Each intake, worker and ledger writes to tables of its own, with plain stores. A
//! reader on any other thread merges them, and never makes a writer wait.

mod history;
mod recorder;
mod senders;
mod slot_key;
mod trace;

use std::sync::Arc;

use sigverify_base::{Counter, Nanos};

pub use self::history::SignatureRecord;
pub(crate) use self::recorder::Recorder;
pub use self::recorder::ThreadActivity;
pub use self::senders::SenderStats;
pub(crate) use self::trace::{Role, Trace};
pub use self::trace::{SenderClass, Verdict};
use crate::counters::Outcome;

/// The merged view of one pipeline's [`ThreadActivity`]s.
#[derive(Clone)]
pub struct Activity(Vec<Arc<ThreadActivity>>);

impl FromIterator<Arc<ThreadActivity>> for Activity {
    fn from_iter<I: IntoIterator<Item = Arc<ThreadActivity>>>(threads: I) -> Self {
        Self(Vec::from_iter(threads))
    }
}

impl Activity {
    /// At most `limit` senders, starting with those that have lately sent most.
    pub fn busiest_senders(&self, limit: usize, now: Nanos) -> Vec<SenderStats> {
        let tables = |of_intakes: bool| {
            let threads = self.0.iter();
            threads
                .filter(move |thread| (thread.role == Role::Intake) == of_intakes)
                .map(|thread| &thread.senders)
        };
        senders::busiest(tables(true), tables(false), limit, now)
    }

    /// What became of the remembered packets that have this first signature.
    ///
    /// Anyone can copy a signature into a forgery, so the records of valid packets
    /// come first, and those of invalid ones last. It reads the whole history.
    pub fn find_signature(&self, signature: &[u8; 64]) -> Vec<SignatureRecord> {
        let found = (self.0.iter()).flat_map(|thread| thread.history.find(thread.hash(signature)));
        history::summarize(found)
    }

    /// The time until which packets with this outcome may have been forgotten, if any were.
    pub fn forgotten_until(&self, outcome: Outcome) -> Option<Nanos> {
        let threads = self.0.iter();
        (threads.filter_map(|thread| thread.history.forgotten_until(outcome))).max()
    }

    /// The packets that a listener has received from one class of senders.
    pub fn received(&self, listener: usize, class: SenderClass) -> u64 {
        self.sum(|thread| &thread.received[listener][class as usize])
    }

    /// The streams that were granted to senders who wanted more than their rate allowed.
    pub fn throttled_streams(&self, listener: usize, class: SenderClass) -> u64 {
        self.sum(|thread| &thread.throttled[listener][class as usize])
    }

    /// The packets of one class of senders that had this outcome.
    pub fn ended(&self, class: SenderClass, outcome: Outcome) -> u64 {
        self.sum(|thread| &thread.outcomes[class as usize][outcome as usize])
    }

    fn sum(&self, counter: impl Fn(&ThreadActivity) -> &Counter) -> u64 {
        self.0.iter().map(|thread| counter(thread).get()).sum()
    }
}
