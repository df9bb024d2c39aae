//! Under overload, the best-paying transactions get through.

use std::iter::zip;

use sigverify_pipeline::{Listeners, Outcome};

use super::*;
use crate::scenario::SECOND;

/// What the destination takes in a second.
const CAPACITY: u32 = 2000;
const SECONDS: u32 = 4;

const GOOD_FEE: u64 = 200_000;
const BASE_FEE: u64 = 5000;

/// The recipients that mark the transactions that a test follows.
const FOLLOWED: u8 = 0x51;
const LIGHT: u8 = 0x52;

/// Senders in front of a destination with a cap, and with the default memory for its queue.
struct Market {
    own: ChainRig,
    /// By sender, if they use QUIC: the credit that it holds, and its account.
    connections: Option<Vec<(u32, Account)>>,
}

impl Market {
    fn new(has_chain_rules: bool, is_quic: bool) -> Self {
        let mut own = ChainRig::new(2000, Node::healthy());
        let config = Config {
            stream_intakes: is_quic.into(),
            ..Config::default()
        };
        own.rig = Rig::with_chain(config, has_chain_rules.then(|| Arc::clone(&own.chain)));
        own.rig.set_doubtful_rate(2000);
        let peer = own.rig.peer.clone();
        peer.borrow_mut().rate = NonZeroU32::new(CAPACITY);
        own.rig.route(&[(&peer, Listeners::ALL)]);
        let connections = is_quic.then(|| (0..200).map(|_| Default::default()).collect());
        Self { own, connections }
    }

    /// Each tick, `offers` gives senders and their transactions. One that its sender has no
    /// credit for is never sent.
    fn run(&mut self, seconds: u32, mut offers: impl FnMut(&mut ChainRig, u32) -> Vec<Offer>) {
        let Self { own, connections } = self;
        own.run(seconds, |own, tick| {
            for (from, bytes) in offers(own, tick) {
                let Some(connections) = connections else {
                    own.rig.send(&bytes, host(from));
                    continue;
                };
                let (credit, account) = &mut connections[from as usize];
                *credit += own
                    .rig
                    .credit(0, &connection(host(from), account), *credit, 512);
                if *credit > 0 {
                    *credit -= 1;
                    own.rig.send_stream(&bytes, host(from), account);
                }
            }
        });
    }

    fn forwarded(&self, kind: u8) -> u32 {
        self.own.forwarded(kind).len() as u32
    }
}

type Offer = (u32, Vec<u8>);

fn paying(own: &mut ChainRig, payer: [u8; 32], fee: u64, kind: u8) -> Transfer {
    to(kind, own.recent(payer).with_priority_fee(fee))
}

/// Senders 100 to 199 offer `per_second` in all, and pay no priority fee.
fn crowd(own: &mut ChainRig, tick: u32, per_second: u32) -> Vec<Offer> {
    let each_tick = per_second / TICKS_PER_SECOND;
    let numbers = tick * each_tick..(tick + 1) * each_tick;
    let offer = |number| (100 + number % 100, signed(&paying(own, PAYER, 0, 0x77)));
    numbers.map(offer).collect()
}

#[test]
fn a_destination_that_takes_a_tenth_gets_nine_tenths_of_the_best_fees() {
    for (has_chain_rules, are_payers_new) in [(false, false), (true, false), (true, true)] {
        let (mut market, mut random) = (
            Market::new(has_chain_rules, false),
            fastrand::Rng::with_seed(0),
        );
        let mut offered = Vec::new();
        market.run(SECONDS, |own, _| {
            let offer = |number| {
                let pays_well = random.u8(..10) == 0;
                let fee = random.u64(..1000) + u64::from(pays_well) * GOOD_FEE;
                let is_new = are_payers_new && pays_well;
                let payer = if is_new { own.new_key(FUNDED) } else { PAYER };
                offered.push(BASE_FEE + fee);
                (number % 8, signed(&paying(own, payer, fee, FOLLOWED)))
            };
            (0..10 * CAPACITY / TICKS_PER_SECOND).map(offer).collect()
        });
        let arrived = market.own.rig.totals()[Of::Fees(Outcome::Forwarded)];
        offered.sort_unstable();
        let best = offered.iter().rev().take((CAPACITY * SECONDS) as usize);
        let best: u64 = best.sum();
        let case = (has_chain_rules, are_payers_new);
        assert!(arrived >= best / 10 * 9, "{case:?}: {arrived} of {best}");

        let totals = market.own.rig.drain();
        let counted = Outcome::ALL.map(|outcome| totals[Of::Fees(outcome)]);
        assert_eq!(counted.iter().sum::<u64>(), offered.iter().sum::<u64>());
    }
}

