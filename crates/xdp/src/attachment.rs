//! Putting the program and the sockets on an interface, and reading their counters.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::anyhow;

use crate::program::{self, Program};
use crate::queue::{Hook, Queue, QueueCounters};
use crate::sockets::{self, bind};
use crate::sys::bpf::{self, Map, MapKind};
use crate::{Interface, Options, Refusals};

/// A counter has a cache line, since each queue's is written by another CPU.
const COUNTER_SIZE: usize = 64;

/// Where the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In the driver, before the kernel has allocated anything for the frame.
    Driver,
    /// In the kernel's own receive path, which works for any device.
    Generic,
}

impl Mode {
    /// The name used in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Generic => "generic",
        }
    }
}

/// What became of the frames that the program took from one interface.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Handed on by a [`Queue`].
    pub received: u64,
    /// Dropped by the kernel, because a ring was full.
    pub ring_full: u64,
    /// Dropped for a wrong length or checksum.
    pub invalid: u64,
    /// Dropped by the program, for each listener in the order that they were given.
    pub refused: Vec<Refused>,
}

/// Datagrams from refused ranges.
#[derive(Clone, Copy, Debug, Default)]
pub struct Refused {
    /// How many there were.
    pub packets: u64,
    /// The bytes after their UDP headers.
    pub bytes: u64,
}

/// An interface that was given the program. The program stays until this and all of its
/// [`Queue`]s are dropped, or the process dies.
pub struct Attachment {
    /// Keeps the program attached, since it drops refused ranges even if no queue has a socket.
    _hook: Arc<Hook>,
    interface: Interface,
    /// Why the driver would not run the program.
    driver_error: Option<io::Error>,
    is_zero_copy: bool,
    listeners: usize,
    counters: Map,
    queues: Vec<Arc<QueueCounters>>,
}

impl Attachment {
    /// Takes the datagrams for those of `listeners` whose addresses are on `interface`. It uses
    /// driver mode where that works, and fails if another program is there.
    pub fn open(
        interface: &Interface,
        listeners: &[SocketAddr],
        refusals: &Refusals,
        options: Options,
    ) -> anyhow::Result<(Self, Vec<Queue>)> {
        let maps = Maps::new(interface, listeners)?;
        // Attaching makes many drivers restart their queues, so the steps that may fail come first.
        let sockets = sockets::open(interface, options)?;
        let attach = |mode| -> anyhow::Result<_> {
            let program = maps.load(interface, listeners, refusals, mode)?;
            let (index, in_driver) = (interface.link.index, mode == Mode::Driver);
            Ok(bpf::attach_xdp(program.as_fd(), index, in_driver))
        };
        let (link, driver_error) = match attach(Mode::Driver)? {
            Err(error) if !is_taken(&error) => (attach(Mode::Generic)?, Some(error)),
            link => (link, None),
        };
        let link = link.map_err(|error| explain_attach(interface, error))?;
        let hook = Arc::new(Hook::new(link, maps.sockets));

        let may_zero_copy = driver_error.is_none() && options.allows_zero_copy(interface);
        let mut queues = Vec::new();
        for (number, mut socket) in sockets {
            bind(&mut socket, interface, number, may_zero_copy)?;
            queues.push(Queue::new(socket, number, Arc::clone(&hook)).map_err(explain_bpf)?);
        }
        let attachment = Self {
            _hook: hook,
            interface: interface.clone(),
            driver_error,
            is_zero_copy: !queues.is_empty() && queues.iter().all(Queue::is_zero_copy),
            listeners: listeners.len(),
            counters: maps.counters,
            queues: queues.iter().map(Queue::counters).collect(),
        };
        Ok((attachment, queues))
    }

    /// Where it is.
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// How many queues have a socket.
    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    /// Where the program runs.
    pub fn mode(&self) -> Mode {
        match self.driver_error {
            None => Mode::Driver,
            Some(_) => Mode::Generic,
        }
    }

    /// What to tell the operator, if the driver would not run the program.
    pub fn mode_warning(&self) -> Option<String> {
        let (name, error) = (self.interface.name(), self.driver_error.as_ref()?);
        Some(format!(
            "XDP runs in generic mode on {name}, which is slower, since its driver answered: \
             {error}; some drivers need a smaller MTU or fewer queues"
        ))
    }

