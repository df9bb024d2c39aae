//! The chain rules, fed by the validator that they protect.

use std::sync::{Arc, Mutex};

use sigverify_agave_validator::payments::*;
use sigverify_testkit::Transfer;
use solana_keypair::Keypair;

use super::*;

const DOUBTFUL_RATE: u64 = 200;
const SPAMMERS: u16 = 500;

const OLD_PAYER: u8 = 10;
const NEW_PAYER: u8 = 11;
const NONCE: u8 = 12;

/// It takes over a minute for a blockhash to expire, so one validator serves every part.
#[test]
#[ignore = "slow"]
fn only_what_cannot_land_is_kept_out_and_those_who_pay_get_through_faster() {
    let validator = Validator::start("", Some(daemon_identity()));
    let mut filter = Filter::new(&validator).with_stakes(&validator, 1);
    filter.launch = filter
        .launch
        .args(&format!("--chain-rpc {}", validator.rpc_url()))
        .set(&format!("chain.doubtful_rate = {DOUBTFUL_RATE}"));
    let daemon = filter.start();
    daemon.logged("the chain rules are on");
    let (stale, stale_height) = (recent_blockhash(), block_height("confirmed"));

    let (honest, old_payer) = (Sender::new(TPU, HONEST), keypair(OLD_PAYER));
    assert_lands(&honest, &[funding(&validator, &old_payer)]);
    assert_lands(&honest, &[create_nonce(&old_payer, &keypair(NONCE))]);

    let [direct, filtered] = [validator.tpu, TPU].map(|to| funded_rate(&validator, to));
    println!("funded transfers a second: {direct:.0} directly, {filtered:.0} through the daemon");
    assert!(direct > 0.0 && filtered >= 3.0 * direct);

    // The daemon reads the finalized block once a second, so it may be a few behind.
    let start = Instant::now();
    while block_height("finalized") < stale_height + 156 {
        assert!(start.elapsed() < seconds(240), "the validator is too slow");
        sleep(seconds(1));
    }
    let mut dropped = real_payers_land_through_spam(&validator, &daemon, stale);
    dropped.extend(misbuilt_transactions_are_dropped(&daemon));

    // With the daemon's stake, so that the validator reads them all, and then one that is sound.
    let (direct, before) = (
        Sender::new(validator.tpu, DAEMON),
        validator.packets_received(),
    );
    direct.send(&dropped);
    assert_lands(&direct, &[payment(&old_payer, recent_blockhash(), |_| {})]);
    assert!(validator.packets_received() - before > dropped.len() as u64);
    assert_eq!(commitments(&dropped), [""; 0]);
}

#[test]
fn the_minimal_api_tells_funded_payers_from_others() {
    let mut validator = Validator::start("", None);
    let blockhash = recent_blockhash();
    validator.restart_with_minimal_api();
    let identity =
        solana_keypair::read_keypair_file(validator.ledger().join("validator-keypair.json"));
    let mut filter = Filter::new(&validator);
    filter.launch = filter
        .launch
        .args(&format!("--chain-rpc {}", validator.rpc_url()))
        .set(&format!("chain.leader = '{}'", identity.unwrap().pubkey()));
    let daemon = filter.start();
    let logged = daemon.logged("the chain rules are on");
    assert_eq!(logged["rules"], "nonce_variant,payer,leader");

    let sender = Sender::new(TPU, HONEST);
    let mut sent = 0;
    // Whether a transaction of this payer is doubted for that reason.
    let mut is_doubted = |payer: &Keypair, reason| {
        let doubts = || {
            daemon
                .metrics()
                .labelled("doubtful_packets_total", &[reason])
        };
        let before = doubts();
        sender.send(&[payment(payer, blockhash, |_| {})]);
        sent += 1;
        wait_for("its verdict", || {
            (daemon.metrics().outcome("forwarded") == sent).then_some(())
        });
        doubts() > before
    };
    for (payer, is_unfunded) in [(validator.faucet(), false), (Keypair::new(), true)] {
        assert!(is_doubted(&payer, "unknown_payer"));
        wait_for("its look-up", || {
            (!is_doubted(&payer, "unknown_payer")).then_some(())
        });
        assert_eq!(is_doubted(&payer, "unfunded_payer"), is_unfunded);
    }
}

#[track_caller]
fn assert_lands(sender: &Sender, transactions: &[Vec<u8>]) {
    sender.send(transactions);
    assert_eq!(count_landed(transactions), transactions.len());
}

fn funding(validator: &Validator, payer: &Keypair) -> Vec<u8> {
    payment(&validator.faucet(), recent_blockhash(), |transfer| {
        (transfer.to, transfer.lamports) = (payer.pubkey().to_bytes(), 100_000_000_000);
    })
}

