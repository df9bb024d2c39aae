//! A bad node can only make more pass.

use fastrand::Rng;
use sigverify_pipeline::Outcome;

use super::*;
use crate::scenario::SECOND;

/// Each sender alone sends many times as much.
const RATE: u32 = 30;

const NONCE_ACCOUNTS: u64 = 700;

/// What all of a sender's transactions are like. A mixture would be easier to tell from spam.
#[derive(Clone, Copy, Debug)]
enum Habit {
    OnePayer,
    FirstTimePayers,
    /// Each is funded just before, and its only transaction empties it.
    PassingPayers,
    /// It is funded just before the sender starts.
    NewlyFundedPayer,
    /// It uses each of its nonce accounts again about three seconds later.
    NoncePool,
    FirstTimeNonces,
}

struct Sender {
    from: u32,
    habit: Habit,
    /// How many slots old its blockhashes are.
    hash_age: u64,
    sent: u64,
}

impl Sender {
    fn random(from: u32, random: &mut Rng) -> Self {
        use Habit::*;
        let habits = [
            OnePayer,
            FirstTimePayers,
            PassingPayers,
            NewlyFundedPayer,
            NoncePool,
            FirstTimeNonces,
        ];
        let (habit, hash_age) = (
            random.choice(habits).unwrap(),
            random.choice([0, 2, 32]).unwrap(),
        );
        Self {
            from,
            habit,
            hash_age,
            sent: 0,
        }
    }

    fn send(&mut self, own: &mut ChainRig) {
        let (tip, hash) = (
            own.node.tip(own.now()),
            own.node.blockhash(self.hash_age, own.now()),
        );
        // A node that hides its lag is believed about a payer if it has the transaction's
        // blockhash. So there, a payer is funded no later than the block that it names.
        let funded = if own.node.shreds == Shreds::Current {
            tip
        } else {
            tip - self.hash_age
        };
        let landed = tip + 1 + 600 * MILLISECOND / own.node.slot_time + 1;
        let (id, number) = (u64::from(self.from) << 32, self.sent);
        let transfer = match self.habit {
            Habit::OnePayer => own.transfer(PAYER, hash),
            Habit::FirstTimePayers => own.transfer(key(FUNDED, id | number), hash),
            Habit::PassingPayers => {
                let payer = key(0xa0, id | number);
                own.node.set(payer, funded, balance(RICH));
                own.node.set(payer, landed, balance(0));
                own.transfer(payer, hash)
            }
            Habit::NewlyFundedPayer => {
                if number == 0 {
                    own.node.set(key(0xa0, id), funded, balance(RICH));
                }
                own.transfer(key(0xa0, id), hash)
            }
            Habit::NoncePool | Habit::FirstTimeNonces => {
                let pool = if matches!(self.habit, Habit::NoncePool) {
                    NONCE_ACCOUNTS
                } else {
                    1 << 31
                };
                let (account, value) = (key(0xb0, id | (number % pool)), |number| {
                    key(0xc0, id | number)
                });
                if number < pool {
                    own.node
                        .set(account, 0, nonce_account(PAYER, value(number)));
                }
                own.node
                    .set(account, landed, nonce_account(PAYER, value(number + pool)));
                own.with_nonce(account, value(number))
            }
        };
        own.send(&transfer, self.from);
        self.sent += 1;
    }
}

/// Now and then it changes how the node behaves.
fn misbehave(node: &mut Node, random: &mut Rng) {
    if random.u32(..4 * TICKS_PER_SECOND) == 0 {
        match random.u8(..5) {
            0 => node.is_stalled = true,
            1 => node.answers_polls = false,
            2 => node.answers_lookups = false,
            3 => node.lag = random.u64(..=150),
            _ => (node.is_stalled, node.answers_polls, node.answers_lookups) = (false, true, true),
        }
    } else if random.u32(..3 * TICKS_PER_SECOND) == 0 {
        (node.is_stalled, node.answers_polls, node.answers_lookups) = (false, true, true);
    }
}

