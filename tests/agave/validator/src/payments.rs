//! Single transactions that a test puts together itself, and whether they have landed.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sigverify_testkit::{Transfer, wait_for};
use solana_keypair::{Address, Keypair, Signer};

use crate::clients::{PATIENCE, SERIAL};
use crate::{HOST, rpc};

const NONCE_SIZE: u64 = 80;

pub fn recent_blockhash() -> [u8; 32] {
    wait_for("a blockhash", || rpc::latest_blockhash(HOST)).to_bytes()
}

pub fn block_height(commitment: &str) -> u64 {
    let height = rpc::call("getBlockHeight", json!([{"commitment": commitment}]));
    height.unwrap().as_u64().unwrap()
}

/// A transfer that is like no other, of enough to cover its recipient's rent.
pub fn payment(
    payer: &Keypair,
    blockhash: [u8; 32],
    adjust: impl FnOnce(&mut Transfer),
) -> Vec<u8> {
    let lamports = 1_000_000 + SERIAL.fetch_add(1, Relaxed);
    let mut transfer = Transfer::new(payer.pubkey().to_bytes(), blockhash, lamports);
    adjust(&mut transfer);
    transfer.encode(|message| payer.sign_message(message).into())
}

/// Creates `nonce`, with the payer as its authority.
pub fn create_nonce(payer: &Keypair, nonce: &Keypair) -> Vec<u8> {
    let sysvar = |name: &str| name.parse::<Address>().unwrap().to_bytes();
    let message = [
        // Two signers, three read-only accounts, and five keys.
        &[2, 0, 3, 5][..],
        payer.pubkey().as_ref(),
        nonce.pubkey().as_ref(),
        &[0; 32],
        &sysvar("SysvarRecentB1ockHashes11111111111111111111"),
        &sysvar("SysvarRent111111111111111111111111111111111"),
        &recent_blockhash(),
        // Two instructions of the System program. CreateAccount takes a balance, a size and an owner.
        &[2, 2, 2, 0, 1, 52, 0, 0, 0, 0],
        &10_000_000_u64.to_le_bytes(),
        &NONCE_SIZE.to_le_bytes(),
        &[0; 32],
        // InitializeNonceAccount takes the authority.
        &[2, 3, 1, 3, 4, 36, 6, 0, 0, 0],
        payer.pubkey().as_ref(),
    ]
    .concat();
    let [first, second] = [payer, nonce].map(|key| key.sign_message(&message));
    [&[2], first.as_ref(), second.as_ref(), &message].concat()
}

pub fn nonce_value(account: Address) -> [u8; 32] {
    let options = json!({"commitment": "processed", "encoding": "base64"});
    let reply = rpc::call("getAccountInfo", json!([account.to_string(), options])).unwrap();
    let data = BASE64_STANDARD.decode(reply["value"]["data"][0].as_str().unwrap());
    data.unwrap()[40..72].try_into().unwrap()
}

/// The commitment of each that is in a block.
pub fn commitments(transactions: &[Vec<u8>]) -> Vec<String> {
    let signatures: Vec<_> = transactions
        .iter()
        .map(|bytes| rpc::signature(bytes))
        .collect();
    rpc::commitments(&signatures)
        .into_iter()
        .flatten()
        .collect()
}

/// How many the validator confirms. It waits until that is all, or has stopped rising.
pub fn count_landed(transactions: &[Vec<u8>]) -> usize {
    let (mut landed, mut rose_at) = (0, Instant::now());
    while landed < transactions.len() && rose_at.elapsed() < PATIENCE {
        sleep(Duration::from_millis(500));
        let levels = commitments(transactions);
        let confirmed = levels.iter().filter(|&level| level != "processed").count();
        if confirmed > landed {
            (landed, rose_at) = (confirmed, Instant::now());
        }
    }
    landed
}
