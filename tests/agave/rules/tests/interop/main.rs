//! The compute budget, the fee, the priority and the nonce, as we read them and as Agave's own crates do.

mod draft;

use std::collections::{BTreeMap, HashSet};

use agave_feature_set::FeatureSet;
use agave_transaction_view::resolved_transaction_view::ResolvedTransactionView;
use agave_transaction_view::sanitize::SanitizeConfig;
use agave_transaction_view::transaction_version::TransactionVersion;
use agave_transaction_view::transaction_view::SanitizedTransactionView;
use base64::prelude::*;
use fastrand::Rng;
use sigverify_transaction::Transaction;
use solana_cost_model::cost_model::CostModel;
use solana_message::v0::LoadedAddresses;
use solana_runtime_transaction::runtime_transaction::RuntimeTransaction;
use solana_runtime_transaction::transaction_meta::TransactionMeta;
use solana_svm_transaction::svm_message::{SVMMessage, SVMStaticMessage};
use solana_transaction::sanitized::MessageHash;

const LIMITS: SanitizeConfig = SanitizeConfig {
    min_requested_heap_size: 32 * 1024,
    max_requested_heap_size: 256 * 1024,
    max_instructions: 64,
    max_accounts_per_instruction: Some(255),
};

type View<'a> = SanitizedTransactionView<&'a [u8]>;

/// The fee and the priority.
fn agave_price(view: View, features: &FeatureSet) -> Option<(u64, u64)> {
    let hash = MessageHash::Precomputed(Default::default());
    let transaction = RuntimeTransaction::<View>::try_new(view, hash, None).ok()?;
    let budget = transaction.transaction_configuration(features).ok()?;
    let priority_fee = budget.priority_fee_lamports;
    let fee = solana_fee::calculate_fee_details(&transaction, 5000, priority_fee, features.into());
    let cost = CostModel::calculate_cost(&transaction, features).sum();
    // solana-core keeps this last step private, so it is restated here.
    let burnt = fee.transaction_fee() * 50 / 100;
    let reward = priority_fee.saturating_add(fee.transaction_fee() - burnt);
    let priority = reward.saturating_mul(1_000_000) / (cost + 1);
    Some((fee.total_fee(), priority))
}

fn resolved(view: View<'_>) -> ResolvedTransactionView<&[u8]> {
    let keys = |count: u16| vec![[0xee; 32].into(); count.into()];
    let loaded = matches!(view.version(), TransactionVersion::V0).then(|| LoadedAddresses {
        writable: keys(view.total_writable_lookup_accounts()),
        readonly: keys(view.total_readonly_lookup_accounts()),
    });
    ResolvedTransactionView::try_new(view, loaded, &HashSet::new()).unwrap()
}

struct Comparison {
    /// Before and after every feature that Agave knows.
    features: [FeatureSet; 2],
    /// How often each kind of transaction has come.
    seen: BTreeMap<&'static str, usize>,
}

impl Comparison {
    fn new() -> Self {
        Self {
            features: [FeatureSet::default(), FeatureSet::all_enabled()],
            seen: BTreeMap::new(),
        }
    }

    fn check(&mut self, bytes: &[u8]) {
        let Ok(ours) = Transaction::parse(bytes).map(|transaction| transaction.body()) else {
            return;
        };
        let view = || View::try_new_sanitized(bytes, &LIMITS).unwrap();
        let [(fee, priority), (later_fee, later_priority)] =
            [0, 1].map(|index| agave_price(view(), &self.features[index]).unzip());
        assert_eq!(ours.fee().ok(), fee, "{bytes:02x?}");
        assert_eq!(ours.priority().ok(), priority, "{bytes:02x?}");
        // No feature may make a fee lower than ours, or a bad budget good.
        assert!(fee <= later_fee && fee.is_some() == later_fee.is_some());

        let theirs = resolved(view());
        let keys = theirs.static_account_keys();
        let has_duplicate = HashSet::<_>::from_iter(keys).len() < keys.len();
        assert_eq!(ours.has_duplicate_account(), has_duplicate, "{bytes:02x?}");
        assert_eq!(ours.payer(), theirs.fee_payer().as_array());
        assert_eq!(ours.blockhash(), theirs.recent_blockhash().as_bytes());

        let is_program = |key: &[u8; 32]| {
            theirs
                .program_instructions_iter()
                .any(|(program, _)| program.as_array() == key)
        };
        // Features change only the default limit of the Vote program's instructions.
        assert!(priority == later_priority || is_program(solana_sdk_ids::vote::ID.as_array()));
        match (ours.nonce(), theirs.get_durable_nonce()) {
            (Some(ours), Some(account)) => {
                let authority = theirs.get_ix_signers(0).last();
                assert_eq!(ours.account, account.as_array());
                assert_eq!(ours.authority, authority.map(|key| key.as_array()));
            }
            // We leave this one doubtful, since a program holds no nonce.
            (Some(ours), None) => assert!(is_program(ours.account), "{bytes:02x?}"),
            (None, account) => assert_eq!(account, None, "{bytes:02x?}"),
        }

        for (kind, is_one) in [
            ("all", true),
            ("bad budget", fee.is_none()),
            ("duplicate", has_duplicate),
            ("nonce", ours.nonce().is_some()),
            ("priority fee", fee.is_some_and(|fee| fee % 5000 != 0)),
        ] {
            *self.seen.entry(kind).or_default() += usize::from(is_one);
        }
    }

    fn check_with_mutations(&mut self, original: &[u8], rng: &mut Rng) {
        self.check(original);
        for _ in 0..3 {
            let mut bytes = original.to_vec();
            bytes[rng.usize(..original.len())] = rng.u8(..) >> rng.u8(..8);
            self.check(&bytes);
        }
    }
}

#[test]
fn random_budgets_precompiles_and_nonces_are_read_as_agave_reads_them() {
    let (mut rng, mut comparison) = (Rng::with_seed(1), Comparison::new());
    for _ in 0..200_000 {
        comparison.check_with_mutations(&draft::transaction(&mut rng), &mut rng);
    }
    let seen = comparison.seen;
    assert!(seen.values().all(|&count| count > 10_000), "{seen:?}");
}

#[test]
fn mainnet_transactions_are_read_as_agave_reads_them() {
    let Some(folder) = sigverify_testkit::public_data("mainnet") else {
        return;
    };
    let (mut rng, mut comparison) = (Rng::with_seed(2), Comparison::new());
    for name in ["block-361774429", "block-133447493", "v1-slot-449509982"] {
        let text = std::fs::read_to_string(folder.join(format!("{name}.b64"))).unwrap();
        for line in text.lines() {
            comparison.check_with_mutations(&BASE64_STANDARD.decode(line).unwrap(), &mut rng);
        }
    }
    assert!(comparison.seen["all"] > 4633, "{:?}", comparison.seen);
}
