//! The bound on a pipeline's memory. Each part states its own term beside the
//! code that allocates it, and a test compares the sum with the allocator's count.

use sigverify_chain::Chain;

use crate::activity::Ledger;
use crate::chain_filter::ChainFilter;
use crate::config::Config;
use crate::destination::Destination;
use crate::intake::Intake;
use crate::outlet::Outlet;
use crate::pipeline::MAX_REMOVED;
use crate::shared::Shared;

/// An allowance for what each role of a thread allocates besides: its channels, and the lists for
/// one batch.
const SMALL_ALLOCATIONS: usize = 64 << 10;

impl Config {
    /// How many ledgers there are: one for each role of each thread.
    pub fn roles(&self) -> usize {
        self.intakes + self.verifiers() + self.owners
    }

    /// The most bytes that a pipeline allocates, if no policy has more than `destinations`.
    /// It counts the queues of removed destinations, but not the verifiers or the source rules.
    pub fn memory_bound(&self, destinations: usize) -> usize {
        // During a change of policy, the new destinations, the current ones and those that were
        // removed earlier all exist at once.
        let outlets = 2 * destinations + destinations.max(MAX_REMOVED);
        Shared::memory(self, outlets)
            + self.intakes * Intake::memory(self)
            + self.roles() * (Ledger::MEMORY + SMALL_ALLOCATIONS)
            + self.signature_memory
            + outlets * (Outlet::memory(self) + Destination::memory(self))
    }

    /// What the chain rules add to [`Self::memory_bound`], their own tables included.
    pub fn chain_memory_bound(&self) -> usize {
        Chain::MEMORY + self.intakes * ChainFilter::MEMORY
    }
}
