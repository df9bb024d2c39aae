//! Senders, intakes, workers and one destination, side by side in virtual time.
//!
//! Each worker has its own clock, so that they verify in parallel. They are slow,
//! which lets seconds of overload take few packets.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;
use sigverify_base::{Rate, RateLimiter};
use sigverify_ed25519::Item;
use sigverify_pipeline::{
    Activity, Arrival, Clock, Config, Connection, Count, Identity, Intake, Listeners, Nanos,
    Pipeline, Policy, Route, Snapshot, SourceRules, Transport, Treatment, Verify, Worker,
};

use crate::rig::*;

pub const SECOND: Nanos = 1000 * MILLISECOND;

/// How many signatures a worker verifies in a second.
pub const WORKER_RATE: u32 = 4000;

const TICK: Nanos = 500 * MICROSECOND;

/// How often a connection is offered credit.
pub const GRANT_INTERVAL: Nanos = 2 * MILLISECOND;

/// What QUIC adds to a round trip before it sends a lost datagram again.
const ACK_DELAY: Nanos = 25 * MILLISECOND;

/// Listener 0 has no flow control, and this one has.
const QUIC: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// How many transactions it has to send each second.
    pub rate: u32,
    /// How many more it has at its start.
    pub burst: u32,
    /// The number of the intake that it sends to.
    pub intake: usize,
    pub signatures: usize,
    pub size: usize,
    pub weight: u32,
    pub stake: Option<u32>,
    /// A sender with a round-trip time has flow control.
    pub rtt: Option<Nanos>,
    pub forges: bool,
    /// Whether each packet comes from a new address.
    pub spoofs: bool,
    pub start: Nanos,
    /// Whether it is one more connection of the first sender.
    pub joins_first: bool,
}

pub fn udp(rate: u32) -> Sender {
    Sender {
        rate,
        burst: 0,
        intake: 0,
        signatures: 1,
        size: 215,
        weight: 1,
        stake: None,
        rtt: None,
        forges: false,
        spoofs: false,
        start: 0,
        joins_first: false,
    }
}

pub fn quic(rate: u32) -> Sender {
    Sender {
        rtt: Some(MILLISECOND),
        ..udp(rate)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Bottleneck {
    Workers,
    /// The destination blocks above this rate.
    Destination(u32),
    /// The destination has this rate limit.
    Cap(u32),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub config: Config,
    pub bottleneck: Bottleneck,
    pub senders: Vec<Sender>,
    pub unstaked_rate: Option<NonZeroU32>,
    pub duration: Nanos,
    pub seed: u64,
}

/// What became of one sender's transactions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub offered: u64,
    /// Those that flow control let through.
    pub sent: u64,
    pub verified: u64,
    pub delivered: u64,
    /// Those delivered in the second half of the time that the senders were sending.
    pub steady: u64,
    /// The longest time from being offered to being delivered, in that half.
    pub worst_delay: Nanos,
    pub last_delivery: Nanos,
    /// How often its datagrams were dropped for lack of room.
    pub held_back: u64,
}

#[derive(Clone)]
struct Probe {
    clock: VirtualClock,
    scenario: Rc<Scenario>,
    tallies: Rc<RefCell<Vec<Tally>>>,
    room: Rc<RateLimiter>,
}

/// A transaction's id holds its sender's number and its serial number.
fn sender_of(transaction: &[u8]) -> usize {
    (id_of(transaction) >> 32) as usize
}

impl Verify for Probe {
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]) {
        self.clock
            .advance(items.len() as u64 * SECOND / u64::from(WORKER_RATE));
        for (item, verdict) in items.iter().zip(verdicts) {
            let sender = sender_of(item.message);
            self.tallies.borrow_mut()[sender].verified += 1;
            *verdict = !self.scenario.senders[sender].forges;
        }
    }
}

