//! Spam is held to the doubtful rate, and honest senders beside it lose nothing.

use fastrand::Rng;
use sigverify_pipeline::{Count, Outcome};

use super::*;
use crate::scenario::SECOND;

const RATE: u32 = 2000;

/// That makes 12,000 a second.
const SPAM_PER_TICK: u32 = 60;

const SPAM: u8 = 0x51;
const HONEST: u8 = 0x52;
const RELAYED_SPAM: u8 = 0x53;
const MISSING: u8 = 0xe0;
const NONCE: [u8; 32] = [5; 32];
const RELAYER: u32 = 1;
const FIRST_SPAMMER: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spam {
    NewPayers,
    OneEmptyPayer,
    /// The newest blockhash, which the node has often not been asked for yet.
    NewPayersAndNewestHash,
    UnknownHashes,
    NewNonceAccounts,
    WrongNonceValues,
    NonceVariants,
}

const ALL: [Spam; 7] = [
    Spam::NewPayers,
    Spam::OneEmptyPayer,
    Spam::NewPayersAndNewestHash,
    Spam::UnknownHashes,
    Spam::NewNonceAccounts,
    Spam::WrongNonceValues,
    Spam::NonceVariants,
];

impl ChainRig {
    fn for_floods(intakes: usize, shreds: Shreds) -> Self {
        let mut node = Node::healthy();
        node.shreds = shreds;
        node.set(NONCE, 0, nonce_account(PAYER, [6; 32]));
        let mut own = Self::with_config(
            Config {
                intakes,
                ..config()
            },
            RATE,
            node,
        );
        // An ordinary day comes first, so that no record starts empty.
        own.run(3, |own, tick| {
            own.send_good(RELAYER);
            own.send_first_time_payer(0x50, FIRST_SPAMMER + tick);
        });
        own
    }

    fn spam(&mut self, spam: Spam) -> Transfer {
        let missing = self.new_key(MISSING);
        match spam {
            Spam::NewPayers => self.recent(missing),
            Spam::OneEmptyPayer => self.recent([MISSING; 32]),
            Spam::NewPayersAndNewestHash => {
                self.transfer(missing, self.node.blockhash(0, self.now()))
            }
            Spam::UnknownHashes => self.transfer(PAYER, missing),
            Spam::NewNonceAccounts => self.with_nonce(missing, missing),
            Spam::WrongNonceValues => self.with_nonce(NONCE, missing),
            Spam::NonceVariants => self.with_nonce(NONCE, [6; 32]),
        }
    }

    /// One tick of a flood. With `mixes`, one transaction in fifty is good.
    fn flood(&mut self, spam: Spam, addresses: u32, mixes: bool, random: &mut Rng) {
        for _ in 0..SPAM_PER_TICK {
            let from = FIRST_SPAMMER + random.u32(..addresses);
            if mixes && random.u32(..50) == 0 {
                self.send_good(from);
            } else {
                let transfer = to(SPAM, self.spam(spam));
                self.send(&transfer, from);
            }
        }
    }

    fn send_first_time_payer(&mut self, kind: u8, from: u32) {
        let payer = self.new_key(FUNDED);
        let transfer = to(kind, self.recent(payer));
        self.send(&transfer, from);
    }

    /// The most spam that was forwarded in any one second from `start` on.
    fn most_spam_a_second(&self, start: Nanos) -> usize {
        let times: Vec<_> = self
            .forwarded(SPAM)
            .into_iter()
            .filter(|&time| time >= start)
            .collect();
        let within_a_second =
            |(index, &time)| times[index..].partition_point(|&later| later < time + SECOND);
        let counts = times
            .iter()
            .enumerate()
            .map(|entry: (usize, &Nanos)| within_a_second(entry));
        counts.max().unwrap_or(0)
    }
}

#[test]
fn after_two_seconds_no_more_spam_passes_than_twice_the_rate() {
    sweep(42, |seed| {
        let (spam, addresses) = (ALL[seed as usize % 7], [1, 500, 65_536][seed as usize % 3]);
        let mut random = Rng::with_seed(seed);
        let mut own = ChainRig::for_floods(random.usize(1..=2), Shreds::Current);
        // The flood begins anywhere in a slot, and between any two polls.
        own.rig.clock.advance(random.u64(..1200) * MILLISECOND);
        let (start, mixes) = (own.now(), seed / 21 % 2 == 1);
        own.run(6, |own, _| own.flood(spam, addresses, mixes, &mut random));
        let most = own.most_spam_a_second(start + 2 * SECOND);
        assert!(
            most <= 2 * RATE as usize,
            "{spam:?} from {addresses}, {mixes}: {most}"
        );
        let totals = own.rig.drain();
        assert!(
            totals[Count::Signatures] <= totals[Outcome::Forwarded] + 100,
            "spam was verified"
        );
    });
}

