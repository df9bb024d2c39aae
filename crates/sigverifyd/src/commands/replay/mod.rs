//! `sigverifyd replay`: send recorded packets to a daemon or a validator.

mod feed;
mod quic;
mod schedule;
mod udp;

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{bail, ensure};
use indicatif::{HumanBytes, HumanCount};
use sigverify_traffic::Packet;

use super::input::{self, InputArgs};
use super::interrupt::Interrupt;
use super::output::note;
use super::progress::Progress;
use crate::config::count;
use crate::config::url::{Scheme, Url};
use feed::{Feed, Next};
use schedule::{Rate, Schedule, UNTIMED_RATE};

/// Packets that are due leave together, up to this many.
const BATCH: usize = 256;

/// A replay catches up on a delay up to this. A longer one shifts the schedule, to avoid a burst.
const MAX_LATENESS: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// Where to send: quic://HOST:PORT, udp://HOST:PORT, or just HOST:PORT for UDP
    #[arg(long, value_name = "URL")]
    to: Url,

    /// Packets a second (500, 50k, 1.5M), `max`, or `recorded`
    ///
    /// `recorded` keeps a capture's timing. Text has none, and goes at 5,000 a second.
    #[arg(long, default_value = "recorded")]
    rate: Rate,

    /// Shorten recorded pauses to this
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    max_pause: Duration,

    /// Send the input again and again, or with --loop=N, N times in all
    #[arg(long = "loop", value_name = "N", require_equals = true, value_parser = count::parse::<NonZero<u64>>)]
    passes: Option<Option<NonZero<u64>>>,

    /// Stop after this many packets
    #[arg(long, value_name = "N", value_parser = count::parse::<u64>)]
    count: Option<u64>,

    /// Stop after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    /// The keypair file to present over QUIC [default: a new key]
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,

    #[command(flatten)]
    udp: udp::Options,
}

enum Transport {
    Udp(udp::UdpTransport),
    Quic(quic::QuicTransport),
}

impl Transport {
    fn connect(args: &Args, to: SocketAddr, interrupt: Interrupt) -> anyhow::Result<Self> {
        for source in &args.udp.from {
            ensure!(
                source.is_ipv4() == to.ip().to_canonical().is_ipv4(),
                "--from {source} and --to {to} must both be IPv4 or both IPv6"
            );
        }
        let identity = args.identity.as_deref();
        match args.to.scheme() {
            Scheme::Quic => {
                quic::QuicTransport::connect(to, &args.udp, identity, interrupt).map(Self::Quic)
            }
            _ => {
                ensure!(identity.is_none(), "--identity needs a quic:// destination");
                udp::UdpTransport::connect(to, &args.udp, interrupt).map(Self::Udp)
            }
        }
    }

    fn send(&mut self, batch: &[Packet], counts: &mut SendCounts) -> anyhow::Result<()> {
        match self {
            Self::Udp(transport) => transport.send(batch, counts),
            Self::Quic(transport) => transport.send(batch, counts),
        }
    }

    fn finish(self, counts: &mut SendCounts) {
        match self {
            Self::Udp(transport) => transport.finish(counts),
            Self::Quic(transport) => transport.finish(counts),
        }
    }
}

/// What a transport did with the packets.
#[derive(Default)]
struct SendCounts {
    packets: u64,
    bytes: u64,
    failed: u64,
    /// The cause of the latest failure.
    failure: Option<io::Error>,
    /// An ICMP error that came back for packets that had been sent.
    icmp_error: Option<io::Error>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let passes = args
        .passes
        .map_or(1, |passes| passes.map_or(u64::MAX, NonZero::get));
    // In `--loop 3`, clap takes the number for a file, because `--loop FILE` is valid too.
    if args.passes == Some(None)
        && let Some(number) = args
            .input
            .missing_files()
            .find(|name| count::parse::<u64>(name).is_ok())
    {
        bail!(
            "there is no file {number:?}; to send the input {number} times, type --loop={number}"
        );
    }
    let destination = args.to.destination()?;
    let feed = Feed::open(&args.input, passes)?;
    let interrupt = Interrupt::catch()?;
    let transport = Transport::connect(&args, destination, interrupt.clone())?;
    if passes > 1 {
        note(format_args!(
            "warning: a daemon drops repeats unverified (for 2 s, by default), so a short loop \
             measures only its duplicate filter; for fresh traffic, pipe `sigverifyd gen` into \
             `sigverifyd replay -`"
        ));
    }

    let size = feed.extent().map(|(_, size)| size);
    let mut replay = Replay {
        progress: match size {
            Some(_) if passes == 1 && args.count.is_none() => {
                ProgressUnit::Bytes(Progress::bytes(size))
            }
            _ => ProgressUnit::Packets(Progress::packets(args.count)),
        },
        feed,
        schedule: Schedule::new(args.rate, args.max_pause),
        transport,
        batch: Vec::with_capacity(BATCH),
        counts: SendCounts::default(),
        start: None,
        now: Duration::ZERO,
        time_lost: Duration::ZERO,
        interrupt,
        args: &args,
    };
    // What was read before an error still goes out, and is accounted for.
    let result = replay.send_all().and(replay.flush());
    let failed = replay.report(result.is_ok());
    result.map(|()| ExitCode::from(u8::from(failed)))
}