/// How many land for each second in which one unstaked sender offers five times Agave's rate.
fn funded_rate(validator: &Validator, to: SocketAddr) -> f64 {
    let (faucet, blockhash) = (validator.faucet(), recent_blockhash());
    let (sender, sent) = (Sender::new(to, SPAMMER), Arc::new(Mutex::new(Vec::new())));
    let (start, record) = (Instant::now(), Arc::clone(&sent));
    let flood = sender.offer(5 * UNSTAKED_RATE, move || {
        let bytes = payment(&faucet, blockhash, |_| {});
        record.lock().unwrap().push(bytes.clone());
        bytes
    });
    sleep(seconds(6));
    let (written, time) = (flood.written() as usize, start.elapsed());
    drop(flood);
    let sent = sent.lock().unwrap()[..written].to_vec();
    count_landed(&sent) as f64 / time.as_secs_f64()
}

/// Returns the spam whose blockhash has expired.
fn real_payers_land_through_spam(
    validator: &Validator,
    daemon: &Daemon,
    stale: [u8; 32],
) -> Vec<Vec<u8>> {
    let (received, forwarded) = (
        validator.packets_received(),
        daemon.metrics().outcome("forwarded"),
    );
    let (recent, expired) = (recent_blockhash(), Arc::new(Mutex::new(Vec::new())));
    let spammers = Sender::crowd(TPU, SPAMMERS);
    let flood = |(number, spammer): (usize, &Sender)| {
        let (rich, expired) = (keypair(OLD_PAYER), Arc::clone(&expired));
        spammer.offer(4, move || match number % 5 {
            0 => {
                let bytes = payment(&rich, stale, |_| {});
                expired.lock().unwrap().push(bytes.clone());
                bytes
            }
            1 | 2 => payment(&Keypair::new(), recent, |_| {}),
            _ => payment(&rich, Keypair::new().pubkey().to_bytes(), |_| {}),
        })
    };
    let floods: Vec<_> = spammers.iter().enumerate().map(flood).collect();
    let refused = |reason| {
        daemon
            .metrics()
            .labelled("refused_packets_total", &[reason])
    };
    wait_for("all spammers, and each kind to be refused", || {
        sleep(Duration::from_millis(200));
        let reasons = ["expired_blockhash", "unknown_blockhash", "unknown_payer"];
        let is_full = floods.iter().all(|flood| flood.written() > 0);
        (is_full && reasons.into_iter().all(|reason| refused(reason) > 100)).then_some(())
    });
    // Spam passes until the strangers' record has turned bad, so the count starts now.
    let written = || -> u64 { floods.iter().map(|flood| flood.written()).sum() };
    let (start, written_before) = (Instant::now(), written());
    let opening = (daemon.metrics().outcome("forwarded") - forwarded) as u64;

    let (honest, new_payer) = (Sender::new(TPU, HONEST), keypair(NEW_PAYER));
    let funds = [funding(validator, &new_payer)];
    honest.send(&funds);
    wait_for("the new payer's funds", || commitments(&funds).pop());
    let nonce = keypair(NONCE).pubkey();
    let real = [
        payment(&new_payer, recent_blockhash(), |_| {}),
        payment(&keypair(OLD_PAYER), recent_blockhash(), |_| {}),
        payment(&keypair(OLD_PAYER), nonce_value(nonce), |transfer| {
            transfer.nonce = Some(nonce.to_bytes())
        }),
    ];
    assert_lands(&honest, &real);
    sleep(seconds(3));

    let offered = written() - written_before;
    drop(floods);
    // The rate has a burst of a third of a second, and the last spam is still on its way.
    let allowed = ((start.elapsed().as_secs_f64() + 1.0) * DOUBTFUL_RATE as f64) as u64;
    let reached = validator.packets_received() - received - opening;
    println!("{reached} of {offered} reached the validator, and the rate allows {allowed}");
    assert!(reached <= allowed && offered > 3 * allowed);
    std::mem::take(&mut expired.lock().unwrap())
}

fn misbuilt_transactions_are_dropped(daemon: &Daemon) -> Vec<Vec<u8>> {
    let faults: [fn(&mut Transfer); 6] = [
        |transfer| transfer.to = transfer.payer,
        |transfer| transfer.budget = vec![vec![9, 1, 1, 1, 1]],
        |transfer| transfer.budget = vec![vec![3, 1, 1, 1, 1]],
        |transfer| transfer.budget = vec![vec![2, 1, 1, 1, 0]; 2],
        |transfer| transfer.budget = vec![vec![1, 1, 0, 1, 0]],
        |transfer| transfer.budget = vec![vec![4, 0, 0, 0, 0]],
    ];
    let misbuilt = faults.map(|fault| payment(&keypair(OLD_PAYER), recent_blockhash(), fault));
    let sender = Sender::new(TPU, HONEST);
    sender.send(&misbuilt);
    wait_for("their refusal", || {
        let refused = ["duplicate_account", "bad_compute_budget"].map(|reason| {
            daemon
                .metrics()
                .labelled("refused_packets_total", &[reason])
        });
        (refused == [1, 5]).then_some(())
    });
    misbuilt.into()
}
