//! The ledger that every validator starts from.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use sigverify_testkit::wait_for;

use crate::process::{Process, Program, programs};
use crate::{Network, rpc};

const ARCHIVE: &str = "genesis.tar.bz2";
const FILES: [&str; 4] = [
    ARCHIVE,
    "faucet-keypair.json",
    "validator-keypair.json",
    "vote-account-keypair.json",
];

/// Makes `ledger` a ledger at slot 0, with its keypair files.
pub fn create_ledger(network: &Network, ledger: &Path) {
    // A genesis takes seconds to make, so it is kept beside the programs that made it.
    let kept = programs().join("test-genesis");
    if !kept.exists() {
        let work = tempfile::tempdir_in(programs()).unwrap();
        make_genesis(network, work.path());
        copy_files(&work.path().join("ledger"), &work.path().join("kept"));
        fs::rename(work.path().join("kept"), &kept).unwrap();
    }
    copy_files(&kept, ledger);
    let unpacked = Command::new("tar")
        .args(["-xjf", ARCHIVE])
        .current_dir(ledger)
        .status();
    assert!(unpacked.unwrap().success());
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for name in FILES {
        fs::copy(from.join(name), to.join(name)).unwrap();
    }
}

/// solana-test-validator writes a genesis with one staked node and a funded faucet.
fn make_genesis(network: &Network, folder: &Path) {
    let flags = "--ledger ledger --log --faucet-sol 1000000";
    let program = Program::named("solana-test-validator");
    let mut process = Process::spawn(network, folder, program, flags);
    wait_for("the genesis", || {
        process.assert_running();
        rpc::call("getSlot", json!([]))
    });
}
