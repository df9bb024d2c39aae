//! A QUIC client with no socket and no clock, which can be made to misbehave.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    ClientConfig, Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, Endpoint,
    Event, StreamEvent, TransportConfig,
};

use crate::raw::{ID_LENGTH, RawSender};
use crate::tls::{Credentials, client_config};

/// quinn's client. It behaves until it is turned [into a raw sender](Self::into_raw).
pub struct ScriptedPeer {
    endpoint: Endpoint,
    handle: ConnectionHandle,
    pub quic: Connection,
    /// Why the connection ended, once it has.
    pub error: Option<ConnectionError>,
    secret: Arc<TrafficSecret>,
    /// The destination connection ID of the latest 1-RTT packet.
    server_id: Option<[u8; ID_LENGTH]>,
}

impl ScriptedPeer {
    pub fn new(
        credentials: &Credentials,
        server: SocketAddr,
        seed: Option<[u8; 32]>,
        now: Instant,
    ) -> Self {
        let secret = Arc::<TrafficSecret>::default();
        let mut tls = client_config(credentials);
        tls.key_log = secret.clone();
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        let mut transport = TransportConfig::default();
        // As Agave's clients do.
        (transport.keep_alive_interval(Some(Duration::from_secs(1)))).send_fairness(false);
        config.transport_config(transport.into());
        let mut endpoint = Endpoint::new(Arc::default(), None, false, seed);
        let (handle, quic) = endpoint.connect(now, config, server, "test").unwrap();
        Self {
            endpoint,
            handle,
            quic,
            error: None,
            secret,
            server_id: None,
        }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        let from = self.quic.remote_address();
        let event = self
            .endpoint
            .handle(now, from, None, None, bytes.into(), &mut Vec::new());
        if let Some(DatagramEvent::ConnectionEvent(_, event)) = event {
            self.quic.handle_event(event);
        }
    }

    /// Handles timers and events, and returns the datagrams to send.
    pub fn poll(&mut self, now: Instant) -> Vec<Vec<u8>> {
        self.quic.handle_timeout(now);
        while let Some(event) = self.quic.poll_endpoint_events() {
            if let Some(reply) = self.endpoint.handle_event(self.handle, event) {
                self.quic.handle_event(reply);
            }
        }
        while let Some(event) = self.quic.poll() {
            match event {
                Event::ConnectionLost { reason } => self.error = Some(reason),
                Event::Stream(StreamEvent::Stopped { id, error_code }) => {
                    let _ = self.quic.send_stream(id).reset(error_code);
                }
                _ => {}
            }
        }
        let (mut datagrams, mut buffer) = (Vec::new(), Vec::new());
        while self.quic.poll_transmit(now, 1, &mut buffer).is_some() {
            if buffer[0] & 0x80 == 0 {
                self.server_id = buffer[1..].first_chunk().copied();
            }
            datagrams.push(std::mem::take(&mut buffer));
        }
        datagrams
    }

    /// Writes to a new stream, if one is allowed, and finishes it if asked to.
    pub fn write(&mut self, bytes: &[u8], finish: bool) -> bool {
        let Some(id) = self.quic.streams().open(Dir::Uni) else {
            return false;
        };
        let mut stream = self.quic.send_stream(id);
        if stream.write(bytes).unwrap_or(0) == bytes.len() && finish {
            stream.finish().unwrap();
        }
        true
    }

    /// Opens every stream that is allowed, without telling the server, and counts them.
    pub fn take_credit(&mut self) -> u64 {
        std::iter::from_fn(|| self.quic.streams().open(Dir::Uni)).count() as u64
    }

    /// The code with which the server closed the connection, if it has.
    pub fn close_code(&self) -> Option<u64> {
        self.error.as_ref().map(|error| match error {
            ConnectionError::ApplicationClosed(close) => close.error_code.into(),
            other => panic!("{other}"),
        })
    }

    /// `None` if the handshake has not ended.
    pub fn into_raw(self) -> Option<RawSender> {
        Some(RawSender::new(self.secret.0.get()?, self.server_id?))
    }
}

#[derive(Debug, Default)]
struct TrafficSecret(OnceLock<Vec<u8>>);

impl rustls::KeyLog for TrafficSecret {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        if label == "CLIENT_TRAFFIC_SECRET_0" {
            self.0.get_or_init(|| secret.into());
        }
    }
}