    /// Whether the device writes every queue's frames straight into our memory.
    pub fn is_zero_copy(&self) -> bool {
        self.is_zero_copy
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats {
            refused: vec![Refused::default(); self.listeners],
            ..Stats::default()
        };
        for queue in &self.queues {
            stats.received += queue.received.load(Relaxed);
            stats.invalid += queue.invalid.load(Relaxed);
            stats.ring_full += queue.ring_full();
        }
        // The program refuses on the reserved queues too.
        let mut keys = 0u32..;
        for _ in 0..self.interface.queues {
            for (refused, key) in stats.refused.iter_mut().zip(&mut keys) {
                let mut words = [[0; 8]; COUNTER_SIZE / 8];
                // The look-up cannot fail, since a BPF array has an entry for every key.
                let _ = self
                    .counters
                    .lookup(&key.to_ne_bytes(), words.as_flattened_mut());
                refused.packets += u64::from_ne_bytes(words[0]);
                refused.bytes += u64::from_ne_bytes(words[1]);
            }
        }
        stats
    }
}

/// Tries the steps of [`Attachment::open`] that leave the interfaces alone. Attaching a program
/// makes many drivers restart their queues, which loses other traffic.
pub fn probe(
    interfaces: &[Interface],
    listeners: &[SocketAddr],
    options: Options,
) -> anyhow::Result<()> {
    let (refusals, mut held) = (Refusals::new()?, Vec::new());
    for interface in interfaces {
        Maps::new(interface, listeners)?.load(interface, listeners, &refusals, Mode::Generic)?;
        // If another program is attached, its owner probably has the queues too. Binding is then
        // skipped, since `Interface::holder` explains the conflict better.
        let is_free = interface.holder().is_none();
        for (number, mut socket) in sockets::open(interface, options)? {
            if is_free {
                // Binding without zero-copy does not involve the driver, so it disturbs no traffic.
                bind(&mut socket, interface, number, false)?;
            }
            held.push(socket);
        }
    }
    Ok(())
}

/// The maps of one interface's program.
struct Maps {
    sockets: Map,
    counters: Map,
}

impl Maps {
    fn new(interface: &Interface, listeners: &[SocketAddr]) -> anyhow::Result<Self> {
        let map = |kind, size, entries| Map::new(kind, 4, size, entries).map_err(explain_bpf);
        let queues = interface.queues();
        Ok(Self {
            sockets: map(MapKind::XskMap, 4, queues)?,
            counters: map(MapKind::Array, COUNTER_SIZE, queues * listeners.len())?,
        })
    }

    fn load(
        &self,
        interface: &Interface,
        listeners: &[SocketAddr],
        refusals: &Refusals,
        mode: Mode,
    ) -> anyhow::Result<OwnedFd> {
        let program = Program {
            interface,
            listeners,
            refusals,
            sockets: &self.sockets,
            counters: &self.counters,
            // Partial checksums are safe on veth in driver mode: no wire can have damaged the
            // frames, and the peer splits GSO batches.
            takes_partial_checksums: mode == Mode::Driver && interface.link.kind == "veth",
        };
        bpf::load_xdp(program::NAME, &program.assemble()).map_err(explain_bpf)
    }
}

/// Whether attaching failed because there is a program, in either mode or on a device above.
fn is_taken(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST))
}

fn explain_attach(interface: &Interface, error: io::Error) -> anyhow::Error {
    if !is_taken(&error) {
        return explain_bpf(error);
    }
    let holder = interface.holder().map(|holder| holder.to_string());
    anyhow!(
        "it is held by {}, and an interface takes one program; stop that one, or use another interface",
        holder.unwrap_or("an XDP program on a device above it".into())
    )
}