#[test]
fn a_node_that_hides_its_lag_delays_only_the_verdict_on_values() {
    for spam in ALL {
        let mut own = ChainRig::for_floods(1, Shreds::NotServed);
        own.node.slot_time = 200 * MILLISECOND;
        let is_about_values = matches!(
            spam,
            Spam::UnknownHashes | Spam::WrongNonceValues | Spam::NewPayersAndNewestHash
        );
        let seconds = if is_about_values { 38 } else { 2 };
        let (start, mut random) = (own.now(), Rng::with_seed(0));
        own.rig.peer.borrow_mut().records = false;
        own.run(seconds, |own, _| own.flood(spam, 500, false, &mut random));
        own.rig.peer.borrow_mut().records = true;
        own.run(3, |own, _| own.flood(spam, 500, false, &mut random));
        let most = own.most_spam_a_second(start);
        assert!(most <= 2 * RATE as usize, "{spam:?}: {most}");
    }
}

#[test]
fn a_crowd_of_first_time_payers_passes_beside_each_flood() {
    sweep(21, |seed| {
        let (spam, addresses) = (ALL[seed as usize % 7], [1, 500, 65_536][seed as usize % 3]);
        let (from, relays_spam) = ([RELAYER, STAKED][seed as usize % 2], seed % 4 < 2);
        let (mut own, mut random) = (
            ChainRig::for_floods(1, Shreds::Current),
            Rng::with_seed(seed),
        );
        let mut sent = 0;
        own.run(7, |own, tick| {
            own.flood(spam, addresses, true, &mut random);
            // Its last crowd comes after a pause, when all earlier samples have been settled.
            let payers = match tick {
                600 | 1300 => 5000,
                ..800 => 2,
                _ => 0,
            };
            for _ in 0..payers {
                own.send_first_time_payer(HONEST, from);
                if relays_spam {
                    let transfer = to(RELAYED_SPAM, own.spam(spam));
                    own.send(&transfer, from);
                }
            }
            sent += payers;
        });
        own.rig.drain();
        assert_eq!(
            own.forwarded(HONEST).len(),
            sent,
            "{spam:?} from {addresses}"
        );
    });
}

#[test]
fn skipped_slots_let_no_flood_through_but_a_node_that_keeps_failing_holds_nobody_back() {
    let (mut own, mut random) = (ChainRig::for_floods(1, Shreds::Late), Rng::with_seed(0));
    let start = own.now();
    own.run(9, |own, tick| {
        own.node.is_stalled = (600..920).contains(&tick);
        for _ in 0..SPAM_PER_TICK {
            let (payer, hash) = (own.new_key(MISSING), own.node.blockhash(20, own.now()));
            let transfer = to(SPAM, own.transfer(payer, hash));
            own.send(&transfer, FIRST_SPAMMER + random.u32(..500));
        }
    });
    assert!(own.most_spam_a_second(start + 2 * SECOND) <= 2 * RATE as usize);

    own.node.answers_lookups = false;
    own.run(7, |own, _| own.send_first_time_payer(0x50, 5000));
    (0..5000).for_each(|_| own.send_first_time_payer(HONEST, 9000));
    own.rig.drain();
    assert_eq!(own.forwarded(HONEST).len(), 5000);
}

#[test]
fn doubts_that_turn_out_well_earn_a_relayer_its_own_record() {
    let (mut own, mut random) = (ChainRig::for_floods(1, Shreds::Current), Rng::with_seed(0));
    (0..40).for_each(|_| own.send_first_time_payer(0x50, 2));
    own.run(2, |_, _| {});
    own.run(4, |own, _| {
        own.flood(Spam::NewPayers, 500, false, &mut random);
        own.send_first_time_payer(HONEST, 2);
    });
    assert_eq!(own.forwarded(HONEST).len(), 800);
}

#[test]
fn one_good_transaction_buys_an_address_nothing() {
    let (mut own, mut random) = (ChainRig::for_floods(1, Shreds::Current), Rng::with_seed(0));
    (0..256).for_each(|number| own.send_good(FIRST_SPAMMER + number));
    let start = own.now();
    own.run(5, |own, _| {
        own.flood(Spam::NewPayers, 256, false, &mut random);
        own.send_first_time_payer(HONEST, RELAYER);
    });
    assert_eq!(own.forwarded(HONEST).len(), 1000);
    assert!(own.most_spam_a_second(start + 2 * SECOND) <= 2 * RATE as usize);
}

#[test]
fn a_sender_with_a_record_of_its_own_is_held_by_it() {
    for from in [RELAYER, STAKED] {
        let mut own = ChainRig::for_floods(1, Shreds::Current);
        let start = own.now();
        own.run(4, |own, tick| {
            for _ in 0..SPAM_PER_TICK {
                let transfer = to(SPAM, own.spam(Spam::NewPayers));
                own.send(&transfer, from);
            }
            // Neither its own good transactions nor the strangers' doubts suffer for it.
            let good = to(HONEST, own.recent(PAYER));
            own.send(&good, from);
            own.send_first_time_payer(HONEST, FIRST_SPAMMER + tick);
        });
        assert_eq!(own.forwarded(HONEST).len(), 1600);
        assert!(own.most_spam_a_second(start + 2 * SECOND) <= 2 * RATE as usize);
    }
}

