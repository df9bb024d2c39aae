//! Replaying over UDP.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::bail;
use sigverify_traffic::Packet;
use sigverify_udp::{SendOptions, SendStatus, Sender};

use super::SendCounts;
use crate::commands::interrupt::Interrupt;
use crate::config::count;

/// How long the network may take nothing before the replay gives up.
const MAX_BLOCKED: Duration = Duration::from_secs(5);

/// The kernel does not signal that a device's queue has room again, so the replay polls.
const RETRY_INTERVAL: Duration = Duration::from_micros(200);

/// Senders beyond this many are spread by a hash, so that memory stays flat.
const TRACKED_SENDERS: usize = 65_536;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Spread the recorded senders over this many sockets [default: one for each --from]
    ///
    /// Each sender keeps to one socket. Packets with no recorded sender take turns.
    /// With QUIC these are connections, and all packets take turns.
    #[arg(long, value_name = "N", value_parser = count::up_to::<1000>)]
    pub sockets: Option<u16>,

    /// Send from this local address; repeat it to spread the sockets over several
    ///
    /// A daemon tells sources apart by address, not by port. All of 127.0.0.0/8 is local.
    #[arg(long, value_name = "IP")]
    pub from: Vec<IpAddr>,

    /// Send each packet on its own, so that a capture on this host shows it; slower
    #[arg(long)]
    no_gso: bool,
}

/// Sockets to one destination.
pub(crate) struct UdpTransport {
    sockets: Vec<Socket>,
    socket_of_sender: HashMap<SocketAddr, usize>,
    next_socket: usize,
    interrupt: Interrupt,
}

struct Socket {
    sender: Sender,
    /// Positions in the batch of the packets that this socket has yet to send.
    unsent: Vec<usize>,
}

impl UdpTransport {
    pub(crate) fn connect(
        destination: SocketAddr,
        options: &Options,
        interrupt: Interrupt,
    ) -> anyhow::Result<Self> {
        let send_options = SendOptions {
            gso: !options.no_gso,
            ..SendOptions::default()
        };
        let count = options
            .sockets
            .map_or(options.from.len().max(1), usize::from);
        let mut sources = options.from.iter().copied().cycle();
        let open = |_| {
            let sender = Sender::connect_from(sources.next(), destination, &send_options)?;
            Ok(Socket {
                sender: sender.keeping_order(),
                unsent: Vec::new(),
            })
        };
        Ok(Self {
            sockets: (0..count).map(open).collect::<io::Result<_>>()?,
            socket_of_sender: HashMap::new(),
            next_socket: 0,
            interrupt,
        })
    }

    /// Sends the batch, waiting for room if need be.
    pub(crate) fn send(&mut self, batch: &[Packet], counts: &mut SendCounts) -> anyhow::Result<()> {
        self.sockets
            .iter_mut()
            .for_each(|socket| socket.unsent.clear());
        for (position, packet) in batch.iter().enumerate() {
            let socket = self.socket_for(packet.source);
            self.sockets[socket].unsent.push(position);
        }
        for socket in &mut self.sockets {
            let mut blocked_since = None;
            while !socket.unsent.is_empty() {
                if socket.offer(batch, counts) {
                    blocked_since = None;
                } else if self.interrupt.is_raised() {
                    socket.unsent.clear();
                } else if blocked_since.get_or_insert_with(Instant::now).elapsed() > MAX_BLOCKED {
                    bail!("the network has taken no packet for {MAX_BLOCKED:?}; is the link down?");
                } else {
                    thread::sleep(RETRY_INTERVAL);
                }
            }
        }
        Ok(())
    }

    /// Collects the ICMP errors, which arrive after their packets were sent.
    pub(crate) fn finish(self, counts: &mut SendCounts) {
        for Socket { mut sender, .. } in self.sockets {
            sender.collect_icmp_error();
            if sender.stats().icmp_errors > 0 {
                counts.icmp_error = sender.take_error().or(counts.icmp_error.take());
            }
        }
    }

    fn socket_for(&mut self, sender: Option<SocketAddr>) -> usize {
        let count = self.sockets.len();
        if count == 1 {
            return 0;
        }
        if let Some(sender) = sender {
            if let Some(&socket) = self.socket_of_sender.get(&sender) {
                return socket;
            }
            if self.socket_of_sender.len() == TRACKED_SENDERS {
                return self.socket_of_sender.hasher().hash_one(sender) as usize % count;
            }
            self.socket_of_sender.insert(sender, self.next_socket);
        }
        let socket = self.next_socket;
        self.next_socket = (socket + 1) % count;
        socket
    }
}

impl Socket {
    /// Sends what the kernel has room for, and returns whether that was anything.
    fn offer(&mut self, batch: &[Packet], counts: &mut SendCounts) -> bool {
        let bytes = |position: usize| batch[position].bytes.as_slice();
        let (offered, failed_before) = (self.unsent.len(), counts.failed);
        let fates = self.sender.send(self.unsent.iter().copied().map(bytes));
        let mut fates = fates.iter();
        self.unsent.retain(|&position| {
            match fates.next() {
                Some(SendStatus::Sent) => {
                    counts.packets += 1;
                    counts.bytes += bytes(position).len() as u64;
                }
                Some(SendStatus::Failed) => counts.failed += 1,
                Some(SendStatus::Blocked) | None => return true,
            }
            false
        });
        if counts.failed > failed_before {
            counts.failure = self.sender.take_error();
        }
        self.unsent.len() < offered
    }
}
