//! Socket options and calls that `socket2` lacks.

use std::io;
use std::os::fd::AsRawFd;

use libc::c_int;
use socket2::Socket;

use super::check;

/// The kernel doubles a buffer size, and the result must fit an `int`.
const MAX_BUFFER: usize = c_int::MAX as usize / 2;

fn set(socket: &Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let (pointer, size) = ((&raw const value).cast(), size_of::<c_int>() as _);
    // SAFETY: the pointer and size describe `value`, which outlives the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, size) }).map(drop)
}

fn get<const N: usize>(socket: &Socket, level: c_int, name: c_int) -> io::Result<[u32; N]> {
    let mut words = [0; N];
    let (pointer, mut size) = (words.as_mut_ptr().cast(), size_of_val(&words) as _);
    // SAFETY: the kernel writes at most `size` bytes to `words`, and any bytes are valid there.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, pointer, &mut size) })?;
    Ok(words)
}

/// The receive buffer, without the doubling that the kernel adds for its overhead.
pub(crate) fn receive_buffer(socket: &Socket) -> io::Result<usize> {
    Ok(socket.recv_buffer_size()? / 2)
}

/// Raises the receive buffer towards `size`: past `rmem_max` with CAP_NET_ADMIN,
/// and otherwise up to it.
pub(crate) fn grow_receive_buffer(socket: &Socket, size: usize) -> io::Result<()> {
    let (size, current) = (size.min(MAX_BUFFER), receive_buffer(socket)?);
    if current >= size || set(socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, size as _).is_ok() {
        return Ok(());
    }
    // An inherited buffer may be above `rmem_max` already, and asking for more would
    // then cut it down to that. A spare socket shows what we would get.
    let spare = Socket::new(socket.domain()?, socket.r#type()?, None)?;
    spare.set_recv_buffer_size(size)?;
    if receive_buffer(&spare)? > current {
        socket.set_recv_buffer_size(size)?;
    }
    Ok(())
}

/// Sets the send buffer: past `wmem_max` with CAP_NET_ADMIN, and otherwise up to it.
pub(crate) fn set_send_buffer(socket: &Socket, size: usize) -> io::Result<()> {
    let size = size.min(MAX_BUFFER);
    set(socket, libc::SOL_SOCKET, libc::SO_SNDBUFFORCE, size as _)
        .or_else(|_| socket.set_send_buffer_size(size))
}

/// Makes the kernel deliver datagrams one by one, never merged.
pub(crate) fn disable_gro(socket: &Socket) {
    // A failure is harmless, since a kernel that doesn't know the option never merges datagrams.
    let _ = set(socket, libc::SOL_UDP, libc::UDP_GRO, 0);
}

/// Whether the kernel knows GSO. One that doesn't would ignore the segment size,
/// and send all the segments as one long datagram.
pub(crate) fn knows_gso(socket: &Socket) -> bool {
    get::<1>(socket, libc::SOL_UDP, libc::UDP_SEGMENT).is_ok()
}

/// Makes a send fail with ENOBUFS when the device's queue drops it, instead of reporting success.
pub(crate) fn report_queue_drops(socket: &Socket, ipv6: bool) -> io::Result<()> {
    if ipv6 {
        set(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVERR, 1)
    } else {
        set(socket, libc::IPPROTO_IP, libc::IP_RECVERR, 1)
    }
}

/// The longest payload that reaches a connected socket's peer unfragmented, as far
/// as the kernel knows.
pub(crate) fn unfragmented_payload(socket: &Socket, ipv6: bool) -> io::Result<usize> {
    let ([mtu], headers) = if ipv6 {
        (get(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU)?, 40 + 8)
    } else {
        (get(socket, libc::IPPROTO_IP, libc::IP_MTU)?, 20 + 8)
    };
    Ok(mtu.saturating_sub(headers) as usize)
}

/// Dissolves a socket's association, which frees the source address and port that the
/// kernel chose for it; see `AF_UNSPEC` in connect(2).
pub(crate) fn disconnect(socket: &Socket) -> io::Result<()> {
    let address = libc::sockaddr {
        sa_family: libc::AF_UNSPEC as _,
        sa_data: [0; 14],
    };
    // SAFETY: the pointer and size describe `address`, which outlives the call.
    check(unsafe { libc::connect(socket.as_raw_fd(), &address, size_of_val(&address) as _) })
        .map(drop)
}

/// The part of `SO_MEMINFO` that concerns receiving.
pub(crate) struct MemoryInfo {
    pub queued: u32,
    pub drops: u32,
}

pub(crate) fn memory_info(socket: &Socket) -> io::Result<MemoryInfo> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let words = get::<{ DROPS + 1 }>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO)?;
    Ok(MemoryInfo {
        queued: words[libc::SK_MEMINFO_RMEM_ALLOC as usize],
        drops: words[DROPS],
    })
}
