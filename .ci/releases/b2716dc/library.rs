//! Uses each item that this release added to the verifier's and the parser's reference.

use std::error::Error;
use std::fmt::Debug;

use sigverify_ed25519::{Backend, Config, HotKey, SharedTables, Verifier};
use sigverify_transaction::{BadComputeBudget, Body, Nonce, Transaction};

fn is_shareable<T: Clone + Debug + Send + Sync>() {}
fn is_plain<T: Copy + Debug>() {}
fn is_error<T: Copy + Eq + Error>() {}

fn main() {
    is_shareable::<SharedTables>();
    is_plain::<(Body, Nonce)>();
    is_error::<BadComputeBudget>();

    let _: Option<Backend> = Backend::avx2();
    let tables = SharedTables::new(Config::default());
    let _: Verifier = tables.verifier();
    let _: Vec<HotKey> = tables.hot_keys().collect();
    let _: [u64; 2] = [tables.hot_key_count(), tables.memory_bytes()];

    // One signature; a header, one key, a blockhash and no instructions.
    let bytes = [&[1][..], &[7; 64], &[1, 0, 0, 1], &[8; 32], &[9; 32], &[0]].concat();
    let body = Transaction::parse(&bytes).unwrap().body();
    assert_eq!(body.payer(), &[8; 32]);
    assert_eq!(body.static_keys(), [[8; 32]]);
    assert_eq!(body.blockhash(), &[9; 32]);
    assert!(!body.has_duplicate_account());
    let nonce = body.nonce().map(|nonce| (nonce.account, nonce.authority));
    assert_eq!(nonce, None::<(&[u8; 32], Option<&[u8; 32]>)>);
    let fee: Result<u64, bool> = body.fee().map_err(|error| error.is_retired);
    assert_eq!(fee, Ok(5000));
}
