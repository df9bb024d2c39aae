//! A one-node Agave cluster in network namespaces of its own, and clients that send to it.
//!
//! The validator is unoptimised and shares a few CPUs with everything else, so tests
//! can rely on its counts and on what it confirms, but not on its speed.

#![forbid(unsafe_code)]

mod clients;
mod genesis;
mod network;
pub mod payments;
mod process;
mod rpc;
mod validator;

pub use clients::{Flood, Sender, Transfers};
pub use network::{HOST, Network};
pub use process::Program;
pub use sigverify_agave_quic::{harness, keypair, keypair_file};
pub use validator::Validator;
