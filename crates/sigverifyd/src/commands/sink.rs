//! `sigverifyd sink`: stand where the validator would, and count what arrives.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use sigverify_traffic::Format;
use sigverify_transaction::MAX_SIZE;
use sigverify_udp::{Datagram, Listener};

use super::interrupt::Interrupt;
use super::output::{self, Recording, delivered, note};
use super::ports::Ports;
use super::progress::Progress;
use crate::config::count;
use crate::config::options::format_parser;
use crate::config::url::Url;

const BATCH: u64 = 256;

const QUIC_TIMEOUT: Duration = Duration::from_secs(10);

/// After a signal, how long to go on taking what was already waiting.
const DRAIN_TIME: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen: quic://HOST:PORT, udp://HOST:PORT, or just HOST:PORT for UDP; repeatable. Port 0 picks a free one
    #[arg(long, value_name = "URL", required = true)]
    listen: Vec<Url>,

    /// Record the packets in this file; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The recording's format [default: by the file's extension, or else base64]
    #[arg(long, requires = "output", value_parser = format_parser())]
    format: Option<Format>,

    /// Stop after this many packets; stopping with fewer gives exit status 1
    #[arg(long, value_name = "N", value_parser = count::parse::<u64>)]
    count: Option<u64>,

    /// Stop once packets have come and then none has for this long, such as 2s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    idle: Option<Duration>,

    /// Stop after this long, whether or not anything has come
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Totals {
    packets: u64,
    bytes: u64,
    /// From the first packet to the last.
    seconds: f64,
    /// Datagrams longer than any transaction. They count in `packets`, but are neither in `bytes` nor recorded.
    oversized: u64,
    socket_drops: u64,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut ports = Ports::bind(&args.listen, QUIC_TIMEOUT)?;
    // The file is created after binding, so that a sink that can't start leaves an earlier recording alone.
    let create = |path| output::recording(output::file(Some(path)), args.format);
    let recording = args.output.as_deref().map(create).transpose()?;
    let mut recorder = recording.map(|recording| Recorder {
        recording,
        listeners: ports
            .addresses
            .iter()
            .map(|&(_, address)| address)
            .collect(),
        state: Ok(()),
    });
    let interrupt = Interrupt::catch()?;
    for &(scheme, address) in &ports.addresses {
        note(format_args!("listening on {}", Url::new(scheme, address)));
    }

    let mut totals = Totals::default();
    let result = receive(&args, &mut ports, &mut recorder, &interrupt, &mut totals);
    totals.socket_drops = ports.udp.iter().map(Listener::drops).sum();
    report(&args, &totals, &ports.udp)?;
    result?;
    if let Some(mut recorder) = recorder {
        recorder.flush();
        delivered(recorder.state, recorder.recording.name)?;
    }
    match args.count {
        Some(count) if totals.packets < count => {
            note(format_args!("expected {} packets", HumanCount(count)));
            Ok(ExitCode::FAILURE)
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn receive(
    args: &Args,
    ports: &mut Ports,
    recorder: &mut Option<Recorder>,
    interrupt: &Interrupt,
    totals: &mut Totals,
) -> anyhow::Result<()> {
    let progress = Progress::packets(args.count);
    let start = Instant::now();
    let (mut first, mut last, mut interrupted) = (None, None, None);
    let wanted = args.count.unwrap_or(u64::MAX);
    while totals.packets < wanted
        && recorder
            .as_ref()
            .is_none_or(|recorder| recorder.state.is_ok())
    {
        // The signal is checked before receiving, so that whatever came before the signal is still counted.
        if interrupt.is_raised() {
            interrupted.get_or_insert_with(Instant::now);
        }
        let count = ports.receive(BATCH.min(wanted - totals.packets) as usize, |datagram| {
            totals.packets += 1;
            if datagram.oversized {
                totals.oversized += 1;
                return;
            }
            totals.bytes += datagram.bytes.len() as u64;
            if let Some(recorder) = recorder {
                recorder.add(&datagram);
            }
        })?;
        let now = Instant::now();
        let passed = |since: Option<Instant>, limit: Option<Duration>| {
            since
                .zip(limit)
                .is_some_and(|(since, limit)| now - since >= limit)
        };
        if count > 0 {
            last = Some(now);
            totals.seconds = (now - *first.get_or_insert(now)).as_secs_f64();
            progress.set(totals.packets);
        } else if interrupted.is_some() || passed(last, args.idle) {
            break;
        } else {
            if let Some(recorder) = recorder {
                recorder.flush();
            }
            ports.wait(Interrupt::CHECK_INTERVAL)?;
        }
        if passed(Some(start), args.duration) || passed(interrupted, Some(DRAIN_TIME)) {
            break;
        }
    }
    Ok(())
}

fn report(args: &Args, totals: &Totals, listeners: &[Listener]) -> anyhow::Result<()> {
    let (packets, bytes) = (HumanCount(totals.packets), HumanBytes(totals.bytes));
    let line = if args.json {
        serde_json::to_string(totals)?
    } else if totals.seconds < 0.01 {
        format!("received {packets} packets ({bytes})")
    } else {
        let rate = HumanCount((totals.packets as f64 / totals.seconds).round() as u64);
        let seconds = totals.seconds;
        format!("received {packets} packets ({bytes}) in {seconds:.3} s: {rate} packets/s")
    };
    if args.output.as_deref() == Some("-".as_ref()) {
        note(format_args!("{line}"));
    } else {
        delivered(writeln!(io::stdout(), "{line}"), "standard output")?;
    }

    if totals.oversized > 0 {
        note(format_args!(
            "warning: {} of them were longer than any transaction ({MAX_SIZE} bytes), \
             and were only counted",
            HumanCount(totals.oversized)
        ));
    }
    if totals.socket_drops > 0 {
        note(format_args!(
            "warning: the kernel dropped {} more, which came faster than the sink took them",
            HumanCount(totals.socket_drops)
        ));
        for warning in listeners.iter().filter_map(Listener::buffer_warning) {
            note(format_args!("warning: {warning}"));
        }
    }
    Ok(())
}

/// The output file. After its first error it takes nothing more.
struct Recorder {
    recording: Recording,
    listeners: Vec<SocketAddr>,
    state: io::Result<()>,
}

impl Recorder {
    fn add(&mut self, datagram: &Datagram) {
        if self.state.is_ok() {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let (from, to) = (datagram.source, self.listeners[datagram.listener]);
            self.state = self.recording.writer.write(time, from, to, datagram.bytes);
        }
    }

    fn flush(&mut self) {
        if self.state.is_ok() {
            self.state = self.recording.writer.flush();
        }
    }
}
