//! Why a transaction cannot land, or may not.

use std::fmt;

/// Keeps each reason's variant, label and description in one row.
macro_rules! reasons {
    ($($variant:ident, $label:literal, $description:literal;)*) => {
        /// The first chain rule that a transaction fails.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $(#[doc = $description] $variant,)*
        }

        impl Reason {
            /// Every reason; `reason as usize` is its index here.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// A stable name in snake case, for metrics and scripts.
            pub const fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }
        }

        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $description,)*
                })
            }
        }
    };
}

reasons! {
    DuplicateAccount, "duplicate_account", "it lists an account twice";
    BadComputeBudget, "bad_compute_budget", "a compute budget instruction is unknown, short, repeated or out of range";
    ExpiredBlockhash, "expired_blockhash", "its blockhash is over 150 blocks older than the last finalized block";
    RetiredInstruction, "retired_instruction", "it has the compute budget instruction RequestUnits, which validators once accepted";
    UnknownBlockhash, "unknown_blockhash", "its blockhash is not among the last 151, so it has expired, is very new, or is from another fork or cluster";
    UnknownNonce, "unknown_nonce", "its nonce account has not been looked up";
    StaleNonce, "stale_nonce", "its nonce account does not hold this value, or has another authority";
    NonceVariant, "nonce_variant", "an earlier transaction with the same nonce has at least its priority";
    UnknownPayer, "unknown_payer", "its fee payer has not been looked up";
    UnfundedPayer, "unfunded_payer", "its fee payer does not exist, is not a system account, or cannot pay the fee and stay rent-exempt";
    OverdrawnPayer, "overdrawn_payer", "the fees of its payer's earlier transactions already use up the balance";
    NoLeaderSlot, "no_leader_slot", "the validator has no leader slot soon";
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
