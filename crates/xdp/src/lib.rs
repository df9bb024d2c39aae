//! Receiving UDP datagrams through AF_XDP, ahead of the kernel's network stack.
//!
//! [`Interface::find`] goes from the listeners' addresses to the devices that carry them.
//! [`Attachment::open`] puts an XDP program on one, and gives a [`Queue`] for each of its
//! receive queues but the reserved ones. The program takes only plain datagrams for the listeners.
//! Everything else goes on to the kernel, so each listener still needs an ordinary socket.
//!
//! Opening needs `CAP_NET_ADMIN`, `CAP_NET_RAW` and `CAP_BPF`. Nothing after it needs any.

#![warn(unreachable_pub)]

mod assembler;
mod attachment;
mod frame;
mod holder;
mod interface;
mod netlink;
mod program;
mod queue;
mod refusals;
mod sockets;
#[allow(unsafe_code)]
mod sys;

pub use attachment::{Attachment, Mode, Refused, Stats, probe};
pub use frame::Datagram;
pub use holder::Holder;
pub use interface::Interface;
pub use queue::Queue;
pub use refusals::Refusals;
pub use sockets::Options;