pub(crate) fn explain_bpf(error: io::Error) -> anyhow::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM) => {
            "; XDP takes CAP_BPF, CAP_NET_ADMIN and CAP_NET_RAW, outside any user namespace, \
             and a seccomp filter must allow bpf"
        }
        Some(libc::EACCES) => "; older kernels also ask for CAP_PERFMON",
        Some(libc::EINVAL | libc::ENOSYS) => "; it needs Linux 6.1 or later, with BPF and AF_XDP",
        _ => "",
    };
    anyhow!("the bpf system call failed: {error}{advice}")
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;
    use std::time::Duration;

    use sigverify_testkit::{across_a_link, have_program, shell, wait_for};

    use super::*;

    fn listeners() -> [SocketAddr; 1] {
        ["10.9.0.1:9000".parse().unwrap()]
    }

    fn wire() -> Interface {
        Interface::find(&listeners()).unwrap().remove(0)
    }

    fn open() -> anyhow::Result<(Attachment, Vec<Queue>)> {
        let (refusals, options) = (Refusals::new()?, Options::new(0, 0, false));
        Attachment::open(&wire(), &listeners(), &refusals, options)
    }

    fn at_the_near_end(test: impl FnOnce() + Send) {
        across_a_link(|| (), |()| test());
    }

    #[test]
    fn a_probe_finds_another_socket_on_a_queue() {
        at_the_near_end(|| {
            let options = Options::new(0, 0, false);
            let (_, mut other) = sockets::open(&wire(), options).unwrap().remove(0);
            other.bind(wire().link.index, 0, false).unwrap();
            let error = probe(&[wire()], &listeners(), options).unwrap_err();
            assert!(error.to_string().contains("queue 0 of wire"), "{error}");

            drop(other);
            probe(&[wire()], &listeners(), options).unwrap();
            assert!(wire().holder().is_none());
            open().unwrap();
        });
    }

    #[test]
    fn a_program_in_the_other_mode_is_left_alone() {
        at_the_near_end(|| {
            let (wire, listeners, refusals) = (wire(), listeners(), Refusals::new().unwrap());
            let maps = Maps::new(&wire, &listeners).unwrap();
            let program = maps
                .load(&wire, &listeners, &refusals, Mode::Generic)
                .unwrap();
            let _link = bpf::attach_xdp(program.as_fd(), wire.link.index, false).unwrap();
            let holder = wire.holder().unwrap().to_string();
            let error = open().err().unwrap();
            assert!(error.to_string().contains(&holder), "{error}");
            assert_eq!(wire.holder().unwrap().to_string(), holder);
        });
    }

    #[test]
    fn zero_copy_is_not_tried_if_the_mtu_exceeds_a_frame() {
        at_the_near_end(|| {
            for (mtu, expected) in [(1500, true), (1770, true), (1771, false), (9000, false)] {
                shell(&format!("ip link set wire mtu {mtu}"));
                let options = Options::new(8 << 20, 0, true);
                assert_eq!(options.allows_zero_copy(&wire()), expected, "{mtu}");
            }
        });
    }

    #[test]
    fn no_frame_enters_a_ring_after_its_intake_has_stopped() {
        // GSO batches keep the program busy. 103 is UDP_SEGMENT.
        const FLOOD: &str = "import socket, time
out, end = socket.socket(type=socket.SOCK_DGRAM), time.time() + 60
out.setsockopt(socket.SOL_UDP, 103, 1000)
while time.time() < end: out.sendto(bytes(32000), ('10.9.0.1', 9000))";
        if !have_program("python3") {
            return;
        }
        let flood = || Command::new("python3").args(["-c", FLOOD]).spawn().unwrap();
        across_a_link(flood, |mut flood| {
            let drain = |queues: &mut [Queue]| -> usize {
                let counts = queues
                    .iter_mut()
                    .map(|queue| queue.receive(usize::MAX, |_| ()));
                counts.sum()
            };
            let late = [(); 8].map(|()| {
                let (_, mut queues) = open().unwrap();
                wait_for("a frame", || (drain(&mut queues) > 0).then_some(()));
                Queue::stop_intake(&mut queues).unwrap();
                drain(&mut queues);
                thread::sleep(Duration::from_millis(10));
                drain(&mut queues)
            });
            flood.kill().unwrap();
            flood.wait().unwrap();
            assert_eq!(late, [0; 8]);
        });
    }
}
