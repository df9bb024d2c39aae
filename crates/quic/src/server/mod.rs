//! Receiving transactions on one socket.

mod connection;
mod connection_table;
mod endpoint;
mod grant_queue;
mod limits;
mod refusal;
mod scheduler;
mod state;
mod streams;

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use sigverify_udp::Listener;
use tokio::task::yield_now;
use tokio::time::sleep_until;

use crate::socket::{RecvBatch, Socket};
use endpoint::ServerEndpoint;
pub use limits::Limits;
pub use refusal::Refusal;
pub use state::{ServerState, ServerStats};

/// Streams granted in one step: when the socket was emptied, and when it was not.
/// What has been granted can no longer be put in order, so less is granted under pressure.
const GRANTS: (u32, u32) = (1024, 128);

/// How long closing goes on emptying the socket.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// The other end of a connection, as the handshake has proven it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Where it is. An IPv4 peer has an IPv4 address, even on a dual-stack socket.
    pub address: SocketAddr,
    /// Its identity.
    pub key: [u8; 32],
    /// Its share of the stake, in millionths, if it counts as staked.
    pub weight: Option<u32>,
}

/// Where a server's transactions go. A closure will do.
pub trait Consumer {
    /// Takes the bytes of a finished stream.
    fn take(&mut self, peer: &Peer, transaction: &[u8]);

    /// While this holds, the peer is granted no more streams.
    fn is_behind_with(&self, _peer: &Peer) -> bool {
        false
    }

    /// Whether to ignore handshakes from this address.
    fn refuses(&self, _address: IpAddr) -> bool {
        false
    }
}

impl<F: FnMut(&Peer, &[u8])> Consumer for F {
    fn take(&mut self, peer: &Peer, transaction: &[u8]) {
        self(peer, transaction);
    }
}

/// Serves the connections that come to one socket. Call [`Server::step`] and
/// [`Server::wait`] in turn.
pub struct Server {
    batch: RecvBatch,
    endpoint: ServerEndpoint,
    emptied: bool,
}

impl Server {
    /// Must be called on a tokio runtime. Sockets that share a port should share the state.
    pub fn new(listener: &Listener, state: Arc<ServerState>) -> io::Result<Self> {
        Ok(Self {
            batch: RecvBatch::new(),
            endpoint: ServerEndpoint::new(Socket::new(listener)?, state),
            emptied: true,
        })
    }

    /// Does a bounded amount of what there is to do. Never blocks.
    pub fn step(&mut self, consumer: &mut impl Consumer) {
        let now = self.receive(consumer);
        self.endpoint.handle_timeouts(now);
        self.endpoint.process_events(consumer, now);
        let budget = if self.emptied { GRANTS.0 } else { GRANTS.1 };
        self.endpoint.grant(consumer, budget, now);
        self.endpoint.transmit(Instant::now());
    }

    fn receive(&mut self, consumer: &impl Consumer) -> Instant {
        // A socket that isn't connected fails only for a passing lack of memory.
        self.emptied = self
            .endpoint
            .socket
            .receive(&mut self.batch)
            .unwrap_or(true);
        let now = Instant::now();
        for datagram in self.batch.datagrams() {
            self.endpoint.receive(datagram, consumer, now);
        }
        now
    }

    /// Returns when one of `servers` is due another step: in a tenth of a second at the latest.
    pub async fn wait(servers: &[Self]) {
        if (servers.iter()).any(|server| !server.emptied || server.endpoint.has_grants_to_make()) {
            return yield_now().await;
        }
        let Some(deadline) = servers
            .iter()
            .map(|server| server.endpoint.deadline())
            .min()
        else {
            return std::future::pending().await;
        };
        let arrival = |context: &mut Context| {
            let mut sockets = servers.iter().map(|server| &server.endpoint.socket);
            match sockets.any(|socket| socket.poll_arrival(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        };
        tokio::select! {
            biased;
            () = poll_fn(arrival) => {}
            () = sleep_until(deadline.into()) => {}
        }
    }

    /// Takes what has already arrived, and tells every peer that its connection is over.
    pub fn close(mut self, consumer: &mut impl Consumer) {
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        loop {
            let now = self.receive(consumer);
            self.endpoint.process_events(consumer, now);
            self.endpoint.transmit(now);
            if self.emptied || now > deadline {
                return self.endpoint.close(now);
            }
        }
    }
}
