//! A service manager's protocols: inherited sockets, readiness and the watchdog.
//! Without one, nothing here does anything.

mod notify;
mod sockets;

pub use notify::ServiceManager;
pub use sockets::InheritedSockets;
