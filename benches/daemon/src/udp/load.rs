//! Both ends of the daemon: one thread that sends, and checks what comes back.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use sigverify_host::EventFd;
use sigverify_udp::{Io, Listener, Receiver, SendStatus, Sender};

use crate::workload::Workload;

/// The most packets in one send or receive.
pub const BURST: usize = 64;

/// Longer than the daemon lets a packet wait, so what has not come by then is lost.
const GIVE_UP: Duration = Duration::from_millis(1200);

/// Sends from 127.0.0.`host`. It keeps the order, since sorting by length would do
/// part of the daemon's work for it.
pub fn sender(host: u8, to: SocketAddr) -> anyhow::Result<Sender> {
    let source = Ipv4Addr::new(127, 0, 0, host).into();
    Ok(Sender::connect_from(Some(source), to, &Default::default())?.keeping_order())
}

/// A stall of the machine can fill the socket's buffer, so blocked packets are sent again.
pub fn send(sender: &mut Sender, packets: &[Vec<u8>]) -> anyhow::Result<()> {
    let (mut rest, mut blocked_since) = (packets, None);
    while !rest.is_empty() {
        let fates = sender.send(rest.iter().map(Vec::as_slice));
        let sent = fates.iter().take_while(|&&fate| fate == SendStatus::Sent);
        let sent = sent.count();
        let is_blocked = |&fate: &SendStatus| fate == SendStatus::Blocked;
        let only_blocked = fates[sent..].iter().all(is_blocked);
        ensure!(only_blocked, "a send failed: {:?}", sender.take_error());
        rest = &rest[sent..];
        if !rest.is_empty() {
            let since = blocked_since.get_or_insert_with(Instant::now);
            ensure!(since.elapsed() < GIVE_UP, "the send buffer stayed full");
            thread::yield_now();
        }
    }
    Ok(())
}

/// Packets that fall due at a steady rate.
pub struct Stream<'a> {
    pub sender: Sender,
    pub packets: &'a [Vec<u8>],
    pub rate: f64,
    pub sent: usize,
}

impl<'a> Stream<'a> {
    pub fn new(sender: Sender, packets: &'a [Vec<u8>], rate: f64) -> Self {
        Self {
            sender,
            packets,
            rate,
            sent: 0,
        }
    }

    /// Sends a burst of those that are due, and returns their positions.
    pub fn send_due(&mut self, elapsed: Duration) -> anyhow::Result<Range<usize>> {
        let due = (elapsed.as_secs_f64() * self.rate) as usize;
        let burst = self.sent..due.clamp(self.sent, self.packets.len().min(self.sent + BURST));
        if !burst.is_empty() {
            send(&mut self.sender, &self.packets[burst.clone()])?;
        }
        self.sent = burst.end;
        Ok(burst)
    }
}

/// The validator's place: a plain socket, without GRO.
pub struct Sink<'a> {
    listener: Listener,
    receiver: Receiver,
    workload: &'a Workload,
    arrived: Vec<bool>,
    /// How many packets may be under way: enough for full batches, but no more than a
    /// socket holds on this host, or than a slow CPU verifies before they expire.
    pub window: usize,
}

/// Runs at the highest rate that loses nothing.
#[derive(Default)]
pub struct Saturated {
    sent: usize,
    arrived: usize,
    /// Each run counts from its first send to its last arrival.
    time: Duration,
}

impl Saturated {
    /// Distinct packets a second.
    pub fn rate(&self) -> f64 {
        self.arrived as f64 / self.time.as_secs_f64()
    }

    pub fn lost_share(&self) -> f64 {
        1.0 - self.arrived as f64 / self.sent as f64
    }
}

/// A run at a fixed rate.
pub struct Paced {
    /// Seconds from send to arrival, in ascending order; infinite for a lost packet.
    pub latencies: Vec<f64>,
    /// The share of the packets asked for that were sent in time.
    pub pace_kept: f64,
}

impl Paced {
    pub fn quantile(&self, share: f64) -> f64 {
        self.latencies[((self.latencies.len() - 1) as f64 * share).ceil() as usize]
    }

    pub fn arrived_share(&self) -> f64 {
        let arrived = self
            .latencies
            .partition_point(|seconds| seconds.is_finite());
        arrived as f64 / self.latencies.len() as f64
    }
}

