//! Receiving transactions on one socket.

mod admission;
mod buffers;
mod connection;
mod connection_ids;
mod consumer;
mod counts;
mod diagnosis;
mod endpoint;
mod grant_queue;
mod memory;
mod refusal;
mod resetter;
mod state;
mod stats;
mod streams;
mod window;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sigverify_udp::Listener;

use crate::Datagram;
use crate::identity::random_seed;
use crate::sleep::Sleep;
use crate::socket::{RecvBatch, Socket};
pub use connection_ids::connection_id_prefix;
pub use consumer::{Consumer, Peer};
pub use diagnosis::{BadDatagram, HandshakeFailure, Hint};
pub use endpoint::ServerEndpoint;
pub use memory::listener_memory;
pub use refusal::Refusal;
pub use resetter::Resetter;
pub use state::ServerState;
pub use stats::{ServerCount, ServerKey, ServerStats};

/// How long closing goes on reading the socket, if that never becomes empty.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// Serves the connections that come to one socket. Its thread repeats [`Server::receive`],
/// [`Server::respond`], and a [`Sleep`] that it has given to [`Server::prepare`].
pub struct Server {
    socket: Arc<Socket>,
    batch: RecvBatch,
    endpoint: ServerEndpoint,
    /// Whether the latest step left datagrams in the socket.
    backlogged: bool,
}

impl Server {
    /// Sockets that share a port should share the state.
    pub fn new(listener: &Listener, state: Arc<ServerState>) -> io::Result<Self> {
        let port = listener.local_addr().port();
        Ok(Self {
            socket: Arc::new(Socket::new(listener)?),
            batch: RecvBatch::new(),
            endpoint: ServerEndpoint::new(state, port, random_seed(), Instant::now()),
            backlogged: false,
        })
    }

    /// Acknowledges what was received, and grants streams. This is a step of its own, so
    /// that the transactions can be sent on first.
    pub fn respond(&mut self, consumer: &mut impl Consumer) {
        self.endpoint
            .grant_streams(consumer, self.backlogged, Instant::now());
        self.transmit();
    }

    /// Handles a bounded number of datagrams, and returns the time. Never blocks.
    pub fn receive(&mut self, consumer: &mut impl Consumer) -> Instant {
        // A socket that isn't connected fails only for a passing lack of memory.
        self.backlogged = !self.socket.receive(&mut self.batch).unwrap_or(true);
        let now = Instant::now();
        self.endpoint.receive(self.batch.datagrams(), consumer, now);
        now
    }

    fn transmit(&mut self) {
        // QUIC recovers from a datagram that could not be sent, as from any loss.
        let send = |datagram: Datagram| drop(self.socket.send(datagram, None));
        self.endpoint.transmit(Instant::now(), send);
    }

    /// Has `sleep` end when another step is due: in a tenth of a second at the latest.
    pub fn prepare(&self, sleep: &mut Sleep) {
        sleep.watch(&self.socket);
        sleep.end_by(self.endpoint.deadline(Instant::now()));
    }

    /// Takes what has already arrived, and tells every peer that its connection is over.
    pub fn close(&mut self, consumer: &mut impl Consumer) {
        self.socket.mark_readable();
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while self.receive(consumer) < deadline && self.backlogged {
            self.transmit();
        }
        self.transmit();
        self.endpoint.close_all(Instant::now());
        self.transmit();
    }
}
