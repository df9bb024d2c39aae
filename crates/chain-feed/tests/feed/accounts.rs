//! Payers and nonce accounts.

use Reason::*;

use super::*;

const NONCE: [u8; 32] = [2; 32];

#[test]
fn a_payer_must_end_with_nothing_or_with_the_rent_minimum() {
    let rig = Rig::new();
    let balances = [
        (0, false),
        (5099, false),
        (5100, true),
        (5101, false),
        (RENT_MINIMUM + 5099, false),
        (RENT_MINIMUM + 5100, true),
    ];
    for (number, (lamports, can_pay)) in (10..).zip(balances) {
        let mut transfer = rig.at_age(0).with_priority_fee(100);
        transfer.payer = [number; 32];
        rig.node.state().fund(transfer.payer, lamports);
        let expected = (!can_pay).then_some(UnfundedPayer);
        assert_eq!(rig.check(&transfer).err(), expected, "{lamports}");
    }
}

#[test]
fn only_a_system_account_or_a_nonce_account_can_pay() {
    let rig = Rig::new();
    let mut state = rig.node.state();
    state.set_nonce([3; 32], PAYER, [0; 32]);
    state.accounts.insert([4; 32], ([9; 32], SOL, vec![]));
    state
        .accounts
        .insert([5; 32], ([0; 32], SOL, vec![1; 1000]));
    let hash = state.hash_at_age(0);
    drop(state);
    let verdicts = [3, 4, 5, 6].map(|n| rig.check(&Transfer::new([n; 32], hash, 1)).err());
    let unfunded = Some(UnfundedPayer);
    assert_eq!(verdicts, [None, unfunded, unfunded, unfunded]);
}

#[test]
fn a_payer_is_doubtful_past_its_balance_and_good_again_once_funded() {
    let mut rig = Rig::new();
    rig.node.state().fund(PAYER, RENT_MINIMUM + 3 * 5000);
    let verdicts = [(); 4].map(|()| rig.forward(&rig.at_age(0)).err());
    assert_eq!(verdicts, [None, None, None, Some(OverdrawnPayer)]);
    rig.node.state().fund(PAYER, SOL);
    rig.grow(0, 1);
    assert_eq!(rig.check(&rig.at_age(0)), Ok(()));
}

fn with_nonce(value: [u8; 32], priority_fee: u64) -> Transfer {
    let mut transfer = Transfer::new(PAYER, value, 1).with_priority_fee(priority_fee);
    transfer.nonce = Some(NONCE);
    transfer
}

#[test]
fn a_nonce_must_be_current_and_each_variant_must_pay_more() {
    let mut rig = Rig::new();
    assert_eq!(rig.check(&with_nonce([8; 32], 0)), Err(StaleNonce));
    rig.node.state().set_nonce(NONCE, PAYER, [8; 32]);
    rig.grow(0, 1);
    let verdicts = [10, 10, 9, 11].map(|fee| rig.forward(&with_nonce([8; 32], fee)).err());
    assert_eq!(
        verdicts,
        [None, Some(NonceVariant), Some(NonceVariant), None]
    );

    // None of them landed, so the sender may start again.
    (0..26).for_each(|_| rig.grow(0, 1));
    assert_eq!(rig.forward(&with_nonce([8; 32], 1)), Ok(()));

    rig.node.state().set_nonce(NONCE, PAYER, [9; 32]);
    rig.grow(0, 1);
    assert_eq!(rig.check(&with_nonce([9; 32], 0)), Ok(()));
    assert_eq!(rig.check(&with_nonce([8; 32], 99)), Err(StaleNonce));
}

#[test]
fn replays_of_a_victim_s_transactions_do_not_use_up_its_balance() {
    let rig = Rig::new();
    rig.node.state().fund(PAYER, RENT_MINIMUM + 2 * 5000);
    let live = rig.at_age(0).encode(|_| [0; 64]);
    for value in 1..=3 {
        assert_eq!(rig.forward_bytes(&live), Ok(()));
        assert_eq!(rig.forward(&rig.at_age(900)), Err(UnknownBlockhash));
        assert_eq!(rig.forward(&with_nonce([value; 32], 0)), Err(StaleNonce));
    }
    let verdicts = [(); 2].map(|()| rig.forward(&rig.at_age(1)).err());
    assert_eq!(verdicts, [None, Some(OverdrawnPayer)]);
}

#[test]
fn a_retry_is_no_variant_of_itself() {
    let rig = Rig::new();
    rig.node.state().set_nonce(NONCE, PAYER, [8; 32]);
    let [high, low] = [9, 1].map(|fee| with_nonce([8; 32], fee).encode(|_| [0; 64]));
    let verdicts = [&high, &low, &high, &low].map(|bytes| rig.forward_bytes(bytes).err());
    assert_eq!(
        verdicts,
        [None, Some(NonceVariant), None, Some(NonceVariant)]
    );
}

#[test]
fn the_retired_budget_instruction_is_doubtful() {
    let rig = Rig::new();
    let mut transfer = rig.at_age(0);
    transfer.budget = vec![vec![0, 1, 0, 0, 0]];
    assert_eq!(rig.check(&transfer), Err(RetiredInstruction));
}

#[test]
fn a_stranger_who_signs_for_a_victim_s_nonce_does_not_outbid_the_victim() {
    let rig = Rig::new();
    rig.node.state().set_nonce(NONCE, PAYER, [8; 32]);
    rig.node.state().fund([66; 32], SOL);
    let mut stranger = with_nonce([8; 32], 1_000_000);
    stranger.payer = [66; 32];
    assert_eq!(rig.forward(&stranger), Err(StaleNonce));
    assert_eq!(rig.check(&with_nonce([8; 32], 0)), Ok(()));
}

#[test]
fn a_nonce_transaction_never_counts_as_expired() {
    let mut rig = Rig::new();
    rig.grow(0, 200);
    let [recent, expired] = [0, 300].map(|age| with_nonce(rig.at_age(age).blockhash, 0));
    assert_eq!(rig.check(&recent), Ok(()));
    assert_eq!(rig.check(&expired), Err(StaleNonce));
}

#[test]
fn the_minimal_api_leaves_payers_and_variants() {
    let node = Node::start();
    node.state().is_minimal = true;
    let mut rig = Rig::with(node, |_| {});
    assert_eq!(rig.rules(), "nonce_variant payer");
    assert_eq!(rig.feed.keys_per_lookup(), 1);
    assert_eq!(rig.check(&rig.at_age(900)), Ok(()));
    assert_eq!(
        rig.check(&Transfer::new([3; 32], [0; 32], 1)),
        Err(UnfundedPayer)
    );
    let verdicts = [(); 2].map(|()| rig.forward(&with_nonce([8; 32], 0)).err());
    assert_eq!(verdicts, [None, Some(NonceVariant)]);

    rig.node.state().is_minimal = false;
    (0..10).for_each(|_| rig.grow(0, 1));
    assert_eq!(rig.rules(), "blockhash nonce_value nonce_variant payer");
}

#[test]
fn without_blockhashes_no_fee_is_counted_since_it_may_be_a_replay() {
    let node = Node::start();
    node.state().is_minimal = true;
    let rig = Rig::with(node, |_| {});
    rig.node.state().fund(PAYER, RENT_MINIMUM + 5000);
    let verdicts = [900, 800, 0].map(|age| rig.forward(&rig.at_age(age)));
    assert_eq!(verdicts, [Ok(()); 3]);
}
