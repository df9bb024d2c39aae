//! The built binary, over real sockets. These are one test program, since each program takes
//! seconds to link, and ends with a CPU idle while its last test waits.

mod check;
mod daemon;
mod deploy;
mod go_live;
mod hostile;
mod mainnet;
mod quic;
mod tools;
