//! What a validator earns behind a cap, under funded spam.

use std::path::Path;
use std::sync::{Arc, Mutex};

use sigverify_agave_validator::payments::*;
use solana_keypair::Keypair;

use super::*;

const CAP: u64 = 100;
const SPAMMERS: u16 = 30;
const RELAYER: u8 = 20;

const BASE_FEE: u64 = 5000;
const GOOD_FEE: u64 = 500_000;

/// Transactions with their fees, as they were made.
type Offered = Arc<Mutex<Vec<(Vec<u8>, u64)>>>;

#[test]
#[ignore = "slow"]
fn blocks_hold_five_times_the_fees_that_they_do_with_the_last_release() {
    let released =
        std::env::var("SIGVERIFYD_RELEASED_PACKAGE").expect("a package of the last release");
    let unpacked = tempfile::tempdir().unwrap();
    sigverify_testkit::shell(&format!(
        "dpkg-deb --extract {released} {}",
        unpacked.path().display()
    ));
    let validator = Validator::start("", Some(daemon_identity()));
    let [before, now] = [Some(&*unpacked.path().join("usr/bin/sigverifyd")), None]
        .map(|binary| fees_per_second(&validator, binary));
    println!("lamports a second in blocks: {before:.0} with the last release, {now:.0} now");
    assert!(before > 0.0 && now >= 5.0 * before);
}

/// The spammers offer nine times the cap and pay the least, and a relayer offers half of it and pays well.
fn fees_per_second(validator: &Validator, binary: Option<&Path>) -> f64 {
    let mut filter = Filter::new(validator);
    let flags = format!("--chain-rpc {} --forward-rate {CAP}", validator.rpc_url());
    filter.launch = filter.launch.args(&flags);
    if let Some(binary) = binary {
        filter.launch = filter.launch.binary(binary);
    }
    let daemon = filter.start();
    daemon.logged("the chain rules are on");
    let (offered, blockhash) = (Offered::default(), recent_blockhash());
    let offer = |sender: &Sender, rate, fee| {
        let (payer, offered): (Keypair, _) = (validator.faucet(), Arc::clone(&offered));
        sender.offer(rate, move || {
            let bytes = payment(&payer, blockhash, |transfer| {
                *transfer = transfer.clone().with_priority_fee(fee)
            });
            offered
                .lock()
                .unwrap()
                .push((bytes.clone(), BASE_FEE + fee));
            bytes
        })
    };
    let (spammers, relayer) = (Sender::crowd(TPU, SPAMMERS), Sender::new(TPU, RELAYER));
    let spam = spammers
        .iter()
        .map(|spammer| offer(spammer, 9 * CAP / u64::from(SPAMMERS), 0));
    let floods: Vec<_> = spam.chain([offer(&relayer, CAP / 2, GOOD_FEE)]).collect();
    let start = Instant::now();
    sleep(seconds(10));
    // Killing the daemon keeps its backlog out of the count.
    drop((daemon, floods));
    let time = start.elapsed().as_secs_f64();

    let offered = offered.lock().unwrap();
    let landed = |fee: u64| {
        let alike = offered.iter().filter(|(_, offer)| *offer == fee);
        let alike: Vec<_> = alike.map(|(bytes, _)| bytes.clone()).collect();
        fee * count_landed(&alike) as u64
    };
    (landed(BASE_FEE) + landed(BASE_FEE + GOOD_FEE)) as f64 / time
}
