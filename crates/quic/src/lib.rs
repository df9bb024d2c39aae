//! Both ends of the QUIC protocol of Solana's TPU: one transaction a stream,
//! from a peer whose Ed25519 identity the handshake has proven.
//!
//! A [`Server`] receives on one socket, within the [`Limits`] in its
//! [`ServerState`], and serves peers by their [`Stakes`]. Its state machine,
//! [`ServerEndpoint`], has no socket and no clock. A [`Pool`] keeps connections
//! to one destination up, and sends over them. Both drive quinn-proto directly, a batch of
//! streams at a time, from a thread that [`Sleep`]s in between. A [`Driver`] is such a thread.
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
#![warn(unreachable_pub)]

mod client;
mod congestion;
mod datagram;
mod driver;
mod identity;
mod ping;
mod server;
mod sleep;
mod socket;
mod stakes;
mod tls;

pub use client::{ClientOptions, ClientStats, Pool, PoolStatus};
pub use datagram::Datagram;
pub use driver::{Client, Driver};
pub use identity::{Identity, ResetSecret, boot_id};
pub use ping::ping;
pub use server::{
    BadDatagram, Consumer, HandshakeFailure, Hint, Peer, Refusal, Resetter, Server, ServerCount,
    ServerEndpoint, ServerKey, ServerState, ServerStats, connection_id_prefix, listener_memory,
};
pub use sigverify_base::{Account, Limits};
pub use sleep::Sleep;
pub use stakes::Stakes;

/// The longest stream: the size limit of a transaction.
pub const MAX_STREAM_BYTES: usize = sigverify_transaction::MAX_SIZE;