enum ProgressUnit {
    Bytes(Progress),
    Packets(Progress),
}

struct Replay<'a> {
    args: &'a Args,
    feed: Feed<'a>,
    schedule: Schedule,
    transport: Transport,
    batch: Vec<Packet>,
    counts: SendCounts,
    /// When the first packet was read.
    start: Option<Instant>,
    /// The time since `start`, cached because reading the clock costs as much as reading a packet.
    now: Duration,
    time_lost: Duration,
    progress: ProgressUnit,
    interrupt: Interrupt,
}

impl Replay<'_> {
    fn send_all(&mut self) -> anyhow::Result<()> {
        let mut left = self.args.count.unwrap_or(u64::MAX);
        while left > 0 && !self.must_stop() {
            let timeout = if self.batch.is_empty() {
                Interrupt::CHECK_INTERVAL
            } else {
                Duration::ZERO
            };
            match self.feed.next(timeout)? {
                Next::Packet(packet) => {
                    self.start.get_or_insert_with(Instant::now);
                    let due = self.schedule.next(packet.time);
                    if !self.wait_until(due)? {
                        break;
                    }
                    self.batch.push(packet);
                    left -= 1;
                    if self.batch.len() == BATCH {
                        self.flush()?;
                    }
                }
                Next::Rewound => self.schedule.rewind(),
                Next::Pending => self.flush()?,
                Next::End => break,
            }
        }
        Ok(())
    }

    /// Sends what is waiting, and sleeps until `due`. Returns false if the replay was stopped first.
    fn wait_until(&mut self, due: Duration) -> anyhow::Result<bool> {
        if due > self.now || self.batch.is_empty() {
            self.update_clock();
        }
        if due > self.now {
            self.flush()?;
        }
        while due > self.now && !self.must_stop() {
            let wake = due.min(self.args.duration.unwrap_or(due));
            thread::sleep((wake - self.now).min(Interrupt::CHECK_INTERVAL));
            self.update_clock();
        }
        let excess = self.now.saturating_sub(due).saturating_sub(MAX_LATENESS);
        if self.args.rate != Rate::Max && !excess.is_zero() {
            self.schedule.postpone(excess);
            self.time_lost += excess;
        }
        Ok(!self.must_stop())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let result = self.transport.send(&self.batch, &mut self.counts);
        self.batch.clear();
        self.update_clock();
        match (&self.progress, self.feed.extent()) {
            (ProgressUnit::Bytes(progress), Some((position, _))) => progress.set(position),
            (ProgressUnit::Bytes(progress) | ProgressUnit::Packets(progress), _) => {
                progress.set(self.counts.packets);
            }
        }
        result
    }

    fn update_clock(&mut self) {
        self.now = self.start.map_or(Duration::ZERO, |start| start.elapsed());
    }

    fn must_stop(&self) -> bool {
        self.interrupt.is_raised() || self.args.duration.is_some_and(|limit| self.now >= limit)
    }

    /// Prints the summary, and returns whether any packet could not be sent.
    fn report(self, completed: bool) -> bool {
        let (mut counts, to) = (self.counts, &self.args.to);
        drop(self.progress);
        self.transport.finish(&mut counts);
        if let Some(summary) = self.feed.summary() {
            input::report(&summary);
        }
        if completed || counts.packets > 0 {
            let seconds = self.now.as_secs_f64();
            note(format_args!(
                "sent {} packets ({}) to {to} in {seconds:.3} s: {} packets/s",
                HumanCount(counts.packets),
                HumanBytes(counts.bytes),
                HumanCount((counts.packets as f64 / seconds.max(1e-6)).round() as u64),
            ));
        }
        if self.schedule.saw_untimed {
            note(format_args!(
                "note: text has no timing, so it went at {} packets/s; choose another with --rate",
                HumanCount(UNTIMED_RATE.into())
            ));
        }
        if self.schedule.pauses_cut > 0 {
            note(format_args!(
                "note: {} recorded pauses were shortened to {:?}; change that with --max-pause",
                self.schedule.pauses_cut, self.args.max_pause
            ));
        }
        if !self.time_lost.is_zero() {
            note(format_args!(
                "warning: fell {:.1?} behind the rate asked for; the input, the network or \
                 this CPU could not keep up",
                self.time_lost
            ));
        }
        if let Some(error) = &counts.icmp_error {
            note(format_args!(
                "warning: packets bounced: {error}; is anything listening on {to}?"
            ));
        }
        if let Some(error) = &counts.failure {
            note(format_args!(
                "error: {} packets could not be sent: {error}",
                HumanCount(counts.failed)
            ));
        }
        counts.failed > 0
    }
}
