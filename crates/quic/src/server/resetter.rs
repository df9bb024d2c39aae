//! Ending the connections of a server that has died, from another process.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::{DatagramEvent, Endpoint};

use super::connection_ids::ConnectionIds;
use crate::identity::random_seed;
use crate::sleep::Sleep;
use crate::socket::{RecvBatch, Socket};
use crate::{Datagram, ResetSecret};

/// Answers each packet of one server's connections with a stateless reset, and nothing else.
///
/// Without an answer, a sender would go on sending into the void until its idle timeout. The
/// caller must have the host deliver those packets here, and make the answers come from
/// the address that they were sent to.
pub struct Resetter {
    socket: Arc<Socket>,
    batch: RecvBatch,
    ids: Arc<ConnectionIds>,
    /// This endpoint has no server configuration, so it accepts no connection.
    endpoint: Endpoint,
}

impl Resetter {
    /// Stands in for the server that has this secret and listened on `port`.
    pub fn new(socket: UdpSocket, secret: &ResetSecret, port: u16) -> io::Result<Self> {
        let seed = random_seed();
        let (ids, config) = ConnectionIds::new(secret, port, &seed);
        Ok(Self {
            socket: Arc::new(Socket::new(socket)?),
            batch: RecvBatch::new(),
            ids,
            endpoint: Endpoint::new(config.into(), None, false, Some(seed)),
        })
    }

    /// Answers a bounded number of datagrams, and has `sleep` end when there are more.
    pub fn step(&mut self, sleep: &mut Sleep) {
        // A socket that isn't connected fails only for a passing lack of memory.
        let _ = self.socket.receive(&mut self.batch);
        let mut buffer = Vec::new();
        for datagram in self.batch.datagrams() {
            if self.ids.was_issued_to(datagram.remote, datagram.bytes)
                && let Some(DatagramEvent::Response(reset)) =
                    datagram.deliver(&mut self.endpoint, Instant::now(), &mut buffer)
            {
                // If the reset is lost, the peer's next packet gets another.
                let reset = Datagram::from_transmit(&reset, &buffer);
                let _ = self.socket.send(reset, None);
            }
        }
        sleep.watch(&self.socket);
    }
}
