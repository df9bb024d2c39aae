//! The compute budget, and the fee that follows from it.

use core::fmt;

use crate::Body;
use crate::parse::is_heap_size;
use crate::programs::{BUILTINS, COMPUTE_BUDGET, PRECOMPILES};

const LAMPORTS_PER_SIGNATURE: u64 = 5000;
const MICRO_LAMPORTS_PER_LAMPORT: u128 = 1_000_000;

const MAX_UNIT_LIMIT: u32 = 1_400_000;
const DEFAULT_UNITS: u32 = 200_000;
const DEFAULT_BUILTIN_UNITS: u32 = 3000;

/// A compute budget instruction that every validator refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadComputeBudget {
    /// Whether it is RequestUnits, which old blocks hold.
    pub is_retired: bool,
}

impl fmt::Display for BadComputeBudget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a compute budget instruction is unknown, short, repeated or out of range")
    }
}

impl core::error::Error for BadComputeBudget {}

/// What the Compute Budget program's instructions have set.
#[derive(Default)]
struct Budget {
    heap_size: Option<u32>,
    unit_limit: Option<u32>,
    unit_price: Option<u64>,
    loaded_data_limit: Option<u32>,
}

impl Budget {
    /// `None` if the instruction is bad. Bytes may follow its value.
    #[inline]
    fn apply(&mut self, data: &[u8]) -> Option<()> {
        let (kind, value) = data.split_first()?;
        let word = u32::from_le_bytes(*value.first_chunk()?);
        match kind {
            1 if is_heap_size(word) => set_once(&mut self.heap_size, word),
            2 => set_once(&mut self.unit_limit, word),
            3 => set_once(
                &mut self.unit_price,
                u64::from_le_bytes(*value.first_chunk()?),
            ),
            4 if word > 0 => set_once(&mut self.loaded_data_limit, word),
            _ => None,
        }
    }
}

fn set_once<T>(setting: &mut Option<T>, value: T) -> Option<()> {
    setting.replace(value).is_none().then_some(())
}

impl Body<'_> {
    /// What the payer is charged, in lamports: the signatures, those of precompiles
    /// included, and the priority fee.
    #[inline]
    pub fn fee(&self) -> Result<u64, BadComputeBudget> {
        let mut signatures = u64::from(self.signer_count());
        let mut budget = Budget::default();
        for instruction in self.instructions() {
            if PRECOMPILES.contains(instruction.program) {
                signatures += u64::from(instruction.data.first().copied().unwrap_or(0));
            } else if *instruction.program == COMPUTE_BUDGET && self.stated_priority_fee.is_none() {
                let is_retired = matches!(instruction.data, [0, _, _, _, _]);
                (budget.apply(instruction.data)).ok_or(BadComputeBudget { is_retired })?;
            }
        }
        let priority_fee = match budget.unit_price {
            Some(price) => self.priority_fee(price, budget.unit_limit),
            None => self.stated_priority_fee.unwrap_or(0),
        };
        Ok(priority_fee.saturating_add(signatures * LAMPORTS_PER_SIGNATURE))
    }

    fn priority_fee(&self, price: u64, limit: Option<u32>) -> u64 {
        let default_units = |program| match BUILTINS.contains(program) {
            true => DEFAULT_BUILTIN_UNITS,
            false => DEFAULT_UNITS,
        };
        let programs = self.instructions().map(|instruction| instruction.program);
        let limit = limit.unwrap_or_else(|| programs.map(default_units).sum());
        let micro_lamports = u128::from(price) * u128::from(limit.min(MAX_UNIT_LIMIT));
        (micro_lamports
            .div_ceil(MICRO_LAMPORTS_PER_LAMPORT)
            .try_into())
        .unwrap_or(u64::MAX)
    }
}
