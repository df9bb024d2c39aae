//! The server's state machine, on a seeded network in virtual time.

mod delivery;
mod network;
mod peer;
mod raw;
mod tls;
