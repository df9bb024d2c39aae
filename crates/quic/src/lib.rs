//! Both ends of the QUIC protocol of Solana's TPU: one transaction a stream,
//! from a peer whose Ed25519 identity the handshake has proven.
//!
//! A [`Server`] receives on one socket, within the [`Limits`] in its
//! [`ServerState`], and serves peers by their [`Stakes`]. Its state machine,
//! [`ServerEndpoint`], has no socket and no clock. A [`Client`] sends over a pool
//! of connections that it keeps up. Both drive quinn-proto directly, a batch of
//! streams at a time, with no task or wake-up for each stream. They run on the
//! caller's tokio runtime, or on a [`Driver`]'s thread.
//!
//! ```
//! use sigverify_quic::{Driver, Client, ServerState, Identity, Peer};
//! use sigverify_udp::Listener;
//!
//! let listener = Listener::bind("127.0.0.1:0".parse()?, &Default::default())?;
//! let client = Client::new(listener.local_addr(), &Identity::generate(), Default::default());
//! let state = ServerState::new(&Identity::generate(), Default::default());
//! let (arrive, arrivals) = std::sync::mpsc::channel();
//! let consumer = move |_: &Peer, bytes: &[u8]| arrive.send(bytes.to_vec()).unwrap();
//! let _threads = (Driver::client(&client)?, Driver::server(listener, state, consumer)?);
//!
//! while client.send([&b"hello"[..]], |_| ()) == 0 {
//!     std::thread::sleep(std::time::Duration::from_millis(1));
//! }
//! assert_eq!(arrivals.recv()?, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod client;
mod datagram;
mod driver;
mod identity;
mod ping;
mod server;
mod socket;
mod stakes;
mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use sigverify_pipeline::Nanos;

pub use client::{Client, ClientOptions, ClientStats, PoolOptions};
pub use datagram::Datagram;
pub use driver::Driver;
pub use identity::{Identity, ResetSecret, boot_id};
pub use ping::ping;
pub use server::{
    BadDatagram, Consumer, HandshakeFailure, Hint, Limits, Peer, Refusal, Resetter, Server,
    ServerEndpoint, ServerState, ServerStats, connection_id_prefix,
};
pub use stakes::Stakes;

/// The longest stream: the size limit of a transaction.
pub const MAX_STREAM_BYTES: usize = sigverify_transaction::MAX_SIZE;

/// The former name of [`MAX_STREAM_BYTES`].
#[deprecated = "renamed to `MAX_STREAM_BYTES`"]
pub const MAX_STREAM: usize = MAX_STREAM_BYTES;

/// The former name of [`Driver`].
#[deprecated = "renamed to `Driver`"]
pub type Background = Driver;

/// The former name of [`ServerState`].
#[deprecated = "renamed to `ServerState`"]
pub type Gate = ServerState;

/// The former name of [`ServerStats`].
#[deprecated = "renamed to `ServerStats`"]
pub type GateStats = ServerStats;

// A trait cannot have an alias, so its former name is a re-export.
#[deprecated = "renamed to `Consumer`"]
#[doc(hidden)]
pub use server::Consumer as Inlet;

/// quinn tells the time as an `Instant`, and the rate limiter as nanoseconds since `epoch`.
fn nanos_since(epoch: Instant, now: Instant) -> Nanos {
    now.saturating_duration_since(epoch).as_nanos() as Nanos
}

/// Ignores poisoning: a panic ends the process anyway, and statistics stay readable until then.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
