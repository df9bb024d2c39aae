//! Giving up privileges.

use std::io;

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

/// Gives up all of the calling thread's capabilities, for good.
///
/// Linux keeps capabilities for each thread. So threads that this one starts from now on have none,
/// and those that exist already must each call this.
pub fn drop_capabilities() -> io::Result<()> {
    // Without `no_new_privs`, root would get its capabilities back by running a program.
    set_no_new_privs(true)?;
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, none)?)
}
