//! What an operator can set for a destination.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::time::Duration;

/// A connection with the most that it may have unacknowledged, and its receive buffers.
const CONNECTION_MEMORY: usize = 12 << 20;

/// How to reach a destination.
#[derive(Clone, Copy, Debug)]
pub struct ClientOptions {
    /// The most connections in the pool. Agave allows 8 without stake and 16 with it, and for
    /// a while after a crash it still counts the old ones.
    pub connections: NonZeroU16,
    /// The local address to send from, if not the kernel's choice.
    pub from: Option<IpAddr>,
    /// A connection that hears nothing for this long is given up. A shorter time
    /// notices a restart sooner, but may take a stall for one.
    pub timeout: Duration,
    /// How long closing waits for acknowledgements.
    pub linger: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            connections: NonZeroU16::new(4).unwrap(),
            from: None,
            timeout: Duration::from_secs(3),
            linger: Duration::from_secs(1),
        }
    }
}

impl ClientOptions {
    /// The most bytes that a client holds, with the spare connection that a
    /// redial takes. The kernel's socket buffers come on top.
    pub fn max_memory(&self) -> usize {
        (usize::from(self.connections.get()) + 1) * CONNECTION_MEMORY
    }
}

/// More options, for a pool that opens connections [on demand](crate::Client::on_demand).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The size of each socket's send buffer, in bytes.
    pub send_buffer: usize,
    /// The time that it takes to earn a connection beyond the first, or a redial.
    /// Agave lets an address earn a connection every 7.5 s.
    pub dial_interval: Duration,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            send_buffer: 4 << 20,
            dial_interval: Duration::from_secs(10),
        }
    }
}
