//! Bound sockets, and what the kernel can tell about them.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use socket2::{Domain, Protocol, Socket, Type};

use crate::sys::{SharedSocket, options};

/// How to set up a listening socket.
#[derive(Clone, Copy, Debug)]
pub struct ListenOptions {
    /// The receive buffer to ask for, in the unit of `net.core.rmem_max`. It holds
    /// what arrives while the receiving thread is busy or off the CPU.
    pub receive_buffer: usize,
}

impl Default for ListenOptions {
    fn default() -> Self {
        Self {
            receive_buffer: 8 << 20,
        }
    }
}

/// A bound UDP socket. Clones share it, so any thread can read its counters.
#[derive(Clone, Debug)]
pub struct Listener(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    socket: Socket,
    address: SocketAddr,
    buffer_asked: usize,
    buffer_granted: usize,
    drops: Mutex<DropCount>,
}

/// Extends the kernel's 32-bit drop counter, which a flood can wrap within an hour.
#[derive(Debug)]
struct DropCount {
    last_seen: u32,
    total: u64,
}

impl DropCount {
    fn advance_to(&mut self, seen: u32) {
        self.total += u64::from(seen.wrapping_sub(self.last_seen));
        self.last_seen = seen;
    }
}

impl Listener {
    pub(crate) fn shared(&self) -> SharedSocket {
        Arc::new(self.clone())
    }

    /// Binds a socket. `[::]` takes IPv4 as well, whatever the host's default.
    pub fn bind(address: SocketAddr, options: &ListenOptions) -> io::Result<Self> {
        Self::open(address, options, false).map_err(|error| explain_bind(address, &error))
    }

    /// Binds `count` sockets (at least one) to the same port, among which the
    /// kernel shares out senders by a hash of their address and port.
    pub fn bind_group(
        address: SocketAddr,
        options: &ListenOptions,
        count: usize,
    ) -> io::Result<Vec<Self>> {
        // The first socket is made shareable only once it is bound. Otherwise a second
        // daemon would start without complaint, and take half of the traffic.
        let first = Self::bind(address, options)?;
        let address = first.local_addr();
        first.0.socket.set_reuse_port(count > 1)?;
        let others = (1..count).map(|_| {
            Self::open(address, options, true).map_err(|error| explain_bind(address, &error))
        });
        [Ok(first)].into_iter().chain(others).collect()
    }

    /// Takes over a bound UDP socket, such as one from systemd, with whatever is
    /// waiting in it. Its receive buffer is never made smaller.
    pub fn adopt(descriptor: OwnedFd, options: &ListenOptions) -> io::Result<Self> {
        let socket = Socket::from(descriptor);
        let is_udp = socket.protocol().ok().flatten() == Some(Protocol::UDP);
        let address = socket.local_addr().ok().and_then(|a| a.as_socket());
        if !is_udp || address.is_none_or(|address| address.port() == 0) {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "the inherited descriptor is not a bound UDP socket; \
                 in a socket unit, use ListenDatagram= with an IP address and port",
            ));
        }
        socket.set_cloexec(true)?;
        options::disable_gro(&socket);
        options::grow_receive_buffer(&socket, options.receive_buffer)?;
        Self::wrap(socket, options)
    }

    fn open(address: SocketAddr, options: &ListenOptions, join: bool) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_port(join)?;
        options::grow_receive_buffer(&socket, options.receive_buffer)?;
        socket.bind(&address.into())?;
        Self::wrap(socket, options)
    }

    fn wrap(socket: Socket, options: &ListenOptions) -> io::Result<Self> {
        let address = socket.local_addr()?.as_socket();
        Ok(Self(Arc::new(Shared {
            address: address.ok_or(ErrorKind::InvalidInput)?,
            buffer_asked: options.receive_buffer,
            buffer_granted: options::receive_buffer(&socket)?,
            drops: Mutex::new(DropCount {
                last_seen: options::memory_info(&socket).map_or(0, |info| info.drops),
                total: 0,
            }),
            socket,
        })))
    }

    /// The bound address, with the real port if port 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// The receive buffer that the kernel granted, in the unit that it was asked in.
    pub fn receive_buffer(&self) -> usize {
        self.0.buffer_granted
    }

    /// What to tell the operator, if the kernel granted a smaller buffer than asked.
    pub fn buffer_warning(&self) -> Option<String> {
        let (asked, granted) = (self.0.buffer_asked, self.0.buffer_granted);
        (granted < asked).then(|| {
            format!(
                "the receive buffer of {} is {granted} bytes instead of {asked}, so bursts may \
                 be dropped; raise the limit with `sysctl -w net.core.rmem_max={asked}`",
                self.0.address
            )
        })
    }

    /// How many datagrams the kernel has dropped at this socket since it became
    /// ours, nearly always because the receive buffer was full.
    pub fn drops(&self) -> u64 {
        let mut count = self.0.drops.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(info) = options::memory_info(&self.0.socket) {
            count.advance_to(info.drops);
        }
        count.total
    }

    /// The memory that waiting datagrams take up, with the kernel's overhead. The
    /// socket is full at twice [`Self::receive_buffer`].
    pub fn queued_bytes(&self) -> usize {
        options::memory_info(&self.0.socket).map_or(0, |info| info.queued as usize)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.socket.as_fd()
    }
}

fn explain_bind(address: SocketAddr, error: &io::Error) -> io::Error {
    let port = address.port();
    let advice = match error.raw_os_error() {
        Some(libc::EADDRINUSE) => {
            format!("; choose another port, or see what holds it with `ss -ulpn sport = :{port}`")
        }
        Some(libc::EADDRNOTAVAIL) => "; use an address that `ip address` lists".to_owned(),
        Some(libc::EACCES) if port < 1024 => {
            "; ports below 1024 need CAP_NET_BIND_SERVICE".to_owned()
        }
        Some(libc::EAFNOSUPPORT) if address.is_ipv6() => "; this host has IPv6 off".to_owned(),
        _ => String::new(),
    };
    let message = format!("cannot listen on {address}: {error}{advice}");
    io::Error::new(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drop_count_outlives_the_kernels() {
        let mut count = DropCount {
            last_seen: 0,
            total: 0,
        };
        count.advance_to(u32::MAX);
        count.advance_to(4);
        assert_eq!(count.total, (1 << 32) + 4);
    }
}
