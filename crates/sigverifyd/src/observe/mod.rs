//! What the daemon shows of itself: the log, the HTTP port, and a capture of rejected packets.

pub(crate) mod activity;
pub(crate) mod figures;
pub(crate) mod gain;
pub(crate) mod guard;
mod health;
pub(crate) mod http;
pub(crate) mod log;
mod metrics;
pub(crate) mod rejects;
pub(crate) mod status;
pub(crate) mod status_page;

/// Figures by their labels.
pub(crate) type By<T> = std::collections::BTreeMap<String, T>;

/// With this much niceness, a crowd of scrapers gets about a tenth of a CPU
/// that a packet thread wants.
const NICENESS: i32 = 10;

/// Lowers the scheduling priority. On Linux this affects only the calling thread, and those that it
/// starts later.
pub(crate) fn lower_priority() {
    // This fails only if the priority is lower already.
    let _ = rustix::process::setpriority_process(None, NICENESS);
}