impl Transport for Probe {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        let (now, duration) = (self.clock.now(), self.scenario.duration);
        for (packet, status) in packets.iter().zip(statuses) {
            if let Bottleneck::Destination(rate) = self.scenario.bottleneck
                && !self
                    .room
                    .try_acquire(Rate::per_second(rate, rate / 20), now)
            {
                return;
            }
            *status = SendStatus::Sent;
            let sender = &self.scenario.senders[sender_of(packet)];
            let tally = &mut self.tallies.borrow_mut()[sender_of(packet)];
            tally.delivered += 1;
            tally.last_delivery = now;
            if (duration / 2..duration).contains(&now) {
                let serial = u64::from((id_of(packet) as u32).saturating_sub(sender.burst));
                let offered = sender.start + serial * SECOND / u64::from(sender.rate.max(1));
                tally.worst_delay = tally.worst_delay.max(now.saturating_sub(offered));
                tally.steady += 1;
            }
        }
    }
}

/// A sender at work. Credit takes a round trip to come back as packets, but a connection
/// has been open for longer than that at its start.
struct Client {
    number: usize,
    sender: Sender,
    packet: Vec<u8>,
    sent: u64,
    usable: u32,
    unused: u32,
    grants: VecDeque<(Nanos, u32)>,
    account: Account,
    /// After a dropped datagram it is silent until this time, and for twice as long after the next.
    resume: Nanos,
    drops_in_a_row: u32,
    held_back: u64,
}

impl Client {
    fn address(&self) -> IpAddr {
        match self.sender.spoofs {
            true => host(0x1_0000 + self.sent as u32),
            false if self.sender.joins_first => host(0),
            false => host(self.number as u32),
        }
    }

    fn offered(&self, now: Nanos) -> u64 {
        let Sender {
            rate, burst, start, ..
        } = self.sender;
        let since = now.checked_sub(start);
        since.map_or(0, |time| {
            (time * u64::from(rate)).div_ceil(SECOND) + u64::from(burst)
        })
    }

    fn tick(&mut self, intake: &mut Intake, now: Nanos) {
        let (key, account) = ([self.number as u8; 32], self.account.clone());
        let identity = self.sender.stake.map(|weight| Identity { key, weight });
        let connection = Connection {
            identity,
            listener: QUIC,
            ..connection(self.address(), &account)
        };
        if let Some(rtt) = self.sender.rtt {
            if now.is_multiple_of(GRANT_INTERVAL) {
                let window = intake.window(&connection, Duration::from_nanos(rtt));
                let streams = intake.stream_credit(&connection, window, self.unused, now);
                self.unused += streams;
                let delay = if now == 0 { 0 } else { rtt };
                self.grants.push_back((now + delay, streams));
            }
            while let Some(&(_, streams)) = self.grants.front().filter(|(time, _)| *time <= now) {
                self.usable += streams;
                self.grants.pop_front();
            }
        }
        while self.sent < self.offered(now) && self.may_send(intake, &connection, now) {
            let id = (self.number as u64) << 32 | self.sent;
            self.packet[8..16].copy_from_slice(&id.to_le_bytes());
            let arrival = Arrival {
                identity,
                listener: self.sender.rtt.map_or(0, |_| QUIC),
                ..arrival(&self.packet, self.address())
            };
            match self.sender.rtt {
                Some(_) => intake.accept_stream(&arrival, &account, now),
                None => intake.accept(&arrival, now),
            }
            self.sent += 1;
        }
    }

    /// Whether the next packet gets to the intake now. If it is a stream, that uses its credit.
    fn may_send(&mut self, intake: &Intake, connection: &Connection, now: Nanos) -> bool {
        let Some(rtt) = self.sender.rtt else {
            return true;
        };
        if self.usable == 0 || now < self.resume {
            return false;
        }
        if !intake.has_room(connection, 0) {
            self.resume = now + ((rtt + ACK_DELAY) << self.drops_in_a_row);
            self.drops_in_a_row += 1;
            self.held_back += 1;
            return false;
        }
        (self.usable, self.unused) = (self.usable - 1, self.unused - 1);
        self.drops_in_a_row = 0;
        true
    }
}

impl Scenario {
    pub fn new(bottleneck: Bottleneck, senders: impl IntoIterator<Item = Sender>) -> Self {
        Self {
            config: Config {
                destination_memory: 1 << 20,
                queue_memory: 4 << 20,
                repeat_memory: 1 << 16,
                ..config()
            },
            bottleneck,
            senders: senders.into_iter().collect(),
            unstaked_rate: None,
            duration: 4 * SECOND,
            seed: 0,
        }
    }