impl<'a> Sink<'a> {
    pub fn new(workload: &'a Workload) -> anyhow::Result<Self> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &Default::default())?;
        let longest = workload.packets.iter().map(Vec::len).max();
        let footprint = (longest.unwrap_or(0) + 512).next_power_of_two();
        let fit = listener.receive_buffer() / footprint;
        Ok(Self {
            window: fit.clamp(16, 2048 / workload.signatures_each),
            receiver: Receiver::new(std::slice::from_ref(&listener), Io::Mmsg, EventFd::new()?)?,
            listener,
            arrived: vec![false; workload.packets.len()],
            workload,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// Takes up to `max` packets, and tells `each` the position of those that came
    /// for the first time. Anything but a valid packet of the workload is an error.
    pub fn take(&mut self, max: usize, mut each: impl FnMut(usize)) -> anyhow::Result<usize> {
        let mut all_valid = true;
        let count = self.receiver.receive(max, |datagram| {
            match self.workload.position(datagram.bytes) {
                Some(position) if std::mem::replace(&mut self.arrived[position], true) => {}
                Some(position) => each(position),
                None => all_valid = false,
            }
        })?;
        ensure!(all_valid, "the daemon forwarded an invalid packet");
        Ok(count)
    }

    /// Sends `positions` with a window of them under way, so that the daemon always
    /// has a backlog but never has to shed. The run is added to `total`.
    pub fn saturate(
        &mut self,
        sender: &mut Sender,
        positions: Range<usize>,
        total: &mut Saturated,
    ) -> anyhow::Result<()> {
        let packets = &self.workload.packets[positions.clone()];
        let window = self.window;
        let burst = BURST.min(window / 2);
        let start = Instant::now();
        let (mut sent, mut arrived, mut last_arrival) = (0, 0, start);
        while arrived < packets.len() && last_arrival.elapsed() < GIVE_UP {
            let before = (sent, arrived);
            if sent < packets.len() && sent - arrived + burst <= window {
                let end = packets.len().min(sent + burst);
                send(sender, &packets[sent..end])?;
                sent = end;
            }
            self.take(4 * BURST, |position| {
                arrived += usize::from(positions.contains(&position));
            })?;
            if arrived > before.1 {
                last_arrival = Instant::now();
            } else if sent == before.0 {
                // Not a spin, as the load may have to share a core.
                thread::sleep(Duration::from_micros(100));
            }
        }
        total.sent += packets.len();
        total.arrived += arrived;
        total.time += last_arrival - start;
        Ok(())
    }

    /// Sends `positions` at `rate`, beside a flood if there is one, and times all but
    /// the first `warm_up` of them.
    pub fn pace(
        &mut self,
        sender: Sender,
        positions: Range<usize>,
        rate: f64,
        warm_up: usize,
        mut flood: Option<Stream>,
    ) -> anyhow::Result<Paced> {
        let total = positions.len();
        let mut honest = Stream::new(sender, &self.workload.packets[positions.clone()], rate);
        let mut sent_at = vec![Duration::ZERO; total];
        let mut latencies = vec![f64::INFINITY; total];
        let (mut arrived, mut pace_kept) = (0, None);
        let planned = Duration::from_secs_f64(total as f64 / rate);
        let start = Instant::now();
        while arrived < total
            && (honest.sent < total || start.elapsed() < sent_at[total - 1] + GIVE_UP)
        {
            let now = start.elapsed();
            sent_at[honest.send_due(now)?].fill(now);
            if let Some(flood) = &mut flood {
                flood.send_due(now)?;
            }
            if now >= planned {
                let kept =
                    |stream: &Stream| stream.sent as f64 / (stream.rate * planned.as_secs_f64());
                let flood_kept = flood.as_ref().map_or(1.0, kept);
                pace_kept.get_or_insert(kept(&honest).min(flood_kept));
            }
            self.take(BURST, |position| {
                // Otherwise it is a straggler of an earlier run.
                if let Some(index) = position.checked_sub(positions.start) {
                    latencies[index] = (start.elapsed() - sent_at[index]).as_secs_f64();
                    arrived += 1;
                }
            })?;
        }
        latencies.drain(..warm_up);
        latencies.sort_by(f64::total_cmp);
        Ok(Paced {
            latencies,
            pace_kept: pace_kept.context("the run ended before it was due to")?,
        })
    }
}
