//! The bound on the daemon's memory.

use sigverify_pipeline::ThreadActivity;

use crate::spec::{MIB, Spec};
use crate::transport;

/// The program, its stacks, the log and the metrics.
const BASE_MEMORY: usize = 24 * MIB;

/// A worker's stack, its verifier's scratch space and its sending buffers.
const WORKER_MEMORY: usize = 2 * MIB;

/// The tables of the base point, which each NUMA node has beside its hot keys.
const NODE_MEMORY: usize = 3 * MIB;

/// One role's table of senders, and the copy that a reader makes of it.
const ACTIVITY_MEMORY: usize = ThreadActivity::MEMORY + 2 * MIB;

impl Spec {
    /// The most memory that the daemon will hold, in bytes.
    pub fn max_memory(&self) -> usize {
        BASE_MEMORY
            + self.pipeline().memory_bound(self.policy.destinations.len())
            + self.layout.workers() * WORKER_MEMORY
            + self.layout.nodes() * (NODE_MEMORY + self.hot_key_memory)
            + (self.layout.intakes() + self.layout.workers() + self.layout.owners().count())
                * ACTIVITY_MEMORY
            + self.signature_memory
            + usize::from(self.chain_rules) * self.pipeline().chain_memory_bound()
            + transport::max_memory(self)
    }
}
