//! Which hashes are good, which are doubtful, and which have expired for good.

use Reason::{ExpiredBlockhash, UnknownBlockhash};
use base64::prelude::*;

use super::*;

#[test]
fn a_hash_is_good_to_age_150_and_expired_only_once_that_is_final() {
    for unfinalized in [0, 1, 32] {
        let node = Node::start();
        node.state().unfinalized = unfinalized;
        let mut rig = Rig::with(node, |_| {});
        rig.grow(0, 300);
        for age in 0..400 {
            let expected = match age {
                ..=150 => Ok(()),
                _ if age - unfinalized <= 150 => Err(UnknownBlockhash),
                _ => Err(ExpiredBlockhash),
            };
            assert_eq!(rig.check(&rig.at_age(age)), expected, "{age} {unfinalized}");
        }
    }
}

#[test]
fn age_counts_blocks_and_not_skipped_slots() {
    let mut rig = Rig::new();
    let transfer = rig.at_age(0);
    for _ in 0..15 {
        rig.node.state().slot += 90;
        rig.grow(0, 10);
        assert_eq!(rig.check(&transfer), Ok(()));
    }
    rig.grow(0, 1);
    assert_eq!(rig.check(&transfer), Err(UnknownBlockhash));
}

#[test]
fn a_shorter_fork_revives_old_hashes_and_no_fork_s_hash_is_called_expired() {
    let mut rig = Rig::new();
    rig.grow(0, 200);
    rig.grow(1, 20);
    let (old, abandoned) = (rig.at_age(160), rig.at_age(0));
    let unseen = Transfer::new(PAYER, blockhash(2, 1200), 1);
    let verdicts = |rig: &Rig| [&old, &abandoned, &unseen].map(|bytes| rig.check(bytes).err());
    let doubt = Some(UnknownBlockhash);
    assert_eq!(verdicts(&rig), [doubt, None, doubt]);

    rig.node.state().blocks.truncate(1200);
    rig.node.state().unfinalized = 13;
    rig.grow(2, 1);
    assert_eq!(verdicts(&rig), [None, doubt, None]);
    rig.grow(2, 300);
    let expired = Some(ExpiredBlockhash);
    assert_eq!(verdicts(&rig), [expired, doubt, expired]);
}

/// As behind a load balancer whose nodes are far apart.
#[test]
fn no_order_of_replies_makes_a_live_hash_expired() {
    let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(1));
    let (mut tip, mut expired) = (1000, 0);
    for _ in 0..300 {
        tip += rng.usize(..60);
        let height = tip
            - rng
                .choice([0, 0, 0, 0, 1, 100, 149, 150, 151, 400])
                .unwrap();
        let mut state = rig.node.state();
        state.blocks.clear();
        state.add_blocks(0, height + 1);
        drop(state);
        assert_eq!(rig.poll(), None);
        for height in (tip - 400..=tip).step_by(7).chain([tip - 32 - 150]) {
            if rig.check(&Transfer::new(PAYER, blockhash(0, height), 1)) == Err(ExpiredBlockhash) {
                assert!(tip - 32 - height > 150);
                expired += 1;
            }
        }
    }
    assert!(expired > 500, "{expired}");
}

#[test]
fn the_oldest_expired_hashes_are_forgotten() {
    let mut rig = Rig::new();
    rig.grow(0, 7500);
    assert_eq!(rig.check(&rig.at_age(7100)), Err(ExpiredBlockhash));
    assert_eq!(rig.check(&rig.at_age(7200)), Err(UnknownBlockhash));
}

#[test]
fn no_mainnet_transaction_is_called_unable_to_land() {
    let Some(folder) = sigverify_testkit::public_data("mainnet") else {
        return;
    };
    let mut rig = Rig::new();
    rig.grow(0, 200);
    let nonces = ["block-361774429", "block-133447493", "v1-slot-449509982"].map(|name| {
        let text = std::fs::read_to_string(folder.join(format!("{name}.b64"))).unwrap();
        let transactions = text
            .lines()
            .map(|line| BASE64_STANDARD.decode(line).unwrap());
        let has_nonce = |bytes: &Vec<u8>| {
            let body = Transaction::parse(bytes).unwrap().body();
            let result = rig.view().check(&rig.view().needs(&body, 0).unwrap());
            assert!(!result.is_err_and(Reason::is_certain));
            body.nonce().is_some()
        };
        transactions.filter(has_nonce).count()
    });
    assert_eq!(nonces[0], 57);
}