#[test]
fn no_random_lag_stall_or_failure_costs_an_honest_sender_a_transaction() {
    sweep(16, |seed| {
        let (mut random, mut node) = (Rng::with_seed(seed), Node::healthy());
        let most_lag = random.choice([3, 12, 150]).unwrap();
        node.lag = random.u64(..=most_lag);
        node.shreds = random.choice([Shreds::Current, Shreds::NotServed]).unwrap();
        node.slot_time = random.choice([200, 400]).unwrap() * MILLISECOND;
        let (is_steady, seconds) = (random.bool(), (220 * node.slot_time / SECOND) as u32);
        let mut own = ChainRig::new(RATE, node);
        own.rig.peer.borrow_mut().records = false;
        let established = own.transfer(PAYER, own.node.blockhash(150, 0));
        (0..20).for_each(|lamports| {
            own.send(
                &Transfer {
                    lamports,
                    ..established.clone()
                },
                1,
            )
        });
        let mut senders = [STAKED, 1, 2].map(|from| Sender::random(from, &mut random));
        own.run(seconds, |own, _| {
            if !is_steady {
                misbehave(&mut own.node, &mut random);
            }
            senders.iter_mut().for_each(|sender| sender.send(own));
        });
        let (totals, habits) = (
            own.rig.drain(),
            senders.map(|sender| (sender.habit, sender.hash_age)),
        );
        let node = (own.node.shreds, own.node.lag, is_steady);
        assert_eq!(totals[Outcome::Refused], 0, "{node:?} {habits:?}");
        assert_eq!(totals[Outcome::Forwarded], totals.ended());
    });
}

#[test]
fn a_node_that_hides_its_lag_and_then_catches_up_costs_a_new_payer_nothing() {
    // The payer is looked up every ten seconds, and the jump is tried in each second of that period.
    for jump in (5..15).map(|second| second * TICKS_PER_SECOND) {
        let mut node = Node::healthy();
        (node.lag, node.shreds) = (64, Shreds::NotServed);
        let mut own = ChainRig::new(RATE, node);
        let mut sender = Sender {
            from: STAKED,
            habit: Habit::NewlyFundedPayer,
            hash_age: 2,
            sent: 0,
        };
        own.run(16, |own, tick| {
            if tick == jump {
                own.node.lag = 0;
            }
            // A tenth of a second of this is more than the doubtful rate's burst.
            (0..3).for_each(|_| sender.send(own));
        });
        assert_eq!(own.rig.drain()[Outcome::Refused], 0, "{jump}");
    }
}

#[test]
fn a_node_that_is_behind_while_it_seems_current_is_found_out() {
    for lag in [4, 10, 100] {
        for from in [STAKED, 2] {
            let mut node = Node::healthy();
            (node.lag, node.shreds) = (lag, Shreds::Late);
            let mut own = ChainRig::new(RATE, node);
            let mut sender = Sender {
                from,
                habit: Habit::OnePayer,
                hash_age: 0,
                sent: 0,
            };
            // Until one of their blockhashes turns up, strangers look just like a flood.
            let seconds = if from == STAKED {
                0
            } else {
                lag as u32 * 2 / 5 + 3
            };
            own.run(seconds, |own, _| sender.send(own));
            let refused = own.rig.totals()[Outcome::Refused];
            own.run(80, |own, _| sender.send(own));
            assert_eq!(own.rig.drain()[Outcome::Refused], refused, "{lag} {from}");
        }
    }
}

#[test]
fn an_unstaked_sender_keeps_ten_times_its_rate_for_all_that_may_pay() {
    type Change = fn(&mut ChainRig, &mut Transfer, &mut u8);
    let cases: [(&str, Change, u32); 9] = [
        ("good", |_, _, _| {}, 2000),
        (
            "new payers",
            |own, transfer, _| transfer.payer = own.new_key(FUNDED),
            2000,
        ),
        ("lag", |own, _, _| own.node.lag = 100, 2000),
        ("stall", |own, _, _| own.node.is_stalled = true, 2000),
        (
            "no answers",
            |own, _, _| own.node.answers_polls = false,
            2000,
        ),
        ("forged", |_, _, signature| *signature = !GOOD, 200),
        (
            "expired",
            |_, transfer, _| transfer.blockhash = EXPIRED,
            200,
        ),
        (
            "unfunded",
            |own, transfer, _| transfer.payer = own.new_key(0xe0),
            200,
        ),
        (
            "minimal API",
            |own, _, _| {
                let mut snapshot = sigverify_chain::Snapshot::default();
                (snapshot.is_minimal, own.node.answers_polls) = (true, false);
                own.chain.publish(snapshot);
            },
            200,
        ),
    ];
    for (name, change, expected) in cases {
        let mut own = ChainRig::new(RATE, Node::healthy());
        own.rig.set_unstaked_rate(200);
        let (mut sent, account) = (0, Account::default());
        own.run(8, |own, tick| {
            for _ in 0..own.rig.credit(0, &connection(host(1), &account), 0, 100) {
                let (mut transfer, mut signature) = (own.recent(PAYER), GOOD);
                change(own, &mut transfer, &mut signature);
                own.rig
                    .send_stream(&transfer.encode(|_| [signature; 64]), host(1), &account);
                sent += u32::from(tick >= 4 * TICKS_PER_SECOND);
            }
        });
        assert!(
            expected.abs_diff(sent / 4) < expected / 20,
            "{name}: {sent} in 4 s"
        );
    }
}
