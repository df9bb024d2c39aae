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
    /// Whether a transaction that is unacknowledged when its connection ends is sent once more.
    /// It waits for up to `timeout` until another connection has room.
    pub resends: bool,
    /// How long closing waits for acknowledgements.
    pub linger: Duration,
    /// The size of each socket's send buffer, in bytes.
    pub send_buffer: usize,
    /// With this, the pool suits a validator, which limits new connections. It opens one, adds
    /// others only while they are needed, and redials while it is throttled. Each of those takes
    /// this long to earn. Without it, the pool keeps all its connections open.
    pub dial_interval: Option<Duration>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            connections: NonZeroU16::new(4).unwrap(),
            from: None,
            timeout: Duration::from_secs(3),
            resends: false,
            linger: Duration::from_secs(1),
            send_buffer: 4 << 20,
            dial_interval: None,
        }
    }
}

impl ClientOptions {
    /// A [`Self::dial_interval`] for Agave, which lets an address earn a connection every 7.5 s.
    pub const AGAVE_DIAL_INTERVAL: Duration = Duration::from_secs(10);

    /// The most bytes that a client holds, with the spare connection that a
    /// redial takes. The kernel's socket buffers come on top.
    pub fn max_memory(&self) -> usize {
        (usize::from(self.connections.get()) + 1) * CONNECTION_MEMORY
    }
}
