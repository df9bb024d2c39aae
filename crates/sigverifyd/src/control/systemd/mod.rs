//! A service manager's protocols: inherited sockets, readiness and the watchdog.
//! Without one, nothing here does anything.

mod notify;
mod sockets;

pub(crate) use notify::ServiceManager;
pub(crate) use sockets::InheritedSockets;
