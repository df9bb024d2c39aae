//! What is certain, what is known to be bad, and what a forger can and cannot do.

use sigverify_chain::Reason;
use sigverify_pipeline::{ChainAction, Count, Outcome};

use super::*;

const RATE: u32 = 300;

fn start() -> ChainRig {
    ChainRig::new(RATE, Node::healthy())
}

#[test]
fn what_can_never_land_is_refused_unverified_and_only_counted_under_observe() {
    for observe in [false, true] {
        let mut own = start();
        own.rig.set_forward_invalid(observe);
        let [mut twice, mut bad_budget] = [(); 2].map(|()| own.recent(PAYER));
        (twice.to, bad_budget.budget) = (PAYER, vec![vec![9; 9]]);
        for transfer in [twice, bad_budget, own.transfer(PAYER, EXPIRED)] {
            own.send(&transfer, 1);
        }
        let totals = own.rig.drain();
        let (action, forwarded) = if observe {
            (ChainAction::WouldRefuse, 3)
        } else {
            (ChainAction::Refused, 0)
        };
        for reason in Reason::ALL.iter().filter(|reason| reason.is_certain()) {
            assert_eq!(totals[Of::Chain(action, *reason)], 1, "{reason:?}");
        }
        assert_eq!(
            [totals[Outcome::Forwarded], totals[Count::Signatures]],
            [forwarded; 2]
        );
    }
}

/// Half of the sender's doubts are good, so its record holds nothing back.
#[test]
fn a_payer_that_is_known_to_lack_the_fee_shares_the_rate_until_it_is_funded() {
    for (lamports, reason) in [(0, Reason::UnfundedPayer), (50_000, Reason::OverdrawnPayer)] {
        let (mut own, payer) = (start(), [9; 32]);
        own.node.set(payer, 0, balance(lamports));
        let passed_in = |own: &mut ChainRig, seconds| {
            let before = own.forwarded(0x51).len();
            own.run(seconds, |own, _| {
                for _ in 0..10 {
                    let funded = own.new_key(FUNDED);
                    for transfer in [to(0x51, own.recent(payer)), own.recent(funded)] {
                        own.send(&transfer, STAKED);
                    }
                }
            });
            own.forwarded(0x51).len() - before
        };
        passed_in(&mut own, 2);
        assert!((1450..1550).contains(&passed_in(&mut own, 5)), "{reason:?}");
        let totals = own.rig.totals();
        assert_eq!(
            totals[Of::Chain(ChainAction::Refused, reason)],
            totals[Outcome::Refused]
        );
        own.node.set(payer, own.node.tip(own.now()), balance(RICH));
        passed_in(&mut own, 1);
        assert_eq!(passed_in(&mut own, 1), 2000);
    }
}

#[test]
fn variants_of_a_nonce_are_ranked_by_priority_even_within_one_burst() {
    let mut own = start();
    let mut variant = |price: u64, units: u32| {
        let price = [&[3][..], &price.to_le_bytes()].concat();
        let budget = vec![price, [&[2][..], &units.to_le_bytes()].concat()];
        Transfer {
            budget,
            ..own.with_nonce([5; 32], [6; 32])
        }
    };
    // The last pays a tenth of the fee, for a hundredth of the compute units.
    let burst: Vec<_> = (0..1000).map(|_| variant(1_000_000, 1_000_000)).collect();
    let better = to(0x51, variant(10_000_000, 10_000));
    burst.iter().for_each(|transfer| own.send(transfer, 1));
    own.send(&better, 1);
    let totals = own.rig.drain();
    assert_eq!(own.forwarded(0x51).len(), 1);
    assert!(totals[Of::Chain(ChainAction::Refused, Reason::NonceVariant)] > 900);
}

#[test]
fn without_a_leader_slot_all_share_the_rate_and_a_relayer_keeps_its_standing() {
    let mut own = start();
    own.node.is_leader_slot_near = Some(false);
    own.run(1, |_, _| {});
    own.run(4, |own, _| {
        let payer = own.new_key(0xe0);
        let transfer = own.recent(payer);
        own.send(&transfer, 2);
        (0..2).for_each(|_| own.send_good(1));
    });
    let totals = own.rig.drain();
    assert!((1200..1300).contains(&totals[Outcome::Forwarded]));
    let is_established = |from| {
        own.rig.intakes[0]
            .source(host(from), None)
            .unwrap()
            .is_established()
    };
    assert_eq!([1, 2].map(is_established), [true, false]);
}

#[test]
fn a_forger_can_use_up_no_balance_nonce_or_lookup() {
    let (mut own, nonce, value) = (start(), [5; 32], [6; 32]);
    own.node.set(PAYER, 0, balance(3 * 5000));
    own.node.set(nonce, 0, nonce_account(PAYER, value));
    own.chain.set_account(&PAYER, &balance(3 * 5000), 0);
    own.chain
        .set_account(&nonce, &nonce_account(PAYER, value), 0);
    own.run(1, |own, _| {
        let other = own.new_key(0xe0);
        for transfer in [
            own.recent(PAYER),
            own.with_nonce(nonce, value),
            own.recent(other),
        ] {
            own.rig.send(
                &transfer.with_priority_fee(9000).encode(|_| [0; 64]),
                host(66),
            );
        }
    });
    assert_eq!(own.node.keys_asked.len(), 0);
    let mut held_after_a_real_pair = || {
        for transfer in [own.recent(PAYER), own.with_nonce(nonce, value)] {
            own.send(&transfer, 1);
        }
        let totals = own.rig.drain();
        assert_eq!(totals[Outcome::BadSignature], 600);
        let held = Reason::ALL
            .iter()
            .map(|&reason| totals[Of::Chain(ChainAction::Passed, reason)]);
        (
            held.sum::<u64>(),
            totals[Of::Chain(ChainAction::Passed, Reason::NonceVariant)],
        )
    };
    assert_eq!(held_after_a_real_pair(), (0, 0));
    assert_eq!(held_after_a_real_pair(), (1, 1));
}

#[test]
fn an_account_of_the_wrong_kind_is_not_asked_for_again() {
    let (mut own, mut large) = (start(), balance(0));
    large.is_unusable = true;
    (0..100).for_each(|number| own.node.set(key(0xd0, number), 0, large));
    let mut asked_in = |seconds| {
        own.node.keys_asked.clear();
        own.run(seconds, |own, tick| {
            let value = own.new_key(0xe0);
            let transfer = own.with_nonce(key(0xd0, u64::from(tick) % 100), value);
            own.send(&transfer, 1);
        });
        own.node
            .keys_asked
            .iter()
            .filter(|key| key[0] == 0xd0)
            .count()
    };
    assert!((100..200).contains(&asked_in(3)));
    assert_eq!(asked_in(120), 0);
}

#[test]
fn an_operators_rate_has_the_same_burst_with_the_chain_rules() {
    let range = ("10.0.0.0/24".parse().unwrap(), NonZeroU32::new(60));
    let mut own = ChainRig::new(RATE, Node::healthy());
    own.rig
        .set_rules(SourceRules::default().with_range_rates([range]));
    let (account, mut unused) = (Account::default(), 0);
    // An idle connection saves up all that it may.
    for _ in 0..1000 {
        unused += own
            .rig
            .credit(0, &connection(host(1), &account), unused, 1000);
        own.rig.clock.advance(10 * MILLISECOND);
    }
    assert_eq!(unused, 20);
}
