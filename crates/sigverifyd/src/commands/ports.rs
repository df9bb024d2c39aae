//! Listeners of either transport as one source of packets, to stand in for a validator.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use sigverify_host::EventFd;
use sigverify_quic::{Driver, Identity, Limits, Peer, ServerState};
use sigverify_udp::{Datagram, Io, ListenOptions, Listener, Receiver};

use crate::config::url::{Scheme, Url};

/// This many QUIC streams may wait to be recorded. Beyond that, their senders are held back.
const BACKLOG: usize = 4096;

pub(crate) struct Ports {
    /// Every listener's bound address, in the order of the flags.
    pub addresses: Vec<(Scheme, SocketAddr)>,
    /// The receive buffer that the kernel granted each of them.
    pub receive_buffer: usize,
    pub udp: Vec<Listener>,
    /// The position of each UDP listener in `addresses`.
    udp_numbers: Vec<usize>,
    receiver: Receiver,
    /// What QUIC has received. This field comes before the servers so that it is dropped first,
    /// which frees any server that is blocked on sending to it.
    streams: crossbeam_channel::Receiver<(usize, SocketAddr, Vec<u8>)>,
    _servers: Vec<Driver>,
}

impl Ports {
    /// A QUIC sender gets `timeout` for its handshake, and for each stream.
    pub(crate) fn bind(urls: &[Url], timeout: Duration) -> anyhow::Result<Self> {
        let event_fd = EventFd::new()?;
        let (arrive, streams) = crossbeam_channel::bounded(BACKLOG);
        let bind = |url: &Url| {
            let listener = Listener::bind(url.listen_addr()?, &ListenOptions::default())?;
            anyhow::Ok((url.scheme(), listener))
        };
        let listeners = urls.iter().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
        let receive_buffer = listeners
            .first()
            .map_or(0, |(_, first)| first.receive_buffer());
        let (mut addresses, mut servers) = (Vec::new(), Vec::new());
        let (mut udp, mut udp_numbers) = (Vec::new(), Vec::new());
        for (number, (scheme, listener)) in listeners.into_iter().enumerate() {
            addresses.push((scheme, listener.local_addr()));
            if scheme == Scheme::Udp {
                udp.push(listener);
                udp_numbers.push(number);
                continue;
            }
            let (arrive, event_fd) = (arrive.clone(), event_fd.clone());
            let consumer = move |peer: &Peer, bytes: &[u8]| {
                // Sending fails once the sink has stopped, and the stream is then not wanted.
                let _ = arrive.send((number, peer.address, bytes.to_vec()));
                event_fd.wake();
            };
            let state = ServerState::new(&Identity::generate(), generous_limits(timeout));
            servers.push(Driver::server(listener, state, consumer)?);
        }
        Ok(Self {
            receiver: Receiver::new(&udp, Io::Mmsg, event_fd)?,
            addresses,
            receive_buffer,
            udp,
            udp_numbers,
            streams,
            _servers: servers,
        })
    }

    /// Hands up to `max` waiting packets to `each`, and returns how many. Never blocks.
    pub(crate) fn receive(
        &mut self,
        max: usize,
        mut each: impl FnMut(Datagram),
    ) -> io::Result<usize> {
        let mut count = 0;
        // Streams get at most half, because their senders can wait, while datagrams that are left
        // waiting may be dropped.
        for (listener, source, bytes) in self.streams.try_iter().take(max.div_ceil(2)) {
            count += 1;
            each(Datagram {
                bytes: &bytes,
                oversized: false,
                source,
                listener,
            });
        }
        let datagrams = self.receiver.receive(max - count, |datagram| {
            let listener = self.udp_numbers[datagram.listener];
            each(Datagram {
                listener,
                ..datagram
            });
        })?;
        Ok(count + datagrams)
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.receiver.wait(timeout)
    }
}

/// Limits that turn no sender away. A sink is for counting, and all its senders may well be on one
/// host.
fn generous_limits(timeout: Duration) -> Limits {
    let limits = Limits::default();
    Limits {
        connections_per_unstaked_peer: limits.unstaked_connections,
        connections_per_minute: 60_000,
        handshake_timeout: timeout,
        stream_timeout: timeout,
        ..limits
    }
}
