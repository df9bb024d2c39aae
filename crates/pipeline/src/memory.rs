//! The bound on a pipeline's memory. Each part states its own term beside the
//! code that allocates it, and a test compares the sum with the allocator's count.

use sigverify_chain::Chain;

use crate::chain::ChainFilter;
use crate::egress::Egress;
use crate::shared::Shared;
use crate::{Config, Intake};

/// For each intake and worker: counters, channels and the lists of one batch.
const SMALL_ALLOCATIONS: usize = 64 << 10;

impl Config {
    /// The most bytes that a pipeline with all its intakes and workers
    /// allocates, if it never has more than `destinations` at once, and the
    /// workers share each one's [`DestinationState`](crate::DestinationState).
    ///
    /// It counts the queues of replaced destinations. It does not count the
    /// verifiers, the [`SourceRules`](crate::SourceRules), any
    /// [`ThreadActivity`](crate::ThreadActivity), or the table of 32
    /// bytes for each 256 of `queue_memory` that an intake keeps for a
    /// [`RejectObserver`](crate::RejectObserver).
    pub fn memory_bound(&self, destinations: usize) -> usize {
        Shared::memory(self)
            + self.intakes * (Intake::memory(self) + SMALL_ALLOCATIONS)
            + self.workers * SMALL_ALLOCATIONS
            + Egress::memory(self, destinations)
    }

    /// What [a chain](crate::Pipeline::with_chain) adds to that, its own tables included.
    pub fn chain_memory_bound(&self) -> usize {
        Chain::MEMORY + self.intakes * ChainFilter::memory()
    }
}

/// A slab's entry is the value or the index of the next vacant one.
pub(crate) fn slab_bytes<T>(capacity: usize) -> usize {
    capacity * size_of::<Result<T, usize>>()
}

/// The standard map has a power of two of buckets, at most seven eighths full,
/// and a control byte for each.
pub(crate) fn hash_map_bytes<K, V>(capacity: usize) -> usize {
    (capacity * 8 / 7).next_power_of_two() * (size_of::<(K, V)>() + 1)
}