    /// Runs until the senders have stopped and every packet has its outcome.
    pub fn run(&self) -> (Vec<Tally>, Snapshot) {
        let mut random = Rng::with_seed(self.seed);
        let config = Config {
            stream_intakes: self.config.intakes,
            ..self.config
        };
        let (pipeline, mut control) = Pipeline::new(&config, random.u128(..), None);
        let waker = Waker::noop();
        let intake = |_| Intake::new(&pipeline, waker.clone());
        let mut intakes: Vec<_> = (0..config.intakes).map(intake).collect();
        let (mut outlet, ledger) = (
            control.open("", waker.clone()),
            pipeline.owners_ledger(1, 1),
        );
        let weights = (0..).zip(&self.senders);
        let weights = weights.map(|(n, sender)| (host(n).into(), Treatment::Weight(sender.weight)));
        control.set_policy(Policy {
            rules: SourceRules::from_iter(weights),
            limits: [None, self.unstaked_rate].map(with_unstaked_rate).into(),
            routes: vec![Route {
                destination: outlet.destination().clone(),
                listeners: Listeners::ALL,
                rate: match self.bottleneck {
                    Bottleneck::Cap(rate) => NonZeroU32::new(rate),
                    _ => None,
                },
            }],
            ..Policy::default()
        });
        intakes.iter_mut().for_each(Intake::follow_policy);

        let tallies = Rc::new(RefCell::new(vec![Tally::default(); self.senders.len()]));
        let (scenario, room) = (Rc::new(self.clone()), Rc::<RateLimiter>::default());
        let probe = || Probe {
            clock: VirtualClock::default(),
            scenario: scenario.clone(),
            tallies: tallies.clone(),
            room: room.clone(),
        };
        let worker = |number| {
            let verifier = probe();
            let clock = verifier.clock.clone();
            (
                Worker::new(&pipeline, number, verifier, waker.clone()),
                clock,
            )
        };
        let mut workers: Vec<_> = (0..config.workers).map(worker).collect();
        let client = |(number, &sender): (usize, &Sender)| Client {
            number,
            sender,
            packet: transaction(0, sender.signatures, sender.size),
            sent: 0,
            usable: 0,
            unused: 0,
            grants: VecDeque::new(),
            account: Account::default(),
            resume: 0,
            drops_in_a_row: 0,
            held_back: 0,
        };
        let mut clients: Vec<_> = self.senders.iter().enumerate().map(client).collect();

        let mut transport = probe();
        let clock = transport.clock.clone();
        let mut order: Vec<_> = (0..intakes.len()).collect();
        loop {
            let now = clock.now();
            random.shuffle(&mut order);
            let dispatch = |intakes: &mut [Intake]| {
                order
                    .iter()
                    .for_each(|&index| intakes[index].dispatch(&clock));
            };
            dispatch(&mut intakes);
            if now < self.duration {
                random.shuffle(&mut clients);
                for client in &mut clients {
                    client.tick(&mut intakes[client.sender.intake], now);
                }
            } else if intakes.iter().all(Intake::is_idle) && outlet.is_empty() {
                break;
            }
            assert!(now < self.duration + 100 * SECOND, "it does not drain");
            // The first worker is always asked first, so it gets most of a light load.
            for (worker, time) in &mut workers {
                time.advance(now.saturating_sub(time.now()));
                dispatch(&mut intakes);
                while time.now() < now + TICK && worker.step(time) {
                    dispatch(&mut intakes);
                }
            }
            clock.advance(TICK);
            outlet.step(&mut transport, &ledger, &clock);
        }
        let ledgers = workers.iter().map(|(worker, _)| worker.ledger());
        let ledgers = ledgers.chain(intakes.iter().map(Intake::ledger));
        let totals = ledgers
            .chain([&ledger])
            .cloned()
            .collect::<Activity>()
            .totals();
        assert_eq!(totals[Count::Received], totals.ended());
        let mut tallies = tallies.take();
        for client in clients {
            let tally = &mut tallies[client.number];
            (tally.offered, tally.sent) = (client.offered(self.duration - TICK), client.sent);
            tally.held_back = client.held_back;
            assert_eq!(client.account.get(), (0, 0));
        }
        (tallies, totals)
    }
}
