//! A sender's connected socket: its route, its GSO limits and its errors.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};

use crate::gso::{self, Message, Segment};
use crate::sys::options;
use crate::sys::sendmmsg::Batch;
use crate::{Fate, SendOptions, SendStats};

/// After this many batches the MTU is read again and GSO gets another chance, in
/// case the route has changed.
const GSO_REFRESH_BATCHES: u32 = 4096;

/// The socket, and what is known about the route to the destination.
pub struct SendSocket {
    pub inner: Socket,
    pub local: SocketAddr,
    gso_wanted: bool,
    /// The longest datagram that may be a GSO segment; 0 while GSO is off.
    pub max_size: usize,
    pub max_segments: usize,
    batches_until_refresh: u32,
    pub stats: SendStats,
    pub last_error: Option<io::Error>,
}

impl SendSocket {
    pub fn open(
        source: Option<IpAddr>,
        mut destination: SocketAddr,
        options: &SendOptions,
    ) -> io::Result<Self> {
        if destination.ip().to_canonical().is_ipv4() {
            destination.set_ip(destination.ip().to_canonical());
        }
        let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
        options::set_send_buffer(&socket, options.send_buffer)?;
        options::report_queue_drops(&socket, destination.is_ipv6())?;
        // Replies and error reports are never read, so they get the smallest buffer.
        socket.set_recv_buffer_size(0)?;
        if let Some(source) = source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect(&destination.into())?;
        let local = socket.local_addr()?;
        if local == socket.peer_addr()? {
            // The kernel gave us the port of a local destination that is down, which could
            // then not start. While this socket is open, a new one gets another port.
            return Self::open(source, destination, options);
        }
        let mut this = Self {
            local: local.as_socket().ok_or(io::ErrorKind::InvalidInput)?,
            gso_wanted: options.gso && options::knows_gso(&socket),
            max_size: 0,
            max_segments: match destination.ip().is_loopback() {
                true => gso::MAX_LOOPBACK_SEGMENTS,
                false => gso::MAX_SEGMENTS,
            },
            batches_until_refresh: 0,
            stats: SendStats::default(),
            last_error: None,
            inner: socket,
        };
        this.refresh_gso();
        Ok(this)
    }

    pub fn refresh_gso_if_due(&mut self) {
        self.batches_until_refresh -= 1;
        if self.batches_until_refresh == 0 {
            self.refresh_gso();
        }
    }

    fn refresh_gso(&mut self) {
        self.batches_until_refresh = GSO_REFRESH_BATCHES;
        if self.gso_wanted {
            let payload = options::unfragmented_payload(&self.inner, self.local.is_ipv6());
            self.max_size = payload.unwrap_or(self.max_size);
        }
    }

    /// Sends the composed messages and records each datagram's status. If the kernel refuses
    /// a GSO message, this stops and returns the position of that message's first segment.
    pub fn transmit(
        &mut self,
        batch: &mut Batch,
        segments: &[Segment],
        messages: &[Message],
        statuses: &mut [Fate],
    ) -> Option<usize> {
        let mut next = 0;
        while let Some(message) = messages.get(next) {
            match self.send_past_icmp_errors(batch, next) {
                Ok(count) => {
                    for message in &messages[next..next + count] {
                        self.record_sent(&segments[message.clone()], statuses);
                    }
                    next += count;
                }
                Err(error) if is_congestion(&error) => break,
                Err(error) if message.len() > 1 => {
                    self.reduce_gso(&segments[message.clone()], &error);
                    return Some(message.start);
                }
                Err(error) => {
                    statuses[segments[message.start].index] = Fate::Failed;
                    self.last_error = Some(error);
                    next += 1;
                }
            }
        }
        None
    }

    /// The kernel reports an ICMP error by failing the next send once, with a code that
    /// the send itself could also have caused. A second attempt tells the two apart.
    fn send_past_icmp_errors(&mut self, batch: &mut Batch, first: usize) -> io::Result<usize> {
        let mut result = batch.send(&self.inner, first);
        // Only ICMP causes ECONNREFUSED, and more such errors may still arrive.
        let refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        for attempt in 0..8 {
            match result {
                Err(error) if refused(&error) || (attempt == 0 && !is_congestion(&error)) => {
                    result = batch.send(&self.inner, first);
                    self.stats.icmp_errors += u64::from(result.is_ok() || refused(&error));
                    if result.is_ok() {
                        self.last_error = Some(error);
                    }
                }
                _ => break,
            }
        }
        result
    }

    fn record_sent(&mut self, message: &[Segment], statuses: &mut [Fate]) {
        for segment in message {
            statuses[segment.index] = Fate::Sent;
        }
        if message.len() > 1 {
            self.stats.trains += 1;
            self.stats.datagrams_in_trains += message.len() as u64;
        }
    }

    fn reduce_gso(&mut self, message: &[Segment], error: &io::Error) {
        // Only these errors are particular to GSO.
        if let Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE) = error.raw_os_error() {
            self.stats.gso_fallbacks += 1;
            self.refresh_gso();
            match message {
                [first, ..] if first.length > self.max_size => {} // The MTU has shrunk.
                _ if message.len() > gso::MAX_SEGMENTS => self.max_segments = gso::MAX_SEGMENTS,
                _ => self.max_size = 0,
            }
        }
    }
}

fn is_congestion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS))
}