#[test]
fn a_relayer_that_pays_well_gets_half_the_capacity_and_a_light_sender_loses_nothing() {
    for (is_quic, are_payers_new) in [(false, false), (false, true), (true, false)] {
        let mut market = Market::new(true, is_quic);
        let each_tick = CAPACITY / 2 / TICKS_PER_SECOND;
        market.run(SECONDS, |own, tick| {
            let mut offers = crowd(own, tick, 9 * CAPACITY);
            for _ in 0..each_tick {
                let payer = if are_payers_new {
                    own.new_key(FUNDED)
                } else {
                    PAYER
                };
                offers.push((1, signed(&paying(own, payer, GOOD_FEE, FOLLOWED))));
            }
            // Half of its share is a little under ten a second.
            if tick % (TICKS_PER_SECOND / 8) == 0 {
                offers.push((2, signed(&paying(own, PAYER, 0, LIGHT))));
            }
            offers
        });
        market.run(1, |_, _| Vec::new());
        market.own.rig.drain();
        assert_eq!(
            [FOLLOWED, LIGHT].map(|kind| market.forwarded(kind)),
            [CAPACITY / 2 * SECONDS, 8 * SECONDS],
            "{is_quic} {are_payers_new}"
        );
    }
}

#[test]
fn a_fee_that_is_only_claimed_gains_nothing() {
    const HUGE: u64 = 1_000_000_000;
    const SMALL: [u8; 32] = [0x31; 32];
    const NONCE: [u8; 32] = [0x32; 32];
    type Claim = fn(&mut ChainRig, u64) -> Vec<u8>;
    let claims: [(&str, Claim); 6] = [
        ("forged", |own, fee| {
            paying(own, PAYER, fee, FOLLOWED).encode(|_| [!GOOD; 64])
        }),
        ("unfunded", |own, fee| {
            let payer = own.new_key(0xe0);
            signed(&paying(own, payer, fee, FOLLOWED))
        }),
        ("one balance", |own, fee| {
            signed(&paying(own, SMALL, fee, FOLLOWED))
        }),
        ("made-up blockhash", |own, fee| {
            let blockhash = own.new_key(0xe1);
            let transfer = paying(own, PAYER, fee, FOLLOWED);
            signed(&Transfer {
                blockhash,
                ..transfer
            })
        }),
        ("rising variants", |own, fee| {
            let transfer = own.with_nonce(NONCE, [9; 32]);
            signed(&to(FOLLOWED, transfer.with_priority_fee(fee + own.serial)))
        }),
        ("funded", |own, fee| {
            signed(&paying(own, PAYER, fee, FOLLOWED))
        }),
    ];
    for (name, claim) in claims {
        let served = |fee| {
            let mut market = Market::new(true, false);
            market.own.node.set(SMALL, 0, balance(3 * HUGE));
            market.own.node.set(NONCE, 0, nonce_account(PAYER, [9; 32]));
            market.run(SECONDS, |own, tick| {
                let mut offers = crowd(own, tick, 3 * CAPACITY);
                offers.extend((0..5).map(|_| (1, claim(own, fee))));
                offers
            });
            market.forwarded(FOLLOWED)
        };
        // The small balance does hold two of its fees. A nonce's first variant counts too.
        let most = served(0).max(CAPACITY / 100 * SECONDS) + 3;
        assert_eq!(served(HUGE) > most, name == "funded", "{name}");
    }
}

/// The lamports that the forwarded transactions pay, in order.
fn forwarded_fees(rig: &Rig) -> Vec<u64> {
    let peer = rig.peer.borrow();
    let fee = |bytes: &[u8]| Transaction::parse(bytes).unwrap().body().fee().unwrap();
    peer.delivered.iter().map(|(_, bytes)| fee(bytes)).collect()
}

#[test]
fn at_the_workers_only_a_backlog_is_reordered_and_its_worst_are_shed() {
    for count in [1000, 20_000] {
        let (mut rig, mut random) = (Rig::new(config()), fastrand::Rng::with_seed(0));
        let mut fees: Vec<_> = (0..count).map(|fee| BASE_FEE + fee * 10).collect();
        random.shuffle(&mut fees);
        for (number, fee) in fees.iter().enumerate() {
            let transfer = Transfer::new(PAYER, [1; 32], 0).with_priority_fee(fee - BASE_FEE);
            rig.send(&signed(&transfer), host(1));
            if count == 1000 && number % 250 == 0 {
                rig.drain();
            }
        }
        let (totals, forwarded) = (rig.drain(), forwarded_fees(&rig));
        if count == 1000 {
            assert_eq!(forwarded, fees);
            continue;
        }
        assert!(totals[Outcome::Shed] > 15_000);
        // Those that came before there was a backlog keep their places.
        let early = zip(&forwarded, &fees).take_while(|(a, b)| a == b).count();
        let mut best = fees.split_off(early);
        best.sort_unstable_by_key(|&fee| std::cmp::Reverse(fee));
        assert!(early <= 1100, "{early}");
        assert_eq!(forwarded[early..][..500], best[..500]);
    }
}

#[test]
fn a_stream_that_pays_little_is_not_kept_waiting_for_ever() {
    let mut market = Market::new(false, true);
    market.run(8, |own, tick| {
        let (fee, kind) = if tick == 100 {
            (0, LIGHT)
        } else {
            (GOOD_FEE, FOLLOWED)
        };
        let offer = |_| (1, signed(&paying(own, PAYER, fee, kind)));
        (0..2 * CAPACITY / TICKS_PER_SECOND).map(offer).collect()
    });
    let times = market.own.forwarded(LIGHT);
    let is_in_time = |time| (5 * SECOND..6 * SECOND).contains(time);
    assert!(
        !times.is_empty() && times.iter().all(is_in_time),
        "{times:?}"
    );
}
