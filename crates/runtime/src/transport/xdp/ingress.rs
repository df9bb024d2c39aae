//! An ingest thread's share of the receive queues, and of the sockets behind them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::task::Waker;
use std::time::{Duration, Instant};

use sigverify_pipeline::{Arrival, Clock, Intake, Nanos};
use sigverify_quic::Sleep;
use sigverify_xdp::Queue;

use crate::transport::Ingress;
use crate::transport::udp::{BURST, UdpIngress};
use crate::{OpenListener, Scheme, Spec};

/// How often a busy thread reads sockets that were empty. Each look is a system call, and only
/// fragments, local senders and the reserved queues come that way.
const SOCKET_INTERVAL: Nanos = 200_000;

/// Waking for a frame costs many times more than reading it. So above this many frames in a
/// [`RATE_WINDOW`], an idle thread sleeps on a timer and lets them gather, as NAPI does.
const COALESCE_ABOVE: usize = 100;
const RATE_WINDOW: Nanos = 1_000_000;
const COALESCE_TIME: Duration = Duration::from_micros(200);

/// Frames on a 10 Gbps link come no closer together than this.
const FRAME_INTERVAL: Duration = Duration::from_nanos(67);

pub(in crate::transport) struct XdpIngress {
    queues: Vec<Queue>,
    /// Each UDP listener's address and number.
    listeners: Vec<(SocketAddr, usize)>,
    /// The ordinary sockets, which get what the XDP program leaves to the kernel.
    sockets: UdpIngress,
    sockets_due: Nanos,
    is_closed: bool,
    rate: FrameRate,
    /// [`COALESCE_TIME`], or less if a ring could fill in that time.
    coalesce_time: Duration,
}

/// Whether frames are coming fast enough to coalesce.
#[derive(Default)]
struct FrameRate {
    window_start: Nanos,
    frames: usize,
    is_high: bool,
}

impl FrameRate {
    fn add(&mut self, frames: usize, now: Nanos) {
        self.frames += frames;
        let elapsed = now.saturating_sub(self.window_start);
        if elapsed >= RATE_WINDOW {
            *self = Self {
                window_start: now,
                frames: 0,
                is_high: self.frames as u64 * RATE_WINDOW > COALESCE_ABOVE as u64 * elapsed,
            };
        }
    }
}

impl XdpIngress {
    /// `sockets` must receive with `recvmmsg`, since this ingress does the waiting itself.
    pub(crate) fn new(
        spec: &Spec,
        listeners: &[OpenListener],
        queues: Vec<Queue>,
        sockets: UdpIngress,
    ) -> Self {
        let listener = |number: usize| {
            let address = listeners[number].endpoint().address;
            let plain = SocketAddr::new(address.ip().to_canonical(), address.port());
            (plain, number)
        };
        let ring = spec.xdp_options.ring_frames() as u32;
        Self {
            queues,
            listeners: spec.listeners_of(Scheme::Udp).map(listener).collect(),
            sockets,
            sockets_due: 0,
            is_closed: false,
            rate: FrameRate::default(),
            coalesce_time: COALESCE_TIME.min(FRAME_INTERVAL * ring),
        }
    }

    /// Takes a burst from each queue, and returns the total and the largest.
    fn receive_bursts(&mut self, intake: &mut Intake, now: Nanos) -> (usize, usize) {
        let (mut total, mut largest) = (0, 0);
        for queue in &mut self.queues {
            let count = queue.receive(BURST, |datagram| {
                let mut listeners = self.listeners.iter();
                // The XDP program takes only datagrams for the listeners, so one of them always
                // matches.
                if let Some(&(_, listener)) = listeners.find(|(at, _)| *at == datagram.destination)
                {
                    let arrival = Arrival {
                        bytes: datagram.bytes,
                        oversized: false,
                        address: datagram.source.ip(),
                        port: datagram.source.port(),
                        identity: None,
                        listener,
                    };
                    intake.accept(&arrival, now);
                }
            });
            (total, largest) = (total + count, largest.max(count));
        }
        (total, largest)
    }
}

impl Ingress for XdpIngress {
    fn waker(&self) -> Waker {
        self.sockets.waker()
    }

    fn io(&self) -> Option<&'static str> {
        Some("xdp")
    }

    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize> {
        let (mut total, mut now) = (0, 0);
        for _ in 0..self.sockets.bursts {
            now = clock.now();
            let (count, largest) = self.receive_bursts(intake, now);
            total += count;
            if largest < BURST {
                break;
            }
        }
        self.rate.add(total, now);
        if now < self.sockets_due {
            return Ok(total);
        }
        let count = self.sockets.receive(intake, clock)?;
        self.sockets_due = if count == 0 { now + SOCKET_INTERVAL } else { 0 };
        Ok(total + count)
    }

    fn wait(&mut self, sleep: Sleep) -> io::Result<()> {
        let UdpIngress { event, sockets, .. } = &self.sockets;
        if self.rate.is_high || self.is_closed {
            event.wait(sleep.timeout().min(self.coalesce_time));
            return Ok(());
        }
        let rings = self.queues.iter().map(AsFd::as_fd);
        let watched = sockets.iter().map(AsFd::as_fd).chain(rings);
        let on_readable = |position| {
            if position < sockets.len() {
                self.sockets_due = 0;
            }
        };
        let slept = event.sleep_in(|| event.poll(watched, sleep.timeout(), on_readable));
        slept.unwrap_or(Ok(()))
    }

    fn close(&mut self, mut intake: Option<&mut Intake>, clock: Instant) -> io::Result<()> {
        self.is_closed = true;
        // The sockets may not have been read since the signal to stop.
        if let Some(intake) = &mut intake {
            self.sockets.receive(intake, clock)?;
        }
        self.sockets.close(intake, clock)?;
        Queue::stop_intake(&mut self.queues)
    }
}
