//! What a packet thread shows of itself.

use std::sync::Arc;

use sigverify_base::{Counter, counters};
use sigverify_pipeline::{Counters, ThreadActivity};

counters! {
    /// What one worker's verifier has done.
    VerifierStats from VerifierCounters {
        /// Vector lanes computed.
        lanes_run: "lanes_run",
        /// Those of them that held a signature.
        lanes_used: "lanes_used",
        /// Signatures whose key had a table.
        hits: "hot_key_hits",
        /// Signatures whose key had none.
        misses: "hot_key_misses",
        /// Tables built.
        tables_built: "hot_key_tables_built",
        /// Tables that gave way to another.
        evictions: "hot_key_evictions",
    }
}

/// It has cache lines of its own, as the thread writes it often.
#[repr(align(128))]
pub(crate) struct ThreadStatus {
    pub name: String,
    pub io: Option<&'static str>,
    /// The counters of each role that it has.
    pub intake: Option<Arc<Counters>>,
    pub worker: Option<Arc<Counters>>,
    pub owner: Option<Arc<Counters>>,
    pub activity: Vec<Arc<ThreadActivity>>,
    /// When it last went round its loop.
    pub heartbeat: Counter,
    pub verifier: VerifierCounters,
}

impl ThreadStatus {
    pub(crate) fn publish(&self, stats: sigverify_ed25519::Stats) {
        let counters = &self.verifier;
        counters.lanes_run.set(stats.lanes_run);
        counters.lanes_used.set(stats.lanes_used);
        counters.hits.set(stats.hits);
        counters.misses.set(stats.misses);
        counters.tables_built.set(stats.tables_built);
        counters.evictions.set(stats.evictions);
    }
}
