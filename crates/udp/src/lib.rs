//! Batched UDP receiving and sending on Linux, with no allocation or lock per
//! datagram.
//!
//! A [`Listener`] is a bound socket. A [`Receiver`] takes datagrams from several
//! of them, through io_uring or `recvmmsg`. A [`Sender`] sends batches to one
//! destination, with GSO where it can. Neither blocks unless asked to wait.
//!
//! ```
//! use std::time::Duration;
//! use sigverify_host::EventFd;
//! use sigverify_udp::{Io, Listener, Receiver, SendStatus, Sender};
//!
//! let listener = Listener::bind("127.0.0.1:0".parse()?, &Default::default())?;
//! let mut sender = Sender::connect(listener.local_addr(), &Default::default())?;
//! let mut receiver = Receiver::new(&[listener], Io::Mmsg, EventFd::new()?)?;
//!
//! assert_eq!(sender.send([&b"hello"[..]]), [SendStatus::Sent]);
//! while receiver.receive(64, |datagram| assert_eq!(datagram.bytes, b"hello"))? == 0 {
//!     receiver.wait(Duration::from_secs(1))?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(unreachable_pub)]

mod datagram;
mod gso;
mod listener;
mod probe;
mod receiver;
mod send_socket;
mod sender;
mod stats;
#[allow(unsafe_code)]
mod sys;

pub use datagram::Datagram;
pub use listener::{ListenOptions, Listener};
pub use probe::{UringUnavailable, probe_uring};
pub use receiver::{Io, Receiver};
pub use send_socket::{SendOptions, route_source};
pub use sender::{Sender, set_send_buffer};
pub use sigverify_base::SendStatus;
pub use stats::{SendCounters, SendStats};

/// The longest datagram that is received whole: the size limit of a transaction.
pub const MAX_DATAGRAM: usize = sigverify_transaction::MAX_SIZE;
