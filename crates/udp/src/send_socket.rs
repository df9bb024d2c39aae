//! A sender's connected socket: its route, its GSO limits and its errors.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sigverify_base::SendStatus;
use socket2::{Domain, Socket, Type};

use crate::gso::{self, Message, Segment};
use crate::stats::SendCounters;
use crate::sys::options;
use crate::sys::sendmmsg::Batch;

/// How to set up a [`Sender`](crate::Sender).
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// Whether to use GSO. Without it, datagrams keep their order and a
    /// capture on this host shows each one, at several times the cost.
    pub gso: bool,
    /// The send buffer to ask for, in the unit of `net.core.wmem_max`.
    pub send_buffer: usize,
}

impl Default for SendOptions {
    fn default() -> Self {
        Self {
            gso: true,
            send_buffer: 4 << 20,
        }
    }
}

/// After this many batches the MTU is read again and GSO gets another chance, in
/// case the route has changed.
const GSO_REFRESH_BATCHES: u32 = 4096;

/// How often a sender that is in use looks for a change of this host's address.
const ROUTE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How many source ports are drawn in search of one that is not the destination's.
const CONNECT_ATTEMPTS: usize = 64;

/// The socket, and what is known about the route to the destination.
pub(crate) struct SendSocket {
    pub inner: Socket,
    source: Option<IpAddr>,
    destination: SocketAddr,
    pub local: SocketAddr,
    /// When the route was last looked up; `None` while the socket is not connected.
    route_checked: Option<Instant>,
    gso_wanted: bool,
    /// The longest datagram that may be a GSO segment; 0 while GSO is off.
    pub max_size: usize,
    pub max_segments: usize,
    batches_until_refresh: u32,
    pub stats: Arc<SendCounters>,
    pub last_error: Option<io::Error>,
}

impl SendSocket {
    /// Makes a socket that is not connected yet.
    pub(crate) fn new(
        source: Option<IpAddr>,
        mut destination: SocketAddr,
        options: &SendOptions,
    ) -> io::Result<Self> {
        if destination.ip().to_canonical().is_ipv4() {
            destination.set_ip(destination.ip().to_canonical());
        }
        let socket = bind(source, destination)?;
        options::set_send_buffer(&socket, options.send_buffer)?;
        options::report_queue_drops(&socket, destination.is_ipv6())?;
        // Replies and error reports are never read, so they get the smallest buffer.
        socket.set_recv_buffer_size(0)?;
        Ok(Self {
            source,
            destination,
            local: local_address(&socket)?,
            route_checked: None,
            gso_wanted: options.gso && options::knows_gso(&socket),
            max_size: 0,
            max_segments: if destination.ip().is_loopback() {
                gso::MAX_LOOPBACK_SEGMENTS
            } else {
                gso::MAX_SEGMENTS
            },
            batches_until_refresh: GSO_REFRESH_BATCHES,
            stats: Arc::default(),
            last_error: None,
            inner: socket,
        })
    }

    /// Fails only if the socket is not connected, and still can't be.
    pub(crate) fn prepare_to_send(&mut self) -> io::Result<()> {
        let due = |checked: Instant| checked.elapsed() >= ROUTE_CHECK_INTERVAL;
        if self.route_checked.is_none_or(due)
            && let Err(error) = self.check_route()
            && self.route_checked.is_none()
        {
            return Err(error);
        }
        self.batches_until_refresh -= 1;
        if self.batches_until_refresh == 0 {
            self.refresh_gso();
        }
        Ok(())
    }

    /// Connects the socket, or connects it again if the route now has another source address.
    ///
    /// connect(2) fixes a socket's source address. Once the host has lost that address,
    /// IPv4 sends fail for ever, and IPv6 sends go on using it without any error.
    pub(crate) fn check_route(&mut self) -> io::Result<()> {
        if let Some(checked) = &mut self.route_checked {
            *checked = Instant::now();
            // Reconnecting would change our port, so a spare socket asks the routing table.
            if route_source(self.source, self.destination)? == self.local.ip() {
                return Ok(());
            }
        }
        self.connect()
    }

    fn connect(&mut self) -> io::Result<()> {
        for _ in 0..CONNECT_ATTEMPTS {
            if self.route_checked.take().is_some() {
                options::disconnect(&self.inner)?;
            }
            self.inner.connect(&self.destination.into())?;
            self.route_checked = Some(Instant::now());
            self.local = local_address(&self.inner)?;
            // The kernel may give us the port of a local destination that is down, which
            // could then not start. Connecting again draws another port.
            if self.inner.local_addr()? != self.inner.peer_addr()? {
                self.refresh_gso();
                return Ok(());
            }
        }
        self.route_checked = None;
        options::disconnect(&self.inner)?;
        Err(io::ErrorKind::AddrInUse.into())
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
    pub(crate) fn transmit(
        &mut self,
        batch: &mut Batch,
        segments: &[Segment],
        messages: &[Message],
        statuses: &mut [SendStatus],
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
                    statuses[segments[message.start].index] = SendStatus::Failed;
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
        // Only ICMP causes ECONNREFUSED, and more such errors may still arrive, so that error is
        // retried several times.
        let refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        for attempt in 0..8 {
            match result {
                Err(error) if refused(&error) || (attempt == 0 && !is_congestion(&error)) => {
                    result = batch.send(&self.inner, first);
                    self.stats
                        .icmp_errors
                        .add(u64::from(result.is_ok() || refused(&error)));
                    if result.is_ok() {
                        self.last_error = Some(error);
                    }
                }
                _ => break,
            }
        }
        result
    }

    fn record_sent(&mut self, message: &[Segment], statuses: &mut [SendStatus]) {
        for segment in message {
            statuses[segment.index] = SendStatus::Sent;
        }
        if message.len() > 1 {
            self.stats.trains.add(1);
            self.stats.datagrams_in_trains.add(message.len() as u64);
        }
    }

    fn reduce_gso(&mut self, message: &[Segment], error: &io::Error) {
        // Only these errors are particular to GSO.
        if let Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE) = error.raw_os_error() {
            self.stats.gso_fallbacks.add(1);
            self.refresh_gso();
            match message {
                [first, ..] if first.length > self.max_size => {} // The MTU has shrunk.
                _ if message.len() > gso::MAX_SEGMENTS => self.max_segments = gso::MAX_SEGMENTS,
                _ => self.max_size = 0,
            }
        }
    }
}

/// The address that a datagram to `destination` would now leave from, or why there is no
/// route. `source` is the address to insist on, if any. Nothing is sent.
pub fn route_source(source: Option<IpAddr>, destination: SocketAddr) -> io::Result<IpAddr> {
    let probe = bind(source, destination)?;
    probe.connect(&destination.into())?;
    Ok(local_address(&probe)?.ip())
}

fn bind(source: Option<IpAddr>, destination: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
    if let Some(source) = source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    Ok(socket)
}

fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    let address = socket.local_addr()?.as_socket();
    address.ok_or(io::ErrorKind::InvalidInput.into())
}

fn is_congestion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS))
}
