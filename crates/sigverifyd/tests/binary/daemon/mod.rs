//! The built daemon, over real sockets.

mod chain;
mod filtering;
mod hosts;
mod hot_keys;
mod invalid;
mod lifecycle;
mod links;
mod load;
mod observing;
mod provider;
mod rejects;
mod reload;
mod senders;
mod settings;
mod spoofing;
mod systemd;
mod xdp;
