//! The AF_XDP sockets of an interface: which queues get one, how large it is, and opening it.

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::anyhow;

use crate::Interface;
use crate::sys::socket::{FRAME_SIZE, MAX_FRAME, Socket};

/// How long to wait for a dead process's queues and locked memory, which the kernel frees in the
/// background.
const RELEASE_TIME: Duration = Duration::from_secs(3);

/// With zero-copy the driver takes its buffers from us, for other traffic too. A ring of this
/// size has enough spare frames beside it to keep a driver going.
const MIN_ZERO_COPY_RING: usize = 4096;

/// What a frame has beyond the MTU: Ethernet's header, a VLAN tag and the check sequence.
const FRAME_OVERHEAD: usize = 14 + 4 + 4;

/// How to set the sockets up.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many frames can wait in each queue's ring; a power of two.
    ring: usize,
    reserved_queues: u32,
    zero_copy: bool,
}

impl Options {
    /// A queue takes one AF_XDP socket. Agave sends through one on queue 0 by default, and
    /// panics at its start if that queue is taken.
    pub const DEFAULT_RESERVED_QUEUES: u32 = 1;

    /// For rings that hold about `ring_bytes` each. Each interface's first `reserved_queues` get
    /// no socket, and with `zero_copy` the others use that where the driver can.
    pub fn new(ring_bytes: usize, reserved_queues: u32, zero_copy: bool) -> Self {
        Self {
            ring: 1 << (ring_bytes / FRAME_SIZE).clamp(64, 1 << 18).ilog2(),
            reserved_queues,
            zero_copy,
        }
    }

    /// The numbers of the queues that get a socket.
    pub fn queues(&self, interface: &Interface) -> Range<u32> {
        self.reserved_queues..interface.queues
    }

    /// What to tell the operator, if that leaves none.
    pub fn queue_warning(&self, interface: &Interface) -> Option<String> {
        self.queues(interface).is_empty().then(|| {
            format!(
                "every queue of {} is reserved for a validator, so XDP only drops refused ranges \
                 there; add queues with `ethtool -L`, or set udp.xdp_reserved_queues = 0 if no \
                 validator runs on this host",
                interface.name()
            )
        })
    }

    /// How many frames can wait in each queue's ring.
    pub fn ring_frames(&self) -> usize {
        self.ring
    }

    /// The bytes of locked memory that each queue takes.
    pub fn memory(&self) -> usize {
        (self.ring + self.spare_frames()) * FRAME_SIZE
    }

    /// The frames beyond the ring's size. They can never all wait in the ring, so a zero-copy
    /// driver still has buffers when the reader stalls.
    fn spare_frames(&self) -> usize {
        match self.ring {
            MIN_ZERO_COPY_RING.. if self.zero_copy => self.ring / 2,
            _ => 0,
        }
    }

    /// Whether zero-copy is safe on this interface. With it, some drivers drop every frame that is
    /// too long for our buffers, whoever the frame is for.
    pub(crate) fn allows_zero_copy(&self, interface: &Interface) -> bool {
        self.spare_frames() > 0 && interface.link.mtu as usize + FRAME_OVERHEAD <= MAX_FRAME
    }
}

/// Opens a socket for each queue that is not reserved, and returns each with its queue's number.
pub(crate) fn open(interface: &Interface, options: Options) -> anyhow::Result<Vec<(u32, Socket)>> {
    let queues = options.queues(interface);
    queues
        .map(|number| Ok((number, socket(options)?)))
        .collect()
}

fn socket(options: Options) -> anyhow::Result<Socket> {
    let open = || Socket::new(options.ring, options.spare_frames());
    retry_on(libc::ENOBUFS, open).map_err(|error| {
        let advice = match error.raw_os_error() {
            Some(libc::EPERM) => "; it takes CAP_NET_RAW".into(),
            Some(libc::EAFNOSUPPORT) => {
                "; the kernel lacks CONFIG_XDP_SOCKETS, or a systemd unit does not allow AF_XDP"
                    .into()
            }
            Some(libc::ENOBUFS) => format!(
                "; each queue locks {} KiB, so grant CAP_IPC_LOCK or raise `ulimit -l`",
                options.memory() >> 10
            ),
            _ => String::new(),
        };
        anyhow!("cannot make an AF_XDP socket: {error}{advice}")
    })
}

pub(crate) fn bind(
    socket: &mut Socket,
    interface: &Interface,
    queue: u32,
    may_zero_copy: bool,
) -> anyhow::Result<()> {
    let name = interface.name();
    let bind = || socket.bind(interface.link.index, queue, may_zero_copy);
    retry_on(libc::EBUSY, bind).map_err(|error| match error.raw_os_error() {
        Some(libc::EBUSY) => anyhow!(
            "another process has an AF_XDP socket on queue {queue} of {name}, and `sudo ss --xdp \
             -p` shows which; if it is Agave, set udp.xdp_reserved_queues to the number of its \
             --xdp-cpu-cores, which is 1 by default"
        ),
        _ => anyhow!("cannot bind an AF_XDP socket to queue {queue} of {name}: {error}"),
    })
}

fn retry_on<T>(errno: i32, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + RELEASE_TIME;
    loop {
        match attempt() {
            Err(error) if error.raw_os_error() == Some(errno) && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}
