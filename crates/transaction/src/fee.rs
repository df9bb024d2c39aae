//! The compute budget, and the fee that follows from it.

use core::fmt;

use crate::Body;
use crate::body::Instruction;
use crate::parse::{
    CONFIG_LOADED_DATA_LIMIT, CONFIG_PRIORITY_FEE, CONFIG_UNIT_LIMIT, is_heap_size,
};
use crate::programs::{BUILTINS, COMPUTE_BUDGET, PRECOMPILES};

const LAMPORTS_PER_SIGNATURE: u64 = 5000;
const MICRO_LAMPORTS_PER_LAMPORT: u128 = 1_000_000;

const MAX_UNIT_LIMIT: u32 = 1_400_000;
const DEFAULT_UNITS: u32 = 200_000;
const DEFAULT_BUILTIN_UNITS: u32 = 3000;
const MAX_LOADED_DATA_LIMIT: u32 = 64 * 1024 * 1024;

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

/// What one walk over the instructions finds: all that the fee and the priority need of them.
pub(crate) struct Tally {
    /// The signatures that the instructions of each of [`PRECOMPILES`] claim.
    pub precompile_signatures: [u64; 3],
    /// The bytes of data in all instructions.
    pub data_size: usize,
    pub base_fee: u64,
    budget: Budget,
}

impl Body<'_> {
    /// What the payer is charged, in lamports: the signatures, those of precompiles
    /// included, and the priority fee.
    #[inline]
    pub fn fee(&self) -> Result<u64, BadComputeBudget> {
        let tally = self.tally()?;
        Ok(self.priority_fee(&tally).saturating_add(tally.base_fee))
    }

    // Inlining lets the compiler leave out of `fee` the sums that only the priority needs.
    #[inline(always)]
    pub(crate) fn tally(&self) -> Result<Tally, BadComputeBudget> {
        let mut signatures = u64::from(self.signer_count());
        let mut precompile_signatures = [0; 3];
        let mut data_size = 0;
        let mut budget = Budget::default();
        for Instruction { program, data, .. } in self.instructions() {
            data_size += data.len();
            if let Some(index) = PRECOMPILES.iter().position(|key| key == program) {
                let claimed = u64::from(data.first().copied().unwrap_or(0));
                signatures += claimed;
                precompile_signatures[index] += claimed;
            } else if *program == COMPUTE_BUDGET && self.config.is_none() {
                let is_retired = matches!(data, [0, _, _, _, _]);
                budget.apply(data).ok_or(BadComputeBudget { is_retired })?;
            }
        }
        Ok(Tally {
            precompile_signatures,
            data_size,
            base_fee: signatures * LAMPORTS_PER_SIGNATURE,
            budget,
        })
    }

    #[inline]
    pub(crate) fn priority_fee(&self, tally: &Tally) -> u64 {
        if let Some(config) = self.config {
            return u64::from_le_bytes(config.setting(CONFIG_PRIORITY_FEE));
        }
        let Some(price) = tally.budget.unit_price else {
            return 0;
        };
        let micro_lamports = u128::from(price) * u128::from(self.unit_limit(tally));
        let lamports = micro_lamports.div_ceil(MICRO_LAMPORTS_PER_LAMPORT);
        lamports.try_into().unwrap_or(u64::MAX)
    }

    /// The compute units that the transaction may use.
    #[inline]
    pub(crate) fn unit_limit(&self, tally: &Tally) -> u32 {
        let limit = match (self.config, tally.budget.unit_limit) {
            (Some(config), _) => u32::from_le_bytes(config.setting(CONFIG_UNIT_LIMIT)),
            (None, Some(limit)) => limit,
            (None, None) => self.default_unit_limit(),
        };
        limit.min(MAX_UNIT_LIMIT)
    }

    #[inline]
    fn default_unit_limit(&self) -> u32 {
        let units = |instruction: Instruction| {
            if BUILTINS.contains(instruction.program) {
                DEFAULT_BUILTIN_UNITS
            } else {
                DEFAULT_UNITS
            }
        };
        self.instructions().map(units).sum()
    }

    /// The bytes of account data that the transaction may load.
    pub(crate) fn loaded_data_limit(&self, tally: &Tally) -> u32 {
        let limit = match self.config {
            Some(config) => u32::from_le_bytes(config.setting(CONFIG_LOADED_DATA_LIMIT)),
            None => tally.budget.loaded_data_limit.unwrap_or(u32::MAX),
        };
        limit.min(MAX_LOADED_DATA_LIMIT)
    }
}
