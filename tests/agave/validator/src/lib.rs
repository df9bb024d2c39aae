//! Real Agave validators in network namespaces of their own, and clients that send to them:
//! a lone [`Validator`], or a [`cluster`] of two.
//!
//! A validator is unoptimised and shares a few CPUs with everything else, so tests
//! can rely on its counts and on what it confirms, but not on its speed.

#![forbid(unsafe_code)]

mod clients;
pub mod cluster;
mod genesis;
mod network;
pub mod payments;
mod process;
mod rpc;
mod validator;

pub use clients::{Flood, Sender, Transfers};
pub use network::{HOST, Network};
pub use process::{Program, reported};
pub use sigverify_agave_quic::{keypair, keypair_file};
pub use validator::Validator;
