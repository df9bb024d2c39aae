//! The built daemon and its tools, over QUIC. tests/agave/quic has the tests against Agave.

mod credit;
mod filtering;
mod latency;
mod peers;
mod rates;
mod running;
mod settings;
mod slow_destinations;
mod stakes;
mod tools;
