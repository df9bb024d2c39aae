//! One server and its peers, on a seeded network in virtual time.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sigverify_quic::{Account, Consumer, Datagram, Limits, Peer, ServerEndpoint, ServerState};

use crate::peer::ScriptedPeer;
use crate::raw::RawSender;
use crate::tls::{Credentials, identity};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

const SERVER_PORT: u16 = 9000;

/// Keeps every transaction, and can name new limits.
#[derive(Default)]
pub struct Recorder(pub Vec<(Peer, Vec<u8>)>, pub Option<Limits>);

impl Consumer for Recorder {
    fn limits(&self) -> Option<Limits> {
        self.1
    }

    fn take(&mut self, peer: &Peer, _: &Account, transaction: &[u8]) {
        self.0.push((*peer, transaction.into()));
    }
}

/// What the network does to a datagram.
#[derive(Clone, Copy, Default)]
pub struct Path {
    pub delay: Duration,
    /// Up to this much is added to the delay, which reorders datagrams.
    pub jitter: Duration,
    /// The chance that a datagram is lost, and also that it is duplicated.
    pub loss: f64,
}

/// Datagrams by arrival time and serial number, each with the peer's address.
type InFlight = BTreeMap<(Instant, u64), (SocketAddr, Vec<u8>)>;

pub struct Network<C = Recorder> {
    pub now: Instant,
    /// The server takes one step in each tick.
    pub tick: Duration,
    /// Whether the server is told that it is behind with its socket, so that it grants few streams.
    pub backlogged: bool,
    pub path: Path,
    pub rng: fastrand::Rng,
    pub state: Arc<ServerState>,
    pub server: ServerEndpoint,
    pub consumer: C,
    pub peers: BTreeMap<SocketAddr, ScriptedPeer>,
    /// The datagrams that the server has sent.
    pub replies: u64,
    /// The bytes that the server and the consumer have allocated in their steps and not freed.
    pub heap: i64,
    /// The most by which that has exceeded the server's own account of it.
    pub unaccounted: i64,
    to_server: InFlight,
    to_peers: InFlight,
    serial: u64,
}

impl<C: Consumer> Network<C> {
    pub fn new(seed: u64, limits: Limits, consumer: C) -> Self {
        let (state, now) = (ServerState::new(&identity(0), limits), Instant::now());
        Self {
            now,
            tick: MILLISECOND,
            backlogged: false,
            path: Path::default(),
            rng: fastrand::Rng::with_seed(seed),
            server: ServerEndpoint::new(Arc::clone(&state), SERVER_PORT, [seed as u8; 32], now),
            state,
            consumer,
            peers: BTreeMap::new(),
            replies: 0,
            heap: 0,
            unaccounted: 0,
            to_server: InFlight::new(),
            to_peers: InFlight::new(),
            serial: 0,
        }
    }

    /// Replaces the server without a word to its peers, as a crash and a new start do.
    pub fn restart(&mut self, state: Arc<ServerState>) {
        let seed = [self.rng.u8(..); 32];
        self.server = ServerEndpoint::new(Arc::clone(&state), SERVER_PORT, seed, self.now);
        (self.state, self.heap) = (state, 0);
    }

    /// Starts a handshake from a new port of the host with this number.
    pub fn dial(&mut self, host: u32, credentials: &Credentials) -> SocketAddr {
        self.serial += 1;
        let port = 1024 + (self.serial % 60_000) as u16;
        let address = (Ipv4Addr::from_bits(10 << 24 | host), port).into();
        let server = (Ipv4Addr::LOCALHOST, SERVER_PORT).into();
        let peer = ScriptedPeer::new(credentials, server, Some([self.rng.u8(..); 32]), self.now);
        self.peers.insert(address, peer);
        address
    }

    pub fn peer(&mut self, address: SocketAddr) -> &mut ScriptedPeer {
        self.peers.get_mut(&address).unwrap()
    }

    /// From now on the peer sends only what the test [injects](Self::inject).
    pub fn take_over(&mut self, address: SocketAddr) -> Option<RawSender> {
        self.peers.remove(&address)?.into_raw()
    }

    /// Has the datagrams reach the server in its next step.
    pub fn inject(&mut self, from: SocketAddr, datagrams: impl IntoIterator<Item = Vec<u8>>) {
        for bytes in datagrams {
            self.serial += 1;
            self.to_server
                .insert((self.now, self.serial), (from, bytes));
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.step();
        }
    }

    pub fn step(&mut self) {
        self.now += self.tick;
        for (address, bytes) in take_due(&mut self.to_peers, self.now) {
            if let Some(peer) = self.peers.get_mut(&address) {
                peer.receive(&bytes, self.now);
            }
        }
        let mut sent = Vec::new();
        for (&address, peer) in &mut self.peers {
            sent.extend((peer.poll(self.now).into_iter()).map(|bytes| (address, bytes)));
        }
        let sent = self.travel(sent);
        self.to_server.extend(sent);
        let replies = self.step_server();
        let replies = self.travel(replies);
        self.to_peers.extend(replies);
    }

    fn step_server(&mut self) -> Vec<(SocketAddr, Vec<u8>)> {
        let (arrived, mut replies) = (take_due(&mut self.to_server, self.now), Vec::new());
        let datagrams = arrived
            .iter()
            .map(|(from, bytes)| Datagram::new(*from, bytes));
        let allocations = allocation_counter::measure(|| {
            self.server.receive(datagrams, &mut self.consumer, self.now);
            self.server
                .grant_streams(&mut self.consumer, self.backlogged, self.now);
            self.server.transmit(self.now, |to| {
                allocation_counter::opt_out(|| replies.push((to.remote, to.bytes.into())));
            });
        });
        self.heap += allocations.bytes_current;
        self.unaccounted = self
            .unaccounted
            .max(self.heap - self.server.connection_memory() as i64);
        self.replies += replies.len() as u64;
        replies
    }

    fn travel(&mut self, datagrams: Vec<(SocketAddr, Vec<u8>)>) -> InFlight {
        let mut in_flight = InFlight::new();
        for datagram in datagrams {
            let copies = match self.rng.f64() {
                chance if chance < self.path.loss => 0,
                chance if chance < 2.0 * self.path.loss => 2,
                _ => 1,
            };
            for _ in 0..copies {
                let arrival = self.now + self.path.delay + self.path.jitter.mul_f64(self.rng.f64());
                self.serial += 1;
                in_flight.insert((arrival, self.serial), datagram.clone());
            }
        }
        in_flight
    }
}

fn take_due(in_flight: &mut InFlight, now: Instant) -> Vec<(SocketAddr, Vec<u8>)> {
    let later = in_flight.split_off(&(now, u64::MAX));
    std::mem::replace(in_flight, later).into_values().collect()
}
