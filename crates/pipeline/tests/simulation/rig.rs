//! A pipeline whose clock, verifier and destinations the test controls.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use sigverify_chain::Chain;
use sigverify_ed25519::Item;
use sigverify_pipeline::{
    Activity, Arrival, Clock, Config, Count, Destination, DestinationCounters, DestinationState,
    Intake, Listeners, Nanos, Pipeline, Route, SendStatus, Snapshot, Verify, Worker,
};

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
    pub counters: Vec<Arc<DestinationCounters>>,
    pub state: Arc<DestinationState>,
    pub is_down: bool,
}

pub type SharedPeer = Rc<RefCell<Peer>>;

pub fn peer(status: SendStatus) -> SharedPeer {
    Rc::new(RefCell::new(Peer {
        script: Box::new(move || status),
        delivered: Vec::new(),
        counters: Vec::new(),
        state: Arc::default(),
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

struct ScriptedDestination {
    peer: SharedPeer,
    clock: VirtualClock,
}

impl Destination for ScriptedDestination {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        let mut peer = self.peer.borrow_mut();
        for (packet, status) in packets.iter().zip(statuses) {
            *status = (peer.script)();
            if *status == SendStatus::Sent {
                peer.delivered.push((self.clock.now(), packet.to_vec()));
            }
        }
    }

    fn is_down(&self) -> bool {
        self.peer.borrow().is_down
    }
}

pub fn destination(peer: &SharedPeer, clock: &VirtualClock) -> Box<dyn Destination> {
    Box::new(ScriptedDestination {
        peer: peer.clone(),
        clock: clock.clone(),
    })
}

/// Small enough to fill quickly.
pub fn config() -> Config {
    Config {
        queue_memory: 1 << 20,
        repeat_memory: 4 << 20,
        destination_memory: Config::MIN_QUEUE_MEMORY,
        ..Config::default()
    }
}

pub struct Rig {
    pub clock: VirtualClock,
    pub intakes: Vec<Intake>,
    pub workers: Vec<Worker<VirtualClock>>,
    /// The one destination of a new rig. It sends everything.
    pub peer: SharedPeer,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        Self::with_chain(config, None)
    }

    pub fn with_chain(config: Config, chain: Option<Arc<Chain>>) -> Self {
        let pipeline = Pipeline::with_chain(&config, 0x5eed, chain);
        let clock = VirtualClock::default();
        let intake = |_| Intake::new(&pipeline, Waker::noop().clone());
        let worker = |_| Worker::new(&pipeline, clock.clone());
        let mut rig = Self {
            intakes: (0..config.intakes).map(intake).collect(),
            workers: (0..config.workers).map(worker).collect(),
            peer: peer(SendStatus::Sent),
            clock,
        };
        rig.route(&[(&rig.peer.clone(), Listeners::ALL)]);
        rig
    }

    pub fn route(&mut self, peers: &[(&SharedPeer, Listeners)]) {
        for worker in &mut self.workers {
            let route = |&(peer, listeners): &(&SharedPeer, Listeners)| {
                let counters = Arc::default();
                peer.borrow_mut().counters.push(Arc::clone(&counters));
                let destination = destination(peer, &self.clock);
                Route::new(
                    destination,
                    listeners,
                    counters,
                    peer.borrow().state.clone(),
                )
            };
            worker.set_routes(peers.iter().map(route).collect());
        }
    }

    pub fn record_activity(&mut self, history_memory: usize) -> Activity {
        let intakes = (self.intakes.iter_mut()).map(|own| own.record_activity(history_memory));
        let workers = (self.workers.iter_mut()).map(|own| own.record_activity(history_memory));
        intakes.chain(workers).collect()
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
        let steps = self
            .workers
            .iter_mut()
            .map(|worker| worker.step(&self.clock));
        steps.filter(|&worked| worked).count() > 0
    }

    pub fn totals(&self) -> Snapshot {
        let intakes = self.intakes.iter().map(Intake::counters);
        let workers = self.workers.iter().map(Worker::counters);
        intakes.chain(workers).map(Arc::as_ref).collect()
    }

    /// Runs until nothing is in flight, and checks that the books balance.
    pub fn drain(&mut self) -> Snapshot {
        let deadline = self.clock.now() + 10_000 * MILLISECOND;
        let is_waiting = |totals: Snapshot| totals[Count::Queued] + totals[Count::Unsettled] > 0;
        while self.turn() || is_waiting(self.totals()) {
            assert!(self.clock.now() < deadline, "the pipeline does not drain");
            self.clock.advance(MILLISECOND);
        }
        let totals = self.totals();
        assert_eq!(totals[Count::Received], totals.ended());
        for gauge in [
            Count::Queued,
            Count::Sources,
            Count::PoolBytesUsed,
            Count::BatchesOut,
        ] {
            assert_eq!(totals[gauge], 0, "{gauge:?}");
        }
        assert!(self.intakes.iter().all(Intake::is_idle));
        totals
    }
}
