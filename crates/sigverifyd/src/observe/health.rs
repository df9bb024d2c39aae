//! The health checks. Each includes the one before it, and an error is the reason.

use sigverify_runtime::Monitor;

/// Every packet thread makes progress.
pub(crate) fn live(monitor: &Monitor) -> Result<(), String> {
    match monitor.stalled().join(", ").as_str() {
        "" => Ok(()),
        stalled => Err(format!("stalled: {stalled}")),
    }
}

/// A packet sent to any listener will be handled.
pub(crate) fn ready(monitor: &Monitor) -> Result<(), String> {
    if monitor.is_stopping() {
        Err("stopping".into())
    } else {
        live(monitor)
    }
}

/// Every listener has a destination that is up.
pub(crate) fn forwarding(monitor: &Monitor) -> Result<(), String> {
    ready(monitor)?;
    match monitor.listener_without_destination() {
        Some(listener) => Err(format!("no destination of {} is up", listener.endpoint())),
        None => Ok(()),
    }
}
