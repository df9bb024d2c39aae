//! The running part of sigverifyd: threads that join listeners, the pipeline and destinations.
//!
//! A [`Spec`] says what to run, with every name looked up and every file read. A [`Daemon`]
//! starts, updates and stops it, and its [`Monitor`] shows what it is doing. Nothing here
//! logs: warnings are returned to the caller.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod daemon;
mod destinations;
mod endpoint;
mod hot_keys;
mod layout;
mod listeners;
mod memory;
mod monitor;
mod spec;
mod threads;
mod transport;

pub use daemon::Daemon;
pub use destinations::OpenDestination;
pub use endpoint::{Endpoint, Scheme};
pub use layout::{Layout, Placement, ThreadOptions};
pub use listeners::OpenListener;
pub use monitor::{InForce, Monitor};
pub use spec::{DestinationSpec, ListenerSpec, Policy, Spec};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Something that works less well than it was asked to, in words for the operator.
pub type Warning = String;

/// Locks a mutex even if it is poisoned. A panic stops the daemon anyway, and until then its
/// figures should stay readable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
