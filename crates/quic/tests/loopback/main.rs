//! The server and the client on real sockets, each also against quinn's own API.

mod forwarding;
mod links;
mod pool;
mod raw;
mod rig;
mod serving;
mod streams;
