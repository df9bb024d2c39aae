//! A server that records what it gets, and a client that can misbehave.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, ConnectionError, Endpoint, TransportConfig};
use sigverify_quic::{Account, Consumer, Driver, Limits, Peer, Refusal, ServerCount, ServerState};
use sigverify_udp::Listener;

use crate::raw::Unmasking;
pub use sigverify_quic_peers::tls::identity;
use sigverify_quic_peers::tls::{Credentials, client_config};

pub const DEADLINE: Duration = Duration::from_secs(60);

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Time limits that no slowness of the machine can reach.
pub fn patient() -> Limits {
    Limits {
        handshake_timeout: DEADLINE,
        stream_timeout: DEADLINE,
        ..Limits::default()
    }
}

pub type Arrival = (Peer, Vec<u8>);

#[derive(Clone, Default)]
pub struct Record {
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    pub behind: Arc<AtomicBool>,
    throttled: Arc<OnceLock<SocketAddr>>,
}

impl Record {
    /// Grants the connection from this address no more streams.
    pub fn throttle(&self, address: SocketAddr) {
        self.throttled.set(address).unwrap();
    }
}

pub const REFUSED_HOST: u8 = 66;

impl Consumer for Record {
    fn take(&mut self, peer: &Peer, _: &Account, transaction: &[u8]) {
        self.arrivals
            .lock()
            .unwrap()
            .push((*peer, transaction.into()));
    }

    /// As Agave's for a near peer, so that the tests of memory meet narrow and wide windows.
    fn window(&self, peer: &Peer, _: &Account, _: Duration) -> u32 {
        (128 + peer.weight.unwrap_or(0) / 10).min(512)
    }

    fn stream_credit(&mut self, peer: &Peer, _: &Account, window: u32, unused: u32) -> u32 {
        let is_behind = self.behind.load(Relaxed) || self.throttled.get() == Some(&peer.address);
        if is_behind { 0 } else { window - unused }
    }

    fn refuses(&self, address: IpAddr) -> bool {
        address == IpAddr::from([127, 0, 0, REFUSED_HOST])
    }
}

pub struct Tpu {
    pub address: SocketAddr,
    pub state: Arc<ServerState>,
    pub record: Record,
    _thread: Driver,
}

impl Tpu {
    pub fn new(limits: Limits) -> Self {
        Self::at(([127, 0, 0, 1], 0).into(), limits)
    }

    pub fn at(address: SocketAddr, limits: Limits) -> Self {
        let listener = Listener::bind(address, &Default::default()).unwrap();
        let (state, record) = (ServerState::new(&identity(0), limits), Record::default());
        Self {
            address: listener.local_addr(),
            _thread: Driver::server(listener, Arc::clone(&state), record.clone()).unwrap(),
            state,
            record,
        }
    }

    pub fn stake(&self, stakes: &[(u8, u64)]) {
        let stakes = stakes
            .iter()
            .map(|&(number, stake)| (identity(number).public_key(), stake));
        self.state.set_stakes(Arc::new(stakes.collect()));
    }

    pub fn count(&self) -> usize {
        self.record.arrivals.lock().unwrap().len()
    }

    /// Waits for exactly `count` more, and takes them.
    pub async fn arrivals(&self, count: usize) -> Vec<Arrival> {
        until("transactions", || self.count() >= count).await;
        assert_eq!(self.count(), count);
        std::mem::take(&mut self.record.arrivals.lock().unwrap())
    }

    pub async fn refused(&self, why: Refusal, count: u64) {
        until(why.label(), || self.state.stats()[why] >= count).await;
    }

    /// Connects from 127.0.0.`host` with identity number `key`, and waits for a slot.
    pub async fn connect(&self, host: u8, key: u8) -> Connection {
        let admitted = self.state.stats()[ServerCount::Admitted];
        let connection = dial(self.address, host, key, &[key]).await.unwrap();
        until("a slot", || {
            self.state.stats()[ServerCount::Admitted] > admitted
        })
        .await;
        connection
    }
}

/// Signs with identity number `key`, and shows the certificates of those in `chain`.
pub async fn dial(
    to: SocketAddr,
    host: u8,
    key: u8,
    chain: &[u8],
) -> Result<Connection, ConnectionError> {
    dial_with(TransportConfig::default(), to, host, key, chain).await
}

pub async fn dial_with(
    transport: TransportConfig,
    to: SocketAddr,
    host: u8,
    key: u8,
    chain: &[u8],
) -> Result<Connection, ConnectionError> {
    let chain = chain.iter().map(|&id| identity(id).certificate());
    let tls = client_config(&Credentials {
        chain: chain.collect(),
        ..Credentials::of(key)
    });
    let tls = Arc::new(QuicClientConfig::try_from(tls).unwrap());
    let mut config = quinn::ClientConfig::new(Arc::new(Unmasking(tls)));
    config.transport_config(transport.into());
    let endpoint = Endpoint::client(([127, 0, 0, host], 0).into()).unwrap();
    endpoint.connect_with(config, to, "test").unwrap().await
}

pub async fn send(connection: &Connection, bytes: &[u8]) {
    let mut stream = connection.open_uni().await.unwrap();
    stream.write_all(bytes).await.unwrap();
}

pub async fn close_code(connection: &Connection) -> u64 {
    match connection.closed().await {
        ConnectionError::ApplicationClosed(close) => close.error_code.into(),
        other => panic!("{other}"),
    }
}
