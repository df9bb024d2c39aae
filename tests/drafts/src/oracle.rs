//! The comparison with Agave's parser.

use agave_transaction_view::sanitize::SanitizeConfig;
use agave_transaction_view::transaction_version::TransactionVersion;
use agave_transaction_view::transaction_view::SanitizedTransactionView;
use sigverify_transaction::Version::{Legacy, V0, V1};
use sigverify_transaction::{Malformed, Transaction, Version};

const AGAVE: SanitizeConfig = SanitizeConfig {
    min_requested_heap_size: 32 * 1024,
    max_requested_heap_size: 256 * 1024,
    max_instructions: 64,
    max_accounts_per_instruction: 255,
};

/// Our result, after checking that Agave has the same one and sees the same parts.
pub fn agreed(bytes: &[u8]) -> Result<Version, Malformed> {
    let ours = Transaction::parse(bytes);
    let theirs = SanitizedTransactionView::try_new_sanitized(bytes, &AGAVE);
    assert_eq!(
        ours.is_ok(),
        theirs.is_ok(),
        "{:?} for {bytes:02x?}",
        ours.err()
    );
    let (ours, theirs) = (ours?, theirs.unwrap());

    let signatures: Vec<_> = theirs.signatures().iter().map(|s| *s.as_array()).collect();
    let keys = theirs.static_account_keys().iter().take(signatures.len());
    assert_eq!(ours.signatures(), signatures);
    assert_eq!(
        ours.signers(),
        keys.map(|key| key.to_bytes()).collect::<Vec<_>>()
    );
    assert_eq!(ours.message(), theirs.message_data());
    assert_eq!(ours.layout().signature_count(), signatures.len());
    assert_eq!(ours.layout().view(bytes), ours);
    let (body, keys) = (ours.body(), theirs.static_account_keys());
    assert_eq!(body.payer(), keys[0].as_array());
    assert_eq!(body.blockhash(), theirs.recent_blockhash().as_bytes());
    let has_duplicate = (1..keys.len()).any(|at| keys[..at].contains(&keys[at]));
    assert_eq!(body.has_duplicate_account(), has_duplicate);
    // The exact fee, priority and nonce need Agave's runtime, so tests/agave/rules compares them.
    let least_fee = 5000 * signatures.len() as u64;
    assert!(body.fee().ok().is_none_or(|fee| fee >= least_fee));
    assert_eq!(body.priority().err(), body.fee().err());
    if let Some(nonce) = body.nonce() {
        let first = theirs.instructions_iter().next().unwrap();
        assert_eq!(
            nonce.account,
            keys[usize::from(first.accounts[0])].as_array()
        );
    }
    let version = match theirs.version() {
        TransactionVersion::Legacy => Legacy,
        TransactionVersion::V0 => V0,
        TransactionVersion::V1 => V1,
    };
    assert_eq!(ours.version(), version);
    Ok(version)
}
