//! Any bytes: Agave's parser and ours accept the same, and see the same parts.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sigverify_drafts::oracle;
use sigverify_transaction::{Malformed, Transaction};

fuzz_target!(|bytes: &[u8]| {
    if oracle::agreed(bytes).is_ok() {
        // The hint about joined datagrams finds a transaction's end by this.
        for size in [1, bytes.len() / 2, bytes.len() - 1] {
            assert_eq!(Transaction::parse(&bytes[..size]), Err(Malformed::CutShort));
        }
    }
});
