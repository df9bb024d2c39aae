//! An ingest thread's share of the UDP listeners.

use std::io;
use std::task::Waker;
use std::time::Instant;

use anyhow::Context;
use sigverify_host::EventFd;
use sigverify_pipeline::{Arrival, Clock, Intake};
use sigverify_quic::Sleep;
use sigverify_udp::{Io, Listener, Receiver};

use crate::transport::Ingress;
use crate::{OpenListener, Scheme, Spec, Warning};

/// Datagrams taken from the kernel at one reading of the clock.
pub(super) const BURST: usize = 64;

/// The most bursts between two batches on a thread that is also a worker. The kernel
/// drops without regard to the source, so emptying the sockets comes first; but a flood
/// must leave some time for verifying.
const BURSTS_PER_BATCH: usize = 16;

pub(super) struct UdpIngress {
    receiver: Receiver,
    pub sockets: Vec<Listener>,
    /// The listener's number for each of the sockets.
    listeners: Vec<usize>,
    pub event: EventFd,
    io: Io,
    /// The most bursts that one call of [`Ingress::receive`] takes.
    pub bursts: usize,
}

impl UdpIngress {
    pub(crate) fn new(
        spec: &Spec,
        listeners: &[OpenListener],
        thread: usize,
        has_worker: bool,
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Self> {
        let threads = spec.layout.ingest_threads(Scheme::Udp);
        let shared_out = spec.listeners_of(Scheme::Udp).flat_map(|number| {
            share(listeners[number].sockets(), thread, threads).map(move |socket| (number, socket))
        });
        let (listeners, sockets): (_, Vec<_>) = shared_out.unzip();
        let event = EventFd::new().context("cannot make an eventfd")?;
        let open = |io| Receiver::new(&sockets, io, event.clone()).map(|receiver| (receiver, io));
        let opened = match open(spec.io) {
            Err(cause) if spec.io == Io::Uring && spec.io_may_fall_back => {
                warnings.push(format!(
                    "receiving with recvmmsg where io_uring could not be set up: {cause}"
                ));
                open(Io::Mmsg)
            }
            result => result,
        };
        let (receiver, io) = opened.context("cannot start receiving")?;
        Ok(Self {
            receiver,
            sockets,
            listeners,
            event,
            io,
            bursts: if has_worker { BURSTS_PER_BATCH } else { 1 },
        })
    }
}

/// The sockets for one of `threads`. If there are too few to go round, threads share them.
fn share(sockets: &[Listener], thread: usize, threads: usize) -> impl Iterator<Item = Listener> {
    let first = thread % sockets.len();
    sockets[first..].iter().step_by(threads).cloned()
}

impl Ingress for UdpIngress {
    fn waker(&self) -> Waker {
        self.event.waker()
    }

    fn io(&self) -> Option<&'static str> {
        Some(self.io.name())
    }

    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize> {
        let mut total = 0;
        for _ in 0..self.bursts {
            let now = clock.now();
            let count = self.receiver.receive(BURST, |datagram| {
                let arrival = Arrival {
                    bytes: datagram.bytes,
                    oversized: datagram.oversized,
                    address: datagram.source.ip(),
                    port: datagram.source.port(),
                    identity: None,
                    listener: self.listeners[datagram.listener],
                };
                intake.accept(&arrival, now);
            })?;
            total += count;
            if count < BURST {
                break;
            }
        }
        Ok(total)
    }

    fn wait(&mut self, sleep: Sleep) -> io::Result<()> {
        self.receiver.wait(sleep.timeout())
    }

    fn close(&mut self, _: Option<&mut Intake>, _: Instant) -> io::Result<()> {
        self.receiver.stop_intake()
    }
}
