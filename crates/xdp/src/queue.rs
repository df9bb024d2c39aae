//! Reading one receive queue.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rustix::net::sockopt::xdp_statistics;
use rustix::thread::{MembarrierCommand, membarrier};

use crate::Datagram;
use crate::sys::bpf::Map;
use crate::sys::socket::Socket;

/// An attached program, and the map in which it finds the sockets.
pub(crate) struct Hook {
    /// The kernel detaches the program when this is closed, however the process ends.
    _link: OwnedFd,
    sockets: Map,
}

impl Hook {
    pub(crate) fn new(link: OwnedFd, sockets: Map) -> Self {
        Self {
            _link: link,
            sockets,
        }
    }
}

/// One queue's counts, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct QueueCounters {
    pub received: AtomicU64,
    pub invalid: AtomicU64,
    /// The kernel's count when it was last read, which outlasts the socket.
    ring_full: AtomicU64,
    socket: Weak<OwnedFd>,
}

impl QueueCounters {
    /// The frames dropped for lack of room. The kernel counts a full receive ring and an empty fill
    /// ring separately, so this adds the two.
    pub(crate) fn ring_full(&self) -> u64 {
        if let Some(Ok(kernel)) = self.socket.upgrade().map(xdp_statistics) {
            let count = kernel.rx_dropped + kernel.rx_ring_full.unwrap_or(0);
            self.ring_full.fetch_max(count, Relaxed);
        }
        self.ring_full.load(Relaxed)
    }
}

/// The AF_XDP socket of one receive queue. Its descriptor is readable while frames wait.
pub struct Queue {
    // Fields drop in order, and this one is first so that the program is gone before the last
    // socket is.
    hook: Arc<Hook>,
    socket: Socket,
    number: u32,
    counters: Arc<QueueCounters>,
}

impl Queue {
    /// From now on, the program sends this queue's datagrams to `socket`.
    pub(crate) fn new(socket: Socket, number: u32, hook: Arc<Hook>) -> io::Result<Self> {
        let descriptor = socket.descriptor().as_raw_fd();
        hook.sockets
            .update(&number.to_ne_bytes(), &descriptor.to_ne_bytes())?;
        let counters = Arc::new(QueueCounters {
            socket: Arc::downgrade(socket.descriptor()),
            ..QueueCounters::default()
        });
        Ok(Self {
            hook,
            socket,
            number,
            counters,
        })
    }

    pub(crate) fn counters(&self) -> Arc<QueueCounters> {
        Arc::clone(&self.counters)
    }

    pub(crate) fn is_zero_copy(&self) -> bool {
        self.socket.is_zero_copy()
    }

    /// Takes up to `max` waiting frames, lends the valid ones' datagrams to `each`, and returns
    /// how many frames there were. Never blocks.
    #[inline]
    pub fn receive(&mut self, max: usize, mut each: impl FnMut(Datagram<'_>)) -> usize {
        let mut invalid = 0;
        let frames = self
            .socket
            .receive(max, |frame| match Datagram::parse(frame) {
                Some(datagram) => each(datagram),
                None => invalid += 1,
            });
        if frames > 0 {
            self.counters
                .received
                .fetch_add(frames as u64 - invalid, Relaxed);
            self.counters.invalid.fetch_add(invalid, Relaxed);
        }
        frames
    }

    /// Leaves these queues' datagrams to the kernel from now on. [`Self::receive`] still
    /// delivers those that are in the rings. It blocks for some milliseconds.
    pub fn stop_intake(queues: &mut [Self]) -> io::Result<()> {
        for queue in queues {
            queue.hook.sockets.delete(&queue.number.to_ne_bytes())?;
        }
        // A frame that the program took shows in the ring only when the driver's poll ends. This
        // waits for an RCU grace period, which outlasts that. A `nohz_full` kernel refuses it.
        let _ = membarrier(MembarrierCommand::Global);
        Ok(())
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.descriptor().as_fd()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // The kernel's count of drops goes with the socket, so save it now.
        self.counters.ring_full();
    }
}
