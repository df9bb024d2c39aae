//! Ending the connections of a server that has died, from another process.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::{DatagramEvent, Endpoint};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::connection_ids::ConnectionIds;
use crate::identity::random_seed;
use crate::socket::{RecvBatch, Socket};
use crate::{Datagram, ResetSecret};

/// Answers each packet of one server's connections with a stateless reset, and nothing else.
///
/// Without an answer, a sender would go on sending into the void until its idle timeout. The
/// caller must have the host deliver those packets here, and make the answers come from
/// the address that they were sent to.
pub struct Resetter {
    socket: Socket,
    /// The same socket, as tokio watches it.
    watched: AsyncFd<UdpSocket>,
    batch: RecvBatch,
    ids: Arc<ConnectionIds>,
    /// This endpoint has no server configuration, so it accepts no connection.
    endpoint: Endpoint,
}

impl Resetter {
    /// Stands in for the server that has this secret and listened on `port`. Must be called on
    /// a tokio runtime.
    #[allow(deprecated, reason = "it is sound for an owned descriptor")]
    pub fn new(socket: UdpSocket, secret: &ResetSecret, port: u16) -> io::Result<Self> {
        let seed = random_seed();
        let (ids, config) = ConnectionIds::new(secret, port, &seed);
        Ok(Self {
            socket: Socket::new(&socket)?,
            watched: AsyncFd::with_interest(socket, Interest::READABLE)?,
            batch: RecvBatch::new(),
            ids,
            endpoint: Endpoint::new(config.into(), None, false, Some(seed)),
        })
    }

    /// Never returns.
    pub async fn run(mut self) {
        let mut buffer = Vec::new();
        loop {
            self.socket.mark_readable();
            // A socket that isn't connected fails only for a passing lack of memory.
            let is_empty = self.socket.receive(&mut self.batch).unwrap_or(true);
            for datagram in self.batch.datagrams() {
                if self.ids.was_issued_to(datagram.remote, datagram.bytes)
                    && let Some(DatagramEvent::Response(reset)) =
                        datagram.deliver(&mut self.endpoint, Instant::now(), &mut buffer)
                {
                    // If it is lost, the peer's next packet gets another.
                    let _ = self
                        .socket
                        .send(Datagram::from_transmit(&reset, &buffer), None);
                }
            }
            if is_empty && let Ok(mut ready) = self.watched.readable().await {
                ready.clear_ready();
            } else {
                tokio::task::yield_now().await;
            }
        }
    }
}
