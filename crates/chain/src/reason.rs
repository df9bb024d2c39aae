//! Why a transaction cannot land, or may not.

use std::fmt;

use sigverify_base::labelled;

labelled! {
    /// The first chain rule that a transaction fails.
    Reason {
        /// it lists an account twice
        DuplicateAccount = "duplicate_account",
        /// a compute budget instruction is unknown, short, repeated or out of range
        BadComputeBudget = "bad_compute_budget",
        /// its blockhash is over 150 blocks older than the last finalized block
        ExpiredBlockhash = "expired_blockhash",
        /// it has the compute budget instruction RequestUnits, which validators once accepted
        RetiredInstruction = "retired_instruction",
        /// its blockhash is not among the last 151, so it has expired, is very new, or is from another fork or cluster
        UnknownBlockhash = "unknown_blockhash",
        /// its nonce account has not been looked up
        UnknownNonce = "unknown_nonce",
        /// its nonce account does not hold this value, or has another authority
        StaleNonce = "stale_nonce",
        /// an earlier transaction with the same nonce has at least its priority
        NonceVariant = "nonce_variant",
        /// its fee payer has not been looked up
        UnknownPayer = "unknown_payer",
        /// its fee payer does not exist, is not a system account, or cannot pay the fee and stay rent-exempt
        UnfundedPayer = "unfunded_payer",
        /// the fees of its payer's earlier transactions already use up the balance
        OverdrawnPayer = "overdrawn_payer",
        /// the validator has no leader slot soon
        NoLeaderSlot = "no_leader_slot",
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.description())
    }
}

impl Reason {
    /// Whether no later block can let the transaction land. Otherwise it is only doubtful.
    pub const fn is_certain(self) -> bool {
        matches!(
            self,
            Self::DuplicateAccount | Self::BadComputeBudget | Self::ExpiredBlockhash
        )
    }
}

/// What is merely not known about a transaction. Honest senders raise such doubts all the time,
/// and the more so when the node is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    /// Its blockhash may be newer than the node's blocks.
    Blockhash,
    /// Its nonce account holds another value, which may be the older of the two.
    NonceValue,
    /// Its nonce account has not been found yet.
    NonceAccount,
    /// Its payer has not been found to have the fee yet.
    Payer,
}

impl Doubt {
    /// How many kinds there are; `doubt as usize` is less.
    pub const COUNT: usize = Self::Payer as usize + 1;
}
