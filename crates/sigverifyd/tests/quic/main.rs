//! The built daemon and its tools, over QUIC. benches/agave/quic has the tests against Agave.

mod credit;
mod filtering;
#[path = "../harness/mod.rs"]
mod harness;
mod latency;
mod peers;
mod rates;
mod running;
mod settings;
mod slow_destinations;
mod stakes;
mod tools;
