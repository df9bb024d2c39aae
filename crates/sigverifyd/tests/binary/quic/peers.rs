//! A sender and a validator that speak QUIC.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use sigverify_base::{Account, Clock, Rate, RateLimiter};
use sigverify_quic::{
    Client, ClientOptions, Consumer, Driver, Identity, Limits, Peer, ServerCount, ServerState,
};
use sigverify_traffic::{Fate, Generated};
use sigverify_udp::Listener;

use sigverify_harness::{DEADLINE, Launch, wait_for};

pub fn identity(number: u8) -> Identity {
    Identity::from_seed([number; 32])
}

pub fn listening(launch: Launch) -> Launch {
    launch.args("--listen quic://127.0.0.1:0")
}

pub struct Sender {
    client: Client,
    _thread: Driver,
}

impl Sender {
    /// With identity number `key`.
    pub fn new(to: SocketAddr, key: u8) -> Self {
        let options = ClientOptions {
            connections: NonZeroU16::MIN,
            timeout: DEADLINE,
            ..ClientOptions::default()
        };
        let client = Client::new(to, &identity(key), options);
        let _thread = Driver::client(&client).unwrap();
        Self { client, _thread }
    }

    /// Waits for its first grant.
    pub fn await_credit(&self) {
        wait_for("credit", || self.client.is_connected().then_some(()));
    }

    /// Returns how many there were streams for.
    pub fn try_send(&self, packets: &[Generated]) -> usize {
        let bytes = packets.iter().map(|packet| &packet.bytes[..]);
        self.client.send(bytes, |_| ())
    }

    pub fn send(&self, mut packets: &[Generated]) {
        wait_for("streams", || {
            packets = &packets[self.try_send(packets)..];
            packets.is_empty().then_some(())
        });
    }
}

struct Collector {
    arrive: mpsc::Sender<(Peer, Vec<u8>)>,
    rate: Option<Rate>,
    limiter: RateLimiter,
    clock: Instant,
}

impl Consumer for Collector {
    fn take(&mut self, peer: &Peer, _: &Account, transaction: &[u8]) {
        let _ = self.arrive.send((*peer, transaction.to_vec()));
    }

    fn stream_credit(&mut self, _: &Peer, _: &Account, window: u32, unused: u32) -> u32 {
        let wanted = window - unused;
        let acquire = |rate| self.limiter.acquire_up_to(rate, wanted, self.clock.now());
        self.rate.map_or(wanted, acquire)
    }
}

pub struct Validator {
    pub address: SocketAddr,
    state: Arc<ServerState>,
    arrivals: mpsc::Receiver<(Peer, Vec<u8>)>,
    _thread: Driver,
}

impl Validator {
    pub fn new() -> Self {
        Self::at(([127, 0, 0, 1], 0).into())
    }

    pub fn at(address: SocketAddr) -> Self {
        Self::start(address, None)
    }

    /// It grants this many streams a second.
    pub fn slow(rate: u32) -> Self {
        Self::start(
            ([127, 0, 0, 1], 0).into(),
            Some(Rate::per_second(rate, rate / 25)),
        )
    }

    fn start(address: SocketAddr, rate: Option<Rate>) -> Self {
        let listener = Listener::bind(address, &Default::default()).unwrap();
        let limits = Limits {
            handshake_timeout: DEADLINE,
            stream_timeout: DEADLINE,
            ..Limits::default()
        };
        let (arrive, arrivals) = mpsc::channel();
        let consumer = Collector {
            arrive,
            rate,
            limiter: RateLimiter::default(),
            clock: Instant::now(),
        };
        let state = ServerState::new(&identity(0), limits);
        Self {
            state: Arc::clone(&state),
            address: listener.local_addr(),
            arrivals,
            _thread: Driver::server(listener, state, consumer).unwrap(),
        }
    }

    pub fn connections(&self) -> u64 {
        self.state.stats()[ServerCount::UnstakedConnections]
    }

    pub fn flag(&self) -> String {
        format!("--forward quic://{}", self.address)
    }

    /// Asserts that the next streams are the valid ones of `packets`, and returns who sent them.
    #[track_caller]
    pub fn expect(&self, packets: &[Generated]) -> [u8; 32] {
        let valid = packets.iter().filter(|packet| packet.fate == Fate::Valid);
        let mut awaited: HashSet<_> = valid.map(|packet| &packet.bytes).collect();
        loop {
            let (peer, bytes) = self.arrivals.recv_timeout(DEADLINE).unwrap();
            assert!(awaited.remove(&bytes), "an unwanted packet arrived");
            if awaited.is_empty() {
                return peer.key;
            }
        }
    }

    pub fn next(&self) -> Vec<u8> {
        self.arrivals.recv_timeout(DEADLINE).unwrap().1
    }

    #[track_caller]
    pub fn expect_nothing(&self) {
        assert!(self.arrivals.try_recv().is_err(), "a packet arrived");
    }
}
