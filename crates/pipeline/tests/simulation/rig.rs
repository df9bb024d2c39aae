//! A pipeline whose clock, verifier and destinations the test controls.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub use sigverify_base::{Account, Limits, SendStatus};
use sigverify_chain::Chain;
use sigverify_ed25519::Item;
use sigverify_pipeline::{
    Activity, Arrival, Clock, Config, Connection, Control, Count, Destination, Intake, Ledger,
    Listeners, Nanos, Outlet, Pipeline, Policy, Route, Snapshot, SourceRules, Transport, Verify,
    Worker,
};
pub use sigverify_pipeline::{Gauge, Of, ShedReason};

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;

/// What a signature takes the scripted verifier.
pub const SIGNATURE_TIME: Nanos = 4 * MICROSECOND;

/// A signature is valid if it starts with this.
pub const GOOD: u8 = 1;

/// A v1 transaction of about `size` bytes that carries `id` as its lifetime.
pub fn transaction(id: u64, signatures: usize, size: usize) -> Vec<u8> {
    let addresses = signatures + 1;
    let data = size.saturating_sub(46 + 32 * addresses + 64 * signatures);
    let mut bytes = vec![0x81, signatures as u8, 0, 1, 0, 0, 0, 0];
    bytes.extend(id.to_le_bytes().repeat(4));
    bytes.extend([1, addresses as u8]);
    bytes.extend(vec![7; 32 * addresses]);
    bytes.extend([signatures as u8, 0]);
    bytes.extend((data as u16).to_le_bytes());
    // Seven bytes repeat, so that neighbouring chunks in the pool differ.
    bytes.extend(&[1, 2, 3, 4, 5, 6, id as u8].repeat(data / 7 + 1)[..data]);
    bytes.extend(vec![GOOD; 64 * signatures]);
    bytes
}

pub fn small(id: u64) -> Vec<u8> {
    transaction(id, 1, 215)
}

pub fn id_of(transaction: &[u8]) -> u64 {
    u64::from_le_bytes(transaction[8..16].try_into().unwrap())
}

/// Spoils one signature, counted from the last.
pub fn forge(mut transaction: Vec<u8>, from_end: usize) -> Vec<u8> {
    let index = transaction.len() - 64 * (from_end + 1);
    transaction[index] = 0;
    transaction
}

pub fn host(number: u32) -> IpAddr {
    IpAddr::V4((0x0a00_0000 + number).into())
}

pub fn arrival(bytes: &[u8], address: IpAddr) -> Arrival<'_> {
    Arrival {
        bytes,
        oversized: false,
        address,
        port: 0,
        identity: None,
        listener: 0,
    }
}

/// An unstaked connection to listener 0.
pub fn connection(address: IpAddr, account: &Account) -> Connection<'_> {
    Connection {
        address,
        identity: None,
        key: None,
        listener: 0,
        account,
    }
}

#[derive(Clone, Default)]
pub struct VirtualClock(Rc<Cell<Nanos>>);

impl VirtualClock {
    pub fn advance(&self, by: Nanos) {
        self.0.set(self.0.get() + by);
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Nanos {
        self.0.get()
    }
}

impl Verify for VirtualClock {
    fn verify(&mut self, items: &[Item], verdicts: &mut [bool]) {
        self.advance(items.len() as u64 * SIGNATURE_TIME);
        for (item, verdict) in items.iter().zip(verdicts) {
            *verdict = item.signature[0] == GOOD;
        }
    }
}

/// The far end of a destination.
pub struct Peer {
    /// What becomes of the next packet on offer.
    pub script: Box<dyn FnMut() -> SendStatus>,
    pub delivered: Vec<(Nanos, Vec<u8>)>,
    /// One for each time that it was given a route after having none.
    pub destinations: Vec<Destination>,
    pub rate: Option<NonZeroU32>,
    /// Whether it keeps what it is sent in `delivered`, which allocates.
    pub records: bool,
    pub is_down: bool,
}

pub type SharedPeer = Rc<RefCell<Peer>>;

pub fn peer(status: SendStatus) -> SharedPeer {
    Rc::new(RefCell::new(Peer {
        script: Box::new(move || status),
        delivered: Vec::new(),
        destinations: Vec::new(),
        rate: None,
        records: true,
        is_down: false,
    }))
}

pub fn behave(peer: &SharedPeer, status: SendStatus) {
    peer.borrow_mut().script = Box::new(move || status);
}

pub fn delivered(peer: &SharedPeer) -> Vec<u64> {
    let peer = peer.borrow();
    peer.delivered
        .iter()
        .map(|(_, bytes)| id_of(bytes))
        .collect()
}

struct ScriptedTransport {
    peer: SharedPeer,
    clock: VirtualClock,
}

impl Transport for ScriptedTransport {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        let mut peer = self.peer.borrow_mut();
        for (packet, status) in packets.iter().zip(statuses) {
            *status = (peer.script)();
            if *status == SendStatus::Sent && peer.records {
                peer.delivered.push((self.clock.now(), packet.to_vec()));
            }
        }
    }

