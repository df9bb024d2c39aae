//! What the daemon shows of itself: the log, the HTTP port, and a capture of rejected packets.

pub mod activity;
pub mod figures;
pub mod guard;
mod health;
pub mod http;
pub mod log;
mod metrics;
pub mod rejects;
pub mod status;
pub mod status_page;

/// With this much niceness, a crowd of scrapers gets about a tenth of a CPU
/// that a packet thread wants.
const NICENESS: i32 = 10;

/// On Linux this affects only the calling thread, and those that it starts later.
pub fn lower_priority() {
    // It fails only if the priority is lower already.
    let _ = rustix::process::setpriority_process(None, NICENESS);
}
