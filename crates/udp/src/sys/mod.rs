//! The system calls, behind safe interfaces. All of the crate's `unsafe` is here.

mod buffer_ring;
pub(crate) mod mmsg;
pub(crate) mod options;
pub(crate) mod sendmmsg;
pub(crate) mod uring;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::MAX_DATAGRAM;

/// A socket that stays open for as long as a receiver reads it.
pub(crate) type SharedSocket = std::sync::Arc<dyn std::os::fd::AsFd + Send + Sync>;

/// Room for a `sockaddr_in` or a `sockaddr_in6`.
const NAME_SIZE: usize = 32;

/// The distance between receive buffers. The odd cache line keeps their starts,
/// which is all that short datagrams touch, from competing for the same cache sets.
const BUFFER_STRIDE: usize = MAX_DATAGRAM + 64;

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
#[inline]
fn parse_source(name: &[u8; NAME_SIZE]) -> SocketAddr {
    fn field<const N: usize>(name: &[u8; NAME_SIZE], offset: usize) -> [u8; N] {
        std::array::from_fn(|i| name[offset + i])
    }
    let port = u16::from_be_bytes(field(name, 2));
    if i32::from(u16::from_ne_bytes(field(name, 0))) == libc::AF_INET {
        return (Ipv4Addr::from(field::<4>(name, 4)), port).into();
    }
    let address = Ipv6Addr::from(field::<16>(name, 8));
    match address.to_ipv4_mapped() {
        Some(address) => (address, port).into(),
        None => SocketAddrV6::new(address, port, 0, u32::from_ne_bytes(field(name, 24))).into(),
    }
}

/// Whether a receive or a wait that failed like this is worth trying again.
fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(
            libc::EAGAIN
                | libc::EINTR
                | libc::ETIME
                | libc::EBUSY
                | libc::ECANCELED
                | libc::ENOBUFS
                | libc::ENOMEM
                // The rest are ICMP errors, which an inherited socket may be set to report.
                | libc::ECONNREFUSED
                | libc::EHOSTUNREACH
                | libc::ENETUNREACH
        )
    )
}

/// Turns a transient failure into "nothing was done".
fn tolerate(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(error) if is_transient(&error) => Ok(0),
        other => other,
    }
}

/// Reads the result of a call that returns a count, or -1 with `errno` set.
fn check(result: libc::c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn empty_header() -> libc::mmsghdr {
    // SAFETY: an `mmsghdr` holds only integers and raw pointers, for which zero is valid.
    unsafe { std::mem::zeroed() }
}