#[test]
fn a_light_stranger_gets_through_a_flood_from_500_addresses_and_all_do_when_it_ends() {
    for (addresses, rate) in [(1, RATE), (500, RATE), (500, 200)] {
        let (mut own, mut random) = (ChainRig::for_floods(2, Shreds::Current), Rng::with_seed(0));
        own.rig.set_doubtful_rate(rate);
        own.run(6, |own, tick| {
            own.flood(Spam::NewPayers, addresses, false, &mut random);
            // Each address of the flood is light too, until it has used up its burst.
            if tick >= 2 * TICKS_PER_SECOND && tick % 10 == 0 {
                own.send_first_time_payer(HONEST, 1000 + tick);
            }
        });
        assert_eq!(own.forwarded(HONEST).len(), 80, "{addresses} {rate}");
        own.run(3, |own, tick| own.send_first_time_payer(0x50, 5000 + tick));
        (0..5000).for_each(|_| own.send_first_time_payer(HONEST, 9000));
        own.rig.drain();
        assert_eq!(own.forwarded(HONEST).len(), 80 + 5000);
    }
}

#[test]
fn a_stranger_s_known_payer_and_newest_hash_outrank_a_flood_from_any_number_of_addresses() {
    for addresses in [500, 65_536] {
        let (mut own, mut random) = (ChainRig::for_floods(1, Shreds::Current), Rng::with_seed(0));
        own.run(8, |own, tick| {
            own.flood(Spam::UnknownHashes, addresses, false, &mut random);
            own.flood(Spam::NewPayers, addresses, false, &mut random);
            if tick % 4 == 0 {
                let payer = key(FUNDED, u64::MAX - u64::from(tick));
                own.chain.set_account(&payer, &balance(RICH), own.now());
                let transfer = own.transfer(payer, own.node.blockhash(0, own.now()));
                own.send(&to(HONEST, transfer), 100_000 + tick);
            }
        });
        assert_eq!(own.forwarded(HONEST).len(), 400, "{addresses}");
    }
}

#[test]
fn a_stranger_who_has_asked_for_less_outranks_a_flood_that_is_still_light() {
    let mut own = ChainRig::for_floods(1, Shreds::Current);
    own.rig.set_doubtful_rate(200);
    // Each of 500 addresses sends four a second.
    own.run(5, |own, tick| {
        for number in 10 * tick..10 * (tick + 1) {
            let transfer = own.spam(Spam::NewPayers);
            own.send(&transfer, 2000 + number % 500);
        }
        if tick >= 3 * TICKS_PER_SECOND / 2 && tick % 10 == 0 {
            own.send_first_time_payer(HONEST, 1000 + tick);
        }
    });
    assert!(own.rig.totals()[Outcome::Refused] > 5000);
    assert_eq!(own.forwarded(HONEST).len(), 70);
}

#[test]
fn a_flood_of_keys_and_hashes_allocates_nothing_and_stays_within_the_bound() {
    let all =
        allocation_counter::measure(|| drop(ChainRig::with_config(config(), 300, Node::healthy())));
    let mut own = ChainRig::for_floods(1, Shreds::Current);
    own.rig.peer.borrow_mut().records = false;
    // More senders have records of their own than there is room for.
    (0..16 * 4000).for_each(|number| {
        own.send_good(FIRST_SPAMMER + number / 16);
        own.rig.turn();
    });
    own.rig.set_doubtful_rate(300);
    own.rig.turn();
    // Strangers go on while those records are forgotten.
    own.run(36, |own, tick| {
        let packet = |number: u32| {
            let from = if tick < 1000 {
                number % 4000
            } else {
                4000 + number
            };
            (
                signed(&own.spam(ALL[number as usize % 7])),
                host(FIRST_SPAMMER + from),
            )
        };
        let packets: Vec<_> = (10 * tick..10 * (tick + 1)).map(packet).collect();
        let flood = allocation_counter::measure(|| {
            packets
                .iter()
                .for_each(|(bytes, from)| own.rig.send(bytes, *from));
            while own.rig.turn() {}
        });
        assert_eq!(flood.count_total, 0);
    });
    assert!(own.rig.drain()[Outcome::Refused] > 10_000);
    let config = Config {
        queue_memory: 8 << 20,
        destination_memory: 8 << 20,
        ..config()
    };
    let bound = config.memory_bound(1) + config.chain_memory_bound();
    assert!(all.bytes_max as usize <= bound, "{all:?} against {bound}");
}
