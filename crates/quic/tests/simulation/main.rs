//! The server's state machine, on a seeded network in virtual time.

mod admission;
mod credit;
mod delivery;
mod memory;
mod resets;
