//! The other end of the daemon's UDP sockets.

use std::net::{SocketAddr, UdpSocket};

use sigverify_testkit::uninterrupted;
use sigverify_traffic::{Fate, Generated};

use crate::{BURST, DEADLINE};

/// A socket that plays a client or a validator.
pub struct Peer(UdpSocket);

impl Peer {
    pub fn new() -> Self {
        Self::at("127.0.0.1:0")
    }

    pub fn at(address: &str) -> Self {
        let socket = UdpSocket::bind(address).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn send(&self, to: SocketAddr, packets: &[Generated]) {
        for packet in packets {
            self.0.send_to(&packet.bytes, to).unwrap();
        }
    }

    pub fn send_bytes(&self, to: SocketAddr, datagrams: &[&[u8]]) {
        for datagram in datagrams {
            self.0.send_to(datagram, to).unwrap();
        }
    }

    /// The next datagram and its sender.
    #[track_caller]
    pub fn receive(&self) -> (Vec<u8>, SocketAddr) {
        let mut buffer = [0; 8192];
        let received = uninterrupted(|| self.0.recv_from(&mut buffer));
        let (length, source) = received.expect("a datagram should arrive");
        (buffer[..length].to_vec(), source)
    }

    /// Asserts that the next datagrams are the valid ones of `packets`, in any order.
    #[track_caller]
    pub fn expect(&self, packets: &[Generated]) {
        let valid = packets.iter().filter(|packet| packet.fate == Fate::Valid);
        let mut awaited = Vec::from_iter(valid.map(|packet| &packet.bytes));
        while !awaited.is_empty() {
            let (received, _) = self.receive();
            let found = awaited.iter().position(|bytes| **bytes == received);
            awaited.swap_remove(found.expect("only valid transactions should arrive, once"));
        }
    }

    #[track_caller]
    pub fn expect_nothing(&self) {
        self.0.set_nonblocking(true).unwrap();
        assert!(self.0.recv(&mut [0]).is_err(), "an unwanted packet arrived");
        self.0.set_nonblocking(false).unwrap();
    }

    /// Sends `packets` a burst at a time, each once the last has reached every receiver.
    #[track_caller]
    pub fn relay(&self, to: SocketAddr, packets: &[Generated], receivers: &[&Peer]) {
        for burst in packets.chunks(BURST) {
            self.send(to, burst);
            for receiver in receivers {
                receiver.expect(burst);
            }
        }
    }
}
