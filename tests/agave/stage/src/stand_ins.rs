//! What `sigverify.rs` imports from the rest of solana-core and from solana-runtime, which are
//! too large to build optimised for a test. None of it has a part in verifying.

#[allow(
    dead_code,
    reason = "only Agave 4.2 and 4.3 ask the bank about v1 transactions"
)]
pub mod bank {
    /// Stands in for both a bank's feature set and the snapshot of that set.
    #[derive(Clone, Copy)]
    pub struct Features {
        pub enable_tx_v1: bool,
    }

    impl Features {
        pub fn snapshot(&self) -> &Self {
            self
        }
    }

    pub struct Bank {
        pub feature_set: Features,
    }
}

pub mod bank_forks {
    use std::sync::Arc;

    use super::bank::Bank;

    #[derive(Clone)]
    pub struct SharableBanks(pub Arc<Bank>);

    impl SharableBanks {
        pub fn working(&self) -> Arc<Bank> {
            Arc::clone(&self.0)
        }
    }
}

pub mod banking_trace {
    use std::convert::Infallible;
    use std::sync::Arc;

    use agave_banking_stage_ingress_types::BankingPacketBatch;

    /// Gives each batch to a function, on the worker's thread.
    #[derive(Clone)]
    pub struct BankingPacketSender(pub Arc<dyn Fn(BankingPacketBatch) + Send + Sync>);

    impl BankingPacketSender {
        /// Returns the number of batches that it evicted.
        pub(crate) fn send(&self, batch: BankingPacketBatch) -> Result<usize, Infallible> {
            self.0(batch);
            Ok(0)
        }

        pub(crate) fn len(&self) -> usize {
            0
        }
    }
}

pub mod sigverify_stage {
    pub enum SigVerifyServiceError {
        WorkerQueueClosed,
    }
}

pub mod transaction_priority {
    use super::bank::Bank;

    /// A packet's second byte, which is as good as random.
    pub fn calculate_priority_from_bytes(_: &Bank, bytes: &[u8]) -> Option<u64> {
        bytes.get(1).copied().map(u64::from)
    }
}

/// A gossip vote, which the stage only hands back.
pub struct Transaction;
