//! What all threads share of the [chain rules](sigverify_chain). An intake decides on each
//! transaction before it is verified, and a worker charges it afterwards. Nothing waits.

use std::sync::Arc;

use sigverify_chain::Chain;

use crate::doubtful_rate::DoubtfulRate;

pub(crate) struct ChainRules {
    pub chain: Arc<Chain>,
    pub doubtful_rate: DoubtfulRate,
}

impl ChainRules {
    pub(crate) const MEMORY: usize = Chain::MEMORY + DoubtfulRate::MEMORY;

    pub(crate) fn new(chain: Arc<Chain>) -> Self {
        let doubtful_rate = DoubtfulRate::new();
        Self {
            chain,
            doubtful_rate,
        }
    }

    /// A thread's first view allocates, so each thread takes one before any packet comes.
    pub(crate) fn prepare_thread(&self) {
        drop(self.chain.view(0));
    }
}
