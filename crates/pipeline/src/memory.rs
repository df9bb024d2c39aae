//! The bound on a pipeline's memory. Each part states its own term beside the
//! code that allocates it, and a test compares the sum with the allocator's count.

use crate::chain_filter::ChainFilter;
use crate::chain_rules::ChainRules;
use crate::config::Config;
use crate::destination::Destination;
use crate::intake::Intake;
use crate::outlet::Outlet;
use crate::pipeline::MAX_REMOVED;
use crate::shared::Shared;

/// For each intake and worker: counters, channels and the lists of one batch.
const SMALL_ALLOCATIONS: usize = 64 << 10;

impl Config {
    /// The most bytes that a pipeline with all its intakes, workers and outlets
    /// allocates, if no policy has more than `destinations`.
    ///
    /// It counts the queues of removed destinations. It does not count the
    /// verifiers, the [`SourceRules`](crate::SourceRules), any
    /// [`ThreadActivity`](crate::ThreadActivity), or the table of 32
    /// bytes for each 256 of `queue_memory` that an intake keeps for a
    /// [`RejectObserver`](crate::RejectObserver).
    pub fn memory_bound(&self, destinations: usize) -> usize {
        // During a change there are the new ones, the current ones, and those removed before.
        let outlets = 2 * destinations + destinations.max(MAX_REMOVED);
        Shared::memory(self, outlets)
            + self.intakes * (Intake::memory(self) + SMALL_ALLOCATIONS)
            + self.workers * SMALL_ALLOCATIONS
            + outlets * (Outlet::memory(self) + Destination::memory(self))
    }

    /// What the chain rules add to that, their own tables included.
    pub fn chain_memory_bound(&self) -> usize {
        ChainRules::MEMORY + self.intakes * ChainFilter::MEMORY
    }
}
