//! Both ends of the QUIC protocol of Solana's TPU: one transaction a stream,
//! from a peer whose Ed25519 identity the handshake has proven.
//!
//! A [`Server`] receives, within the limits of a [`ServerState`], and serves peers by
//! their [`Stakes`]. A [`Client`] sends over a pool of connections that it keeps
//! up. Both drive quinn's state machines directly, a batch of streams at a time,
//! with no task or wake-up for each stream. They run on a tokio runtime of the
//! caller's, or on a [`Driver`] thread.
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
mod driver;
mod identity;
mod rate;
mod server;
mod socket;
mod stakes;
mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Client, ClientOptions, ClientStats};
pub use driver::Driver;
pub use identity::Identity;
pub use server::{Consumer, Limits, Peer, Refusal, Server, ServerState, ServerStats};
pub use stakes::Stakes;

/// The longest stream: the size limit of a transaction.
pub const MAX_STREAM_BYTES: usize = 4096;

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

/// Ignores poisoning: a panic ends the process anyway, and statistics stay readable until then.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
