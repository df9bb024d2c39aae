//! Noticing that the host has lost the address which a socket sends from.
//!
//! A connected socket keeps its address for good, and the TPU allows no
//! migration. So the only cure is a new connection, and the sooner the better.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

/// The address is checked after this much silence, and then at most as often.
const INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct AddressCheck {
    local: SocketAddr,
    since: Instant,
}

impl AddressCheck {
    pub(crate) fn new(mut local: SocketAddr, now: Instant) -> Self {
        local.set_port(0);
        Self { local, since: now }
    }

    /// Fails if the address is gone. `heard` says that a datagram has just arrived.
    pub(crate) fn check(&mut self, heard: bool, now: Instant) -> io::Result<()> {
        let is_due = !heard && now - self.since >= INTERVAL;
        if heard || is_due {
            self.since = now;
        }
        match is_due.then(|| UdpSocket::bind(self.local)) {
            Some(Err(error)) if error.kind() == ErrorKind::AddrNotAvailable => {
                let message = format!("the host no longer has the address {}", self.local.ip());
                Err(io::Error::new(error.kind(), message))
            }
            _ => Ok(()),
        }
    }
}