    fn is_down(&self) -> bool {
        self.peer.borrow().is_down
    }
}

/// Small enough to fill quickly.
pub fn config() -> Config {
    Config {
        queue_memory: 1 << 20,
        repeat_memory: 4 << 20,
        signature_memory: 0,
        destination_memory: Config::MIN_QUEUE_MEMORY,
        ..Config::default()
    }
}

pub fn with_unstaked_rate(unstaked_rate: Option<NonZeroU32>) -> Limits {
    Limits {
        unstaked_rate,
        ..Limits::default()
    }
}

pub struct Rig {
    pub clock: VirtualClock,
    pub intakes: Vec<Intake>,
    pub workers: Vec<Worker<VirtualClock>>,
    /// The one destination of a new rig. It sends everything.
    pub peer: SharedPeer,
    ledger: Arc<Ledger>,
    outlets: Vec<(Outlet, ScriptedTransport)>,
    control: Control,
    policy: Policy,
    /// The peer of each of the policy's routes.
    routed: Vec<SharedPeer>,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        Self::with_chain(config, None)
    }

    pub fn with_chain(config: Config, chain: Option<Arc<Chain>>) -> Self {
        let (pipeline, control) = Pipeline::new(&config, 0x5eed, chain);
        let (clock, waker) = (VirtualClock::default(), Waker::noop());
        // Made in this order, no worker counts as sharing its thread with an intake.
        let intake = |_| Intake::new(&pipeline, waker.clone());
        let worker = |number| Worker::new(&pipeline, number, clock.clone(), waker.clone());
        let mut rig = Self {
            intakes: (0..config.intakes).map(intake).collect(),
            workers: (0..config.workers).map(worker).collect(),
            peer: peer(SendStatus::Sent),
            ledger: pipeline.owners_ledger(1, 7),
            outlets: Vec::new(),
            control,
            policy: Policy::default(),
            routed: Vec::new(),
            clock,
        };
        rig.route(&[(&rig.peer.clone(), Listeners::ALL)]);
        rig
    }

    /// A peer that has a route already keeps its destination. Peers are named by their addresses.
    pub fn route(&mut self, peers: &[(&SharedPeer, Listeners)]) {
        self.policy.routes.clear();
        for &(peer, listeners) in peers {
            if !self.routed.iter().any(|old| Rc::ptr_eq(old, peer)) {
                let name = format!("{:p}", peer.as_ptr());
                let outlet = self.control.open(&name, Waker::noop().clone());
                let destination = outlet.destination().clone();
                peer.borrow_mut().destinations.push(destination);
                let (peer, clock) = (peer.clone(), self.clock.clone());
                self.outlets
                    .push((outlet, ScriptedTransport { peer, clock }));
            }
            self.policy.routes.push(Route {
                destination: peer.borrow().destinations.last().unwrap().clone(),
                listeners,
                rate: peer.borrow().rate,
            });
        }
        self.routed = peers.iter().map(|&(peer, _)| peer.clone()).collect();
        self.apply();
    }

    pub fn set_rules(&mut self, rules: SourceRules) {
        self.policy.rules = rules;
        self.apply();
    }

    /// For listener 0.
    pub fn set_unstaked_rate(&mut self, per_second: u32) {
        self.policy.limits = vec![with_unstaked_rate(NonZeroU32::new(per_second))];
        self.apply();
    }

    pub fn set_doubtful_rate(&mut self, per_second: u32) {
        self.policy.doubtful_rate = NonZeroU32::new(per_second);
        self.apply();
    }

    pub fn set_forward_invalid(&mut self, forward: bool) {
        self.policy.forward_invalid = forward;
        self.apply();
    }

    fn apply(&mut self) {
        self.control.set_policy(self.policy.clone());
        self.intakes.iter_mut().for_each(Intake::follow_policy);
    }

    pub fn activity(&self) -> Activity {
        let intakes = self.intakes.iter().map(Intake::ledger);
        let workers = self.workers.iter().map(Worker::ledger);
        intakes
            .chain(workers)
            .chain([&self.ledger])
            .cloned()
            .collect()
    }

    /// The credit that a near connection gets, if it has `unused` and can take `wanted`.
    pub fn credit(&self, intake: usize, connection: &Connection, unused: u32, wanted: u32) -> u32 {
        let intake = &self.intakes[intake];
        let window = intake
            .window(connection, Duration::ZERO)
            .min(unused + wanted);
        intake.stream_credit(connection, window, unused, self.clock.now())
    }

    pub fn send_stream(&mut self, bytes: &[u8], from: IpAddr, account: &Account) {
        self.intakes[0].accept_stream(&arrival(bytes, from), account, self.clock.now());
    }

    /// Gives the owner of the destinations one step.
    pub fn forward(&mut self) {
        self.outlets.retain_mut(|(outlet, transport)| {
            outlet.step(transport, &self.ledger, &self.clock);
            !outlet.is_finished()
        });
    }

    /// Gives one worker a step, and then the owner.
    pub fn work(&mut self, worker: usize) -> bool {
        let worked = self.workers[worker].step(&self.clock);
        self.forward();
        worked
    }

    pub fn accept(&mut self, arrival: &Arrival) {
        self.intakes[0].accept(arrival, self.clock.now());
    }

    pub fn send(&mut self, bytes: &[u8], from: IpAddr) {
        self.accept(&arrival(bytes, from));
    }

    /// Gives every stage one step, and says whether a batch was verified.
    pub fn turn(&mut self) -> bool {
        for intake in &mut self.intakes {
            intake.dispatch(&self.clock);
        }
        let steps = (0..self.workers.len()).map(|worker| self.work(worker));
        steps.filter(|&worked| worked).count() > 0
    }

    pub fn totals(&self) -> Snapshot {
        self.activity().totals()
    }

    /// Runs until nothing is in flight, and checks that the books balance.
    pub fn drain(&mut self) -> Snapshot {
        let deadline = self.clock.now() + 10_000 * MILLISECOND;
        while self.turn()
            || self.totals()[Gauge::Queued] > 0
            || !self.intakes.iter().all(Intake::is_idle)
            || !self.outlets.iter().all(|(outlet, _)| outlet.is_empty())
        {
            assert!(self.clock.now() < deadline, "the pipeline does not drain");
            self.clock.advance(MILLISECOND);
        }
        let totals = self.totals();
        assert_eq!(totals[Count::Received], totals.ended());
        for gauge in [
            Gauge::Queued,
            Gauge::Sources,
            Gauge::PoolBytesUsed,
            Gauge::BatchesOut,
        ] {
            assert_eq!(totals[gauge], 0, "{gauge:?}");
        }
        assert!(self.intakes.iter().all(Intake::is_idle));
        totals
    }
}

/// Runs `test` on consecutive seeds from 0, and names those on which it panics. There are
/// `quick` seeds, or as many as the variable `SEEDS` says.
pub fn sweep(quick: u64, test: fn(u64)) {
    let count = std::env::var("SEEDS").map_or(quick, |text| text.parse().expect("a number"));
    let fails = |&seed: &u64| std::panic::catch_unwind(|| test(seed)).is_err();
    let failed: Vec<_> = (0..count).filter(fails).collect();
    assert_eq!(failed, [0_u64; 0], "these seeds fail");
}
