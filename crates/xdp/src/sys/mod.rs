//! The system calls and the frames' memory, behind safe interfaces. All of the crate's `unsafe`
//! is here.

pub(crate) mod bpf;
mod ring;
pub(crate) mod socket;

use std::io;
use std::os::fd::AsRawFd;

use rustix::net::netdevice::index_to_name;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

const ETHTOOL_GCHANNELS: u32 = 0x3c;

/// `struct ethtool_channels`
#[derive(Default)]
#[repr(C)]
struct Channels {
    command: u32,
    maximums: [u32; 4],
    receive: u32,
    transmit: u32,
    other: u32,
    combined: u32,
}

/// How many queues the device receives on, as `ethtool -l` shows.
pub(crate) fn receive_queues(device: u32) -> io::Result<u32> {
    let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
    let mut channels = Channels {
        command: ETHTOOL_GCHANNELS,
        ..Channels::default()
    };
    // SAFETY: an `ifreq` holds only integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_data = (&raw mut channels).cast();
    let name = index_to_name(&socket, device)?;
    request
        .ifr_name
        .iter_mut()
        .zip(name.bytes())
        .for_each(|(to, byte)| *to = byte as _);
    // SAFETY: this command writes one `ethtool_channels`, and `request` points at one.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
        0 => Ok(channels.receive + channels.combined),
        _ => Err(io::Error::last_os_error()),
    }
}
