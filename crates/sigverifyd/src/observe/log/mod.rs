//! The log. One thread writes it, so that a full pipe stalls no other.
//!
//! Packet threads never log. They count, and the modules here report at a limited rate.

mod losses;
mod quic;
mod summary;

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::Sender;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::config::{Log, LogFormat, LogLevel};
pub(crate) use losses::losses;
pub(crate) use quic::{quic_destinations, quic_hints};
pub(crate) use summary::{destinations, rates, started, totals};

/// The target of the lines that appear at every level.
pub(crate) const ALWAYS: &str = "always";

const BACKLOG_LINES: usize = 1024;

/// How long the exit waits for a reader of the log.
const FLUSH_TIME: Duration = Duration::from_secs(1);

static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub(crate) fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

enum Message {
    Line(Vec<u8>),
    /// The writer drops this sender once it has written all earlier lines, which wakes the
    /// receiver.
    Flush(Sender<()>),
}

struct LineWriter(Sender<Message>);

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Message::Line(line.to_vec())).is_err() {
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes out the backlog when dropped.
pub(crate) struct Guard(Sender<Message>);

impl Drop for Guard {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_TIME;
        let (flushed, written) = crossbeam_channel::bounded(0);
        if self
            .0
            .send_deadline(Message::Flush(flushed), deadline)
            .is_ok()
        {
            let _ = written.recv_deadline(deadline);
        }
    }
}

fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    Targets::new()
        .with_default(level)
        .with_target(ALWAYS, Level::INFO)
        // quinn's log is off, since any peer could fill ours through it. The refusal counters tell
        // the same.
        .with_target("quinn_proto", LevelFilter::OFF)
}

pub(crate) fn set_level(level: LogLevel) {
    // This fails only if no log was started, and there is then no level to set.
    let _ = FILTER.get().map(|handle| handle.reload(filter(level)));
}

pub(crate) fn start(settings: &Log) -> anyhow::Result<Guard> {
    start_with(settings, || ())
}

/// Runs `prepare` on the log's thread first.
pub(crate) fn start_with(
    settings: &Log,
    prepare: impl FnOnce() + Send + 'static,
) -> anyhow::Result<Guard> {
    let (sender, messages) = crossbeam_channel::bounded(BACKLOG_LINES);
    let write_all = move || {
        prepare();
        for message in messages {
            match message {
                Message::Line(line) if io::stderr().write_all(&line).is_ok() => {}
                Message::Line(_) => drop(DROPPED_LINES.fetch_add(1, Relaxed)),
                Message::Flush(flushed) => drop(flushed),
            }
        }
    };
    let thread = std::thread::Builder::new().name("log".into());
    thread
        .spawn(write_all)
        .context("cannot start the log thread")?;

    let (filter, handle) = reload::Layer::new(filter(settings.level));
    let _ = FILTER.set(handle);
    let guard = Guard(sender.clone());
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(move || LineWriter(sender.clone()));
    let lines = match settings.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
    // Panics go through the log. The usual hook would block on a full pipe, and the panicking
    // thread would never get to die.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{}", panic.to_string().replace('\n', " "));
    }));
    Ok(guard)
}
