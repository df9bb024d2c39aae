//! Sending batches to one destination, and knowing what became of each datagram.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use sigverify_base::SendStatus;
use socket2::SockRef;

use crate::gso::{self, Message, Segment};
use crate::send_socket::{SendOptions, SendSocket};
use crate::stats::{SendCounters, SendStats};
use crate::sys::options;
use crate::sys::sendmmsg::SendBuffers;

/// Batches up to this size allocate nothing.
const USUAL_BATCH: usize = 1024;

/// Sets any socket's send buffer: past `net.core.wmem_max` with CAP_NET_ADMIN, and
/// otherwise up to it.
pub fn set_send_buffer(socket: impl AsFd, size: usize) -> io::Result<()> {
    options::set_send_buffer(&SockRef::from(&socket), size)
}

/// A non-blocking socket for one destination.
pub struct Sender {
    socket: SendSocket,
    buffers: SendBuffers,
    keep_order: bool,
    segments: Vec<Segment>,
    messages: Vec<Message>,
    statuses: Vec<SendStatus>,
}

impl Sender {
    /// Opens a socket to `destination`. This needs a route, but no listener yet.
    pub fn connect(destination: SocketAddr, options: &SendOptions) -> io::Result<Self> {
        Self::connect_from(None, destination, options)
    }

    /// Like [`Self::connect`], from a chosen one of this host's addresses.
    pub fn connect_from(
        source: Option<IpAddr>,
        destination: SocketAddr,
        options: &SendOptions,
    ) -> io::Result<Self> {
        let mut sender = Self::unconnected(source, destination, options)?;
        let connected = sender.check_route();
        connected.map_err(|error| explain(source, destination, &error))?;
        Ok(sender)
    }

    /// Like [`Self::connect`], but succeeds without a route. Sends then fail until there is one.
    pub fn open(destination: SocketAddr, options: &SendOptions) -> io::Result<Self> {
        let mut sender = Self::unconnected(None, destination, options)?;
        match sender.check_route() {
            Err(error) if !is_missing_route(&error) => Err(explain(None, destination, &error)),
            _ => Ok(sender),
        }
    }

    fn unconnected(
        source: Option<IpAddr>,
        destination: SocketAddr,
        options: &SendOptions,
    ) -> io::Result<Self> {
        let socket = SendSocket::new(source, destination, options)
            .map_err(|error| explain(source, destination, &error))?;
        Ok(Self {
            socket,
            buffers: SendBuffers::with_capacity(USUAL_BATCH),
            keep_order: false,
            segments: Vec::with_capacity(USUAL_BATCH),
            messages: Vec::with_capacity(USUAL_BATCH),
            statuses: Vec::with_capacity(USUAL_BATCH),
        })
    }

    /// Sends datagrams in the order given, so that only neighbours can share a GSO message.
    #[must_use]
    pub fn keeping_order(mut self) -> Self {
        self.keep_order = true;
        self
    }

    /// Sends a batch without blocking, and returns each datagram's status, in the
    /// order given. A datagram is blocked if the socket's buffer or the device's queue is
    /// full, and fails if the kernel refuses it; [`Self::take_error`] then says why.
    ///
    /// The datagrams leave grouped by length, which makes for longer GSO messages. So the larger
    /// the batch, the less each datagram costs.
    pub fn send<'a>(&mut self, datagrams: impl IntoIterator<Item = &'a [u8]>) -> &[SendStatus] {
        let mut batch = self.buffers.load(datagrams.into_iter());
        self.segments.clear();
        self.segments.extend(batch.segments());
        self.statuses.clear();
        self.statuses
            .resize(self.segments.len(), SendStatus::Blocked);

        if let Err(error) = self.socket.prepare_to_send() {
            self.socket.last_error = Some(error);
            self.statuses.fill(SendStatus::Failed);
            return &self.statuses;
        }
        let mut max_size = self.socket.max_size;
        if max_size > 0 && !self.keep_order {
            gso::sort(&mut self.segments);
        }
        let mut segments = &self.segments[..];
        loop {
            self.messages.clear();
            self.messages
                .extend(gso::group(segments, max_size, self.socket.max_segments));
            batch.compose(segments, &self.messages);
            let refused =
                self.socket
                    .transmit(&mut batch, segments, &self.messages, &mut self.statuses);
            let Some(first_unsent) = refused else {
                return &self.statuses;
            };
            // The second pass uses no GSO, so it can't be refused and is the last.
            (segments, max_size) = (&segments[first_unsent..], 0);
        }
    }

    /// Looks up the route now, and fails if there is none. If this host's address has
    /// changed, the sender moves to the new one; [`Self::send`] does that twice a second.
    pub fn check_route(&mut self) -> io::Result<()> {
        self.socket.check_route()
    }

    /// Whether GSO is in use at the moment.
    pub fn gso(&self) -> bool {
        self.socket.max_size > 0
    }

    /// The counts so far.
    pub fn stats(&self) -> SendStats {
        self.socket.stats.snapshot()
    }

    /// The counters behind [`Self::stats`], which any thread may read.
    pub fn counters(&self) -> &Arc<SendCounters> {
        &self.socket.stats
    }

    /// The latest error behind a [`SendStatus::Failed`] or an ICMP error, if there has been
    /// one since the last call.
    pub fn take_error(&mut self) -> Option<io::Error> {
        self.socket.last_error.take()
    }

    /// Counts an ICMP error that has come since the last send, which otherwise only
    /// the next send would find.
    pub fn collect_icmp_error(&mut self) {
        if let Ok(Some(error)) = self.socket.inner.take_error() {
            self.socket.stats.icmp_errors.add(1);
            self.socket.last_error = Some(error);
        }
    }

    /// The address that the destination sees. It is unspecified until there has been a route.
    pub fn local_addr(&self) -> SocketAddr {
        self.socket.local
    }
}

impl AsFd for Sender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.inner.as_fd()
    }
}

/// IPv6 reports EADDRNOTAVAIL while the host has no usable address.
fn is_missing_route(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EADDRNOTAVAIL)
    )
}

fn explain(source: Option<IpAddr>, destination: SocketAddr, error: &io::Error) -> io::Error {
    let from = source.map_or(String::new(), |source| format!(" from {source}"));
    let message = format!("cannot send to {destination}{from}: {error}");
    io::Error::new(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn a_message_too_long_for_the_kernel_is_sent_anyway_and_not_tried_again() {
        let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
        let to = receiver.local_addr().unwrap();
        let mut sender = Sender::connect(to, &SendOptions::default()).unwrap();
        if !sigverify_testkit::have(sender.gso(), "a kernel with UDP GSO") {
            return;
        }
        sender.socket.max_segments = 1000;
        for _ in 0..2 {
            assert_eq!(sender.send([&b"abc"[..]; 640]), [SendStatus::Sent; 640]);
        }
        let stats = sender.stats();
        assert_eq!((stats.gso_fallbacks, stats.trains), (1, 10));
    }
}
