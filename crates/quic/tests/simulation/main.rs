//! The server's state machine, on a seeded network in virtual time.

mod admission;
mod attacks;
mod credit;
mod delivery;
mod memory;
mod network;
mod peer;
mod raw;
mod resets;
mod tls;
