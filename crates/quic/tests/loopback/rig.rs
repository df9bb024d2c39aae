//! A server that records what it gets, and a client that can misbehave.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, ConnectionError, Endpoint, TransportConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use sigverify_quic::{Consumer, Driver, Identity, Limits, Peer, Refusal, ServerState};
use sigverify_udp::Listener;

use crate::raw::Unmasking;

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

pub fn identity(number: u8) -> Identity {
    Identity::from_seed([number; 32])
}

pub type Arrival = (Peer, Vec<u8>);

#[derive(Clone, Default)]
pub struct Record {
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    pub behind: Arc<AtomicBool>,
}

pub const REFUSED_HOST: u8 = 66;

impl Consumer for Record {
    fn take(&mut self, peer: &Peer, transaction: &[u8]) {
        (self.arrivals.lock().unwrap()).push((*peer, transaction.into()));
    }

    fn is_behind_with(&self, _: &Peer) -> bool {
        self.behind.load(Relaxed)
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
        let stakes = (stakes.iter()).map(|&(number, stake)| (identity(number).public_key(), stake));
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
        let admitted = self.state.stats().admitted;
        let connection = dial(self.address, host, key, &[key]).await.unwrap();
        until("a slot", || self.state.stats().admitted > admitted).await;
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
    let pkcs8 = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let key = PrivatePkcs8KeyDer::from([&pkcs8[..], &[key; 32]].concat());
    let key = rustls::crypto::ring::sign::any_eddsa_type(&key).unwrap();
    let chain = chain.iter().map(|&id| identity(id).certificate().into());
    let certified = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
    #[allow(deprecated, reason = "ring is the only provider here")]
    let mut tls = rustls::ClientConfig::builder()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Trusting))
        .with_client_cert_resolver(Arc::new(certified));
    tls.alpn_protocols = vec![b"solana-tpu".into()];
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

#[derive(Debug)]
struct Trusting;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unreachable!()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
