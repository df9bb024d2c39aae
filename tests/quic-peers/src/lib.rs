//! Honest and hostile QUIC peers, which run on a simulated network or on real sockets.

#![allow(missing_docs, reason = "only tests use this crate")]

pub mod attacks;
pub mod network;
pub mod peer;
pub mod raw;
pub mod tls;
