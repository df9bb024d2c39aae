//! Senders, workers and one destination, side by side in virtual time.
//!
//! Each worker has its own clock, so that they verify in parallel. They are slow,
//! which lets seconds of overload take few packets.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;
use sigverify_ed25519::Item;
use sigverify_pipeline::{
    Arrival, Clock, Config, Count, CreditRequest, Destination, DestinationState, Identity, Intake,
    Listeners, Nanos, Pipeline, Rate, RateLimiter, Route, SendStatus, Snapshot, SourceRules,
    Treatment, Verify, Worker,
};

use crate::rig::*;

pub const SECOND: Nanos = 1000 * MILLISECOND;

/// How many signatures a worker verifies in a second.
pub const WORKER_RATE: u32 = 4000;

const TICK: Nanos = 500 * MICROSECOND;
const MAX_STREAMS: u32 = 512;

/// Listener 0 has no flow control, and this one has.
const QUIC: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// How many transactions it has to send each second.
    pub rate: u32,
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
        (self.clock).advance(items.len() as u64 * SECOND / u64::from(WORKER_RATE));
        for (item, verdict) in items.iter().zip(verdicts) {
            let sender = sender_of(item.message);
            self.tallies.borrow_mut()[sender].verified += 1;
            *verdict = !self.scenario.senders[sender].forges;
        }
    }
}

impl Destination for Probe {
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
            if (duration / 2..duration).contains(&now) {
                let serial = u64::from(id_of(packet) as u32);
                let offered = sender.start + serial * SECOND / u64::from(sender.rate);
                tally.worst_delay = tally.worst_delay.max(now.saturating_sub(offered));
                tally.steady += 1;
            }
        }
    }
}

/// A sender at work. Credit takes a round trip to come back as packets.
struct Client {
    number: usize,
    sender: Sender,
    packet: Vec<u8>,
    sent: u64,
    usable: u32,
    unused: u32,
    grants: VecDeque<(Nanos, u32)>,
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
        (now.saturating_sub(self.sender.start) * u64::from(self.sender.rate)).div_ceil(SECOND)
    }

    fn tick(&mut self, intake: &mut Intake, now: Nanos) {
        let key = [self.number as u8; 32];
        let identity = self.sender.stake.map(|weight| Identity { key, weight });
        let mut count = self.offered(now) - self.sent;
        if self.sender.rtt.is_some() {
            while let Some(&(_, streams)) = self.grants.front().filter(|(time, _)| *time <= now) {
                self.usable += streams;
                self.grants.pop_front();
            }
            count = count.min(self.usable.into());
            self.usable -= count as u32;
            self.unused -= count as u32;
        }
        for _ in 0..count {
            let id = (self.number as u64) << 32 | self.sent;
            self.packet[8..16].copy_from_slice(&id.to_le_bytes());
            let arrival = Arrival {
                identity,
                listener: self.sender.rtt.map_or(0, |_| QUIC),
                ..arrival(&self.packet, self.address())
            };
            intake.accept(&arrival, now);
            self.sent += 1;
        }
        if let Some(rtt) = self.sender.rtt
            && now >= self.sender.start
            && now.is_multiple_of(2 * MILLISECOND)
        {
            let wanted = MAX_STREAMS - self.unused;
            let mut request = CreditRequest::new(self.address(), identity, QUIC, wanted);
            (request.unused, request.rtt) = (self.unused, Duration::from_nanos(rtt));
            let streams = intake.stream_credit(&request, now);
            self.unused += streams;
            self.grants.push_back((now + rtt, streams));
        }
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
        let pipeline = Pipeline::new(&self.config, random.u128(..));
        let mut intake = Intake::new(&pipeline, Waker::noop().clone());
        let weights = (0..).zip(&self.senders);
        let weights = weights.map(|(n, sender)| (host(n).into(), Treatment::Weight(sender.weight)));
        let rules = SourceRules::from_iter(weights).with_flow_control(QUIC, self.unstaked_rate);
        intake.set_rules(Arc::new(rules));

        let state = Arc::<DestinationState>::default();
        if let Bottleneck::Cap(rate) = self.bottleneck {
            state.set_rate(NonZeroU32::new(rate));
        }
        let tallies = Rc::new(RefCell::new(vec![Tally::default(); self.senders.len()]));
        let (scenario, room) = (Rc::new(self.clone()), Rc::<RateLimiter>::default());
        let mut workers = Vec::from_iter((0..self.config.workers).map(|_| {
            let probe = Probe {
                clock: VirtualClock::default(),
                scenario: scenario.clone(),
                tallies: tallies.clone(),
                room: room.clone(),
            };
            let mut worker = Worker::new(&pipeline, probe.clone());
            let (clock, to) = (probe.clock.clone(), Box::new(probe));
            worker.set_routes(vec![Route::new(
                to,
                Listeners::ALL,
                Arc::default(),
                state.clone(),
            )]);
            (worker, clock)
        }));
        let client = |(number, &sender): (usize, &Sender)| Client {
            number,
            sender,
            packet: transaction(0, sender.signatures, sender.size),
            sent: 0,
            usable: 0,
            unused: 0,
            grants: VecDeque::new(),
        };
        let mut clients = Vec::from_iter(self.senders.iter().enumerate().map(client));

        let clock = VirtualClock::default();
        let mut order = Vec::from_iter(0..workers.len());
        let totals = loop {
            let now = clock.now();
            // Workers that are due to retry a destination do so in any order.
            random.shuffle(&mut order);
            for &index in &order {
                let (worker, own) = &mut workers[index];
                own.advance(now.saturating_sub(own.now()));
                if own.now() == now {
                    worker.step(own);
                }
            }
            if now < self.duration {
                random.shuffle(&mut clients);
                (clients.iter_mut()).for_each(|client| client.tick(&mut intake, now));
            } else if now.is_multiple_of(100 * MILLISECOND) && intake.is_idle() {
                let counters = workers.iter().map(|(worker, _)| worker.counters());
                let totals =
                    Snapshot::from_iter(counters.chain([intake.counters()]).map(Arc::as_ref));
                if totals[Count::Unsettled] == 0 {
                    break totals;
                }
            }
            assert!(
                now < self.duration + 11 * SECOND,
                "the pipeline does not drain"
            );
            // The first worker is always asked first, so it gets most of a light load.
            for (worker, own) in &mut workers {
                intake.dispatch(&clock);
                while own.now() < now + TICK && worker.step(own) {
                    intake.dispatch(&clock);
                }
            }
            clock.advance(TICK);
        };
        assert_eq!(totals[Count::Received], totals.ended());
        let mut tallies = tallies.take();
        for client in clients {
            let tally = &mut tallies[client.number];
            (tally.offered, tally.sent) = (client.offered(self.duration - TICK), client.sent);
        }
        (tallies, totals)
    }
}
