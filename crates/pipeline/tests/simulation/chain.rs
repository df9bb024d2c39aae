//! The chain rules in the pipeline. The test plays the feed.

use std::num::NonZeroU32;
use std::sync::Arc;

use sigverify_chain::{Account, Blockhashes, Chain, NonceState, Reason, Snapshot};
use sigverify_pipeline::{ChainAction, Clock, Config, Count, Outcome, SourceRules};
use sigverify_testkit::Transfer;
use sigverify_transaction::Transaction;

use crate::rig::*;

const RECENT: [u8; 32] = [1; 32];
const EXPIRED: [u8; 32] = [2; 32];
const UNSEEN: [u8; 32] = [3; 32];

const PAYER: [u8; 32] = [4; 32];
const RICH: u64 = u64::MAX;
const DOUBTFUL_RATE: u32 = 300;

fn signed(transfer: &Transfer) -> Vec<u8> {
    transfer.encode(|_| [GOOD; 64])
}

fn new_payer(number: u32) -> [u8; 32] {
    let mut key = [0xaa; 32];
    key[..4].copy_from_slice(&number.to_le_bytes());
    key
}

fn rules() -> SourceRules {
    SourceRules::default().with_doubtful_rate(NonZeroU32::new(DOUBTFUL_RATE))
}

struct ChainRig {
    rig: Rig,
    chain: Arc<Chain>,
    serial: u64,
}

impl ChainRig {
    fn new(config: Config, rules: SourceRules) -> Self {
        let chain = Arc::new(Chain::new(1));
        let mut snapshot = Snapshot::default();
        snapshot.valid_until = u64::MAX;
        snapshot.blockhashes = Some(Blockhashes::new([&RECENT], [&EXPIRED]));
        chain.publish(snapshot);
        let mut rig = Rig::with_chain(config, Some(Arc::clone(&chain)));
        rig.set_rules(rules);
        let serial = 0;
        let rig = Self { rig, chain, serial };
        rig.fund(PAYER, RICH);
        rig
    }

    fn fund(&self, key: [u8; 32], lamports: u64) {
        let mut account = Account::default();
        account.lamports = lamports;
        self.chain.set_account(&key, &account, self.rig.clock.now());
    }

    fn transfer(&mut self, payer: [u8; 32], blockhash: [u8; 32]) -> Transfer {
        self.serial += 1;
        Transfer::new(payer, blockhash, self.serial)
    }

    fn send(&mut self, payer: [u8; 32], blockhash: [u8; 32], from: u32) {
        let bytes = signed(&self.transfer(payer, blockhash));
        self.rig.send(&bytes, host(from));
    }

    /// Calls `each` once a millisecond.
    fn run(&mut self, milliseconds: u32, mut each: impl FnMut(&mut Self, u32)) {
        for tick in 0..milliseconds {
            let end = self.rig.clock.now() + MILLISECOND;
            each(self, tick);
            while self.rig.turn() {}
            (self.rig.clock).advance(end.saturating_sub(self.rig.clock.now()));
        }
    }

    fn delivered_for(&self, payer: [u8; 32]) -> usize {
        let peer = self.rig.peer.borrow();
        let bodies =
            (peer.delivered.iter()).map(|(_, own)| Transaction::parse(own).unwrap().body());
        bodies.filter(|body| *body.payer() == payer).count()
    }
}

#[test]
fn what_can_never_land_is_refused_unverified_and_only_counted_under_observe() {
    for observe in [false, true] {
        let mut own = ChainRig::new(config(), rules());
        own.rig.set_forward_invalid(observe);
        let [mut twice, mut bad_budget] = [(); 2].map(|()| own.transfer(PAYER, RECENT));
        (twice.to, bad_budget.budget) = (PAYER, vec![vec![9; 9]]);
        for transfer in [twice, bad_budget, own.transfer(PAYER, EXPIRED)] {
            own.rig.send(&signed(&transfer), host(1));
        }
        (0..150).for_each(|_| own.send(PAYER, UNSEEN, 1));
        own.rig
            .set_rules(rules().with_doubtful_rate(NonZeroU32::new(1)));
        let totals = own.rig.drain();
        let (action, forwarded) = match observe {
            true => (ChainAction::WouldRefuse, 153),
            false => (
                ChainAction::Refused,
                totals.chain(ChainAction::Passed, Reason::UnknownBlockhash),
            ),
        };
        for reason in Reason::ALL.iter().filter(|reason| reason.is_certain()) {
            assert_eq!(totals.chain(action, *reason), 1, "{reason:?}");
        }
        assert!((48..=50).contains(&totals.chain(action, Reason::UnknownBlockhash)));
        assert_eq!(totals[Outcome::Forwarded], forwarded);
        assert_eq!(totals[Count::Signatures], forwarded);
    }
}

