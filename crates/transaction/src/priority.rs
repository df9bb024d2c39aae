//! How Agave ranks transactions: `transaction_priority.rs` in solana-core, with the costs of
//! solana-cost-model. Every cost is in compute units.

use core::iter::zip;

use crate::fee::Tally;
use crate::programs::PRECOMPILE_SIGNATURE_COSTS;
use crate::{BadComputeBudget, Body};

const SIGNATURE_COST: u64 = 720;
const WRITE_LOCK_COST: u64 = 300;
const INSTRUCTION_BYTES_PER_UNIT: u64 = 4;
const LOADED_PAGE_SIZE: u32 = 32 * 1024;
const LOADED_PAGE_COST: u64 = 8;

/// The cost often exceeds the reward, so the reward is scaled up before the division.
const REWARD_SCALE: u64 = 1_000_000;

impl Body<'_> {
    /// The number by which Agave's scheduler ranks the transaction, highest first: what the leader
    /// earns, in millionths of a lamport, for each compute unit of the block that it reserves.
    ///
    /// The leader earns the priority fee and the half of the signatures' fee that is not burnt.
    /// The units are those of the signatures, the write locks, the instructions' data, the
    /// compute-unit limit and the loaded-data limit. So a higher [fee](Self::fee) can come with a
    /// lower priority. This fails exactly when the fee does.
    #[inline]
    pub fn priority(&self) -> Result<u64, BadComputeBudget> {
        let tally = self.tally()?;
        let reward = self.priority_fee(&tally).saturating_add(tally.base_fee / 2);
        Ok(reward.saturating_mul(REWARD_SCALE) / (self.cost(&tally) + 1))
    }

    #[inline]
    fn cost(&self, tally: &Tally) -> u64 {
        let precompiles: u64 = zip(tally.precompile_signatures, PRECOMPILE_SIGNATURE_COSTS)
            .map(|(signatures, cost)| signatures * cost)
            .sum();
        let loaded_pages = self.loaded_data_limit(tally).div_ceil(LOADED_PAGE_SIZE);
        u64::from(self.signer_count()) * SIGNATURE_COST
            + precompiles
            + self.write_lock_count() as u64 * WRITE_LOCK_COST
            + tally.data_size as u64 / INSTRUCTION_BYTES_PER_UNIT
            + u64::from(self.unit_limit(tally))
            + u64::from(loaded_pages) * LOADED_PAGE_COST
    }
}