#[test]
fn a_first_time_payer_is_not_delayed_on_an_ordinary_day() {
    let mut own = ChainRig::new(config(), rules());
    for number in 0..200 {
        own.send(new_payer(number), RECENT, number);
        own.rig.turn();
        assert_eq!(own.delivered_for(new_payer(number)), 1);
        own.rig.clock.advance(5 * MILLISECOND);
    }
}

#[test]
fn a_flood_is_held_to_the_rate_and_costs_good_and_light_senders_nothing() {
    for (intakes, spammers) in [(1, 1), (1, 20), (2, 20)] {
        let mut own = ChainRig::new(
            Config {
                intakes,
                ..config()
            },
            rules(),
        );
        let light = new_payer(u32::MAX);
        own.run(4000, |own, tick| {
            for number in 20 * tick..20 * (tick + 1) {
                let bytes = signed(&own.transfer(new_payer(number), RECENT));
                let (spam, now) = (
                    arrival(&bytes, host(10 + number % spammers)),
                    own.rig.clock.now(),
                );
                own.rig.intakes[intakes - 1].accept(&spam, now);
            }
            // A spammer's own good transactions pass too.
            own.send(PAYER, RECENT, 10);
            // They establish it, which leaves each of the 20 new sources three a second.
            if tick % 500 == 0 {
                own.send(light, RECENT, 1);
            }
        });
        let totals = own.rig.drain();
        assert_eq!([PAYER, light].map(|key| own.delivered_for(key)), [4000, 8]);
        let seconds = own.rig.clock.now() as f64 / 1e9;
        let rate = (totals[Outcome::Forwarded] - 4000) as f64 / seconds;
        assert!((280.0..340.0).contains(&rate), "{rate}");
        assert_eq!(totals[Count::Signatures], totals[Outcome::Forwarded]);
    }
}

#[test]
fn a_lookup_clears_a_waiting_transaction_though_a_flood_wants_every_lookup() {
    let one_a_second = rules().with_doubtful_rate(NonZeroU32::new(1));
    let mut own = ChainRig::new(config(), one_a_second);
    let is_funded = |key: &[u8; 32]| key[3] == 0xff;
    own.run(3000, |own, tick| {
        for number in 20 * tick..20 * (tick + 1) {
            own.send(new_payer(number), RECENT, 10 + number % 500);
        }
        if tick % 300 == 299 && tick < 2500 {
            own.send(new_payer(!tick), RECENT, 1);
        }
        if tick % 50 == 0 {
            for key in own.chain.lookups().take(100) {
                own.fund(key, RICH * u64::from(is_funded(&key)));
            }
        }
    });
    let totals = own.rig.drain();
    for tick in (299..2500).step_by(300) {
        assert_eq!(own.delivered_for(new_payer(!tick)), 1, "{tick}");
    }
    assert!(totals.chain(ChainAction::Cleared, Reason::UnknownPayer) >= 6);
}

#[test]
fn a_forger_can_use_up_neither_a_victim_s_balance_nor_its_nonce() {
    let mut own = ChainRig::new(config(), rules());
    own.fund(PAYER, 3 * 5000);
    let mut account = Account::default();
    let (authority, value) = (PAYER, UNSEEN);
    account.nonce = Some(NonceState { authority, value });
    own.chain.set_account(&[5; 32], &account, 0);
    let transfers = |own: &mut ChainRig| {
        let mut with_nonce = own.transfer(PAYER, value);
        with_nonce.nonce = Some([5; 32]);
        [own.transfer(PAYER, RECENT), with_nonce]
    };
    own.run(50, |own, _| {
        for transfer in transfers(own) {
            let forged = transfer.with_priority_fee(9000).encode(|_| [0; 64]);
            own.rig.send(&forged, host(66));
        }
    });
    let mut doubts_after_a_real_pair = || {
        for transfer in transfers(&mut own) {
            own.rig.send(&signed(&transfer), host(1));
        }
        let totals = own.rig.drain();
        assert_eq!(totals[Outcome::BadSignature], 100);
        let passed = Reason::ALL
            .iter()
            .map(|&own| totals.chain(ChainAction::Passed, own));
        (
            passed.sum::<u64>(),
            totals.chain(ChainAction::Passed, Reason::NonceVariant),
        )
    };
    assert_eq!(doubts_after_a_real_pair(), (0, 0));
    assert_eq!(doubts_after_a_real_pair(), (1, 1));
}

#[test]
fn one_burst_cannot_overdraw_a_payer() {
    let mut own = ChainRig::new(config(), rules());
    own.fund(PAYER, 10 * 5000);
    (0..1000).for_each(|_| own.send(PAYER, RECENT, 1));
    let totals = own.rig.drain();
    let forwarded = totals[Outcome::Forwarded];
    assert!((110..120).contains(&forwarded), "{forwarded}");
    assert_eq!(
        totals.chain(ChainAction::Refused, Reason::OverdrawnPayer),
        1000 - forwarded
    );
}

#[test]
fn what_waits_goes_on_when_the_feed_fails() {
    let mut own = ChainRig::new(config(), rules());
    (0..1000).for_each(|_| own.send(PAYER, UNSEEN, 1));
    own.run(10, |_, _| {});
    assert!(own.delivered_for(PAYER) < 200);
    own.chain.publish(Snapshot::default());
    own.send(PAYER, EXPIRED, 1);
    assert_eq!(own.rig.drain()[Outcome::Forwarded], 1001);
}

#[test]
fn an_unstaked_sender_gets_ten_times_its_rate_for_good_transactions_alone() {
    for (blockhash, signature, has_feed, expected) in [
        (RECENT, GOOD, true, 2000_u32),
        (RECENT, !GOOD, true, 200),
        (UNSEEN, GOOD, true, 200),
        (EXPIRED, GOOD, true, 200),
        (RECENT, GOOD, false, 200),
    ] {
        let limited = rules().with_unstaked_rate(0, NonZeroU32::new(200));
        let mut own = ChainRig::new(config(), limited);
        if !has_feed {
            own.chain.publish(Snapshot::default());
        }
        let (mut sent, account) = (0, sigverify_base::Account::default());
        own.run(5000, |own, tick| {
            for _ in 0..own.rig.credit(0, &connection(host(1), &account), 0, 100) {
                let bytes = own.transfer(PAYER, blockhash).encode(|_| [signature; 64]);
                own.rig.send_stream(&bytes, host(1), &account);
                sent += u32::from(tick >= 1000);
            }
        });
        assert!(
            expected.abs_diff(sent / 4) < expected / 20,
            "{sent} for {expected}"
        );
    }
}

#[test]
fn an_operators_rate_has_the_same_burst_with_the_chain_rules() {
    let range = ("10.0.0.0/24".parse().unwrap(), NonZeroU32::new(60));
    let own = ChainRig::new(config(), rules().with_range_rates([range]));
    let (account, mut unused) = (sigverify_base::Account::default(), 0);
    // An idle connection saves up all that it may.
    for _ in 0..1000 {
        unused += own
            .rig
            .credit(0, &connection(host(1), &account), unused, 1000);
        own.rig.clock.advance(10 * MILLISECOND);
    }
    assert_eq!(unused, 20);
}

#[test]
fn a_flood_of_keys_and_hashes_allocates_nothing_and_stays_within_the_bound() {
    let packets = Vec::from_iter((0..40_000).map(|number| {
        let hash = [RECENT, new_payer(number)][number as usize % 2];
        signed(&Transfer::new(new_payer(number), hash, 1))
    }));
    let all = allocation_counter::measure(|| {
        let mut own = ChainRig::new(config(), rules());
        own.rig.peer.borrow_mut().records = false;
        own.rig.turn();
        own.chain.lookups().take(100);
        let flood = allocation_counter::measure(|| {
            own.run(400, |own, tick| {
                for number in 100 * tick..100 * (tick + 1) {
                    own.rig.send(&packets[number as usize], host(number));
                }
            });
            assert!(own.rig.drain()[Outcome::Refused] > 39_000);
        });
        assert_eq!(flood.count_total, 0);
    });
    let bound = config().memory_bound(1) + config().chain_memory_bound();
    assert!(all.bytes_max as usize <= bound, "{all:?} against {bound}");
}
