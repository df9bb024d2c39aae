//! A capture of rejected packets, for `verify` to explain.
//!
//! Packet threads copy a limited number of them into a channel, through a
//! [`sampler`]. A thread of its own takes them from there to a [`file`].

mod file;
mod sampler;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use crossbeam_channel::{Receiver, TryRecvError};
use sigverify_pipeline::RejectObserver;
use sigverify_runtime::Monitor;
use tracing::{info, warn};

use crate::config::RejectSettings;
use file::Capture;
use sampler::{Sample, Sampler};

/// The writer looks for samples this often, so that no packet thread has to wake it.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// How long the exit waits for the disk.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// What became of the packets that were chosen for the capture.
#[derive(Default)]
pub(crate) struct RejectCounts {
    pub written: AtomicU64,
    pub lost: AtomicU64,
}

pub(crate) struct Recorder {
    counts: Arc<RejectCounts>,
    settings: Option<RejectSettings>,
    listeners: Arc<[SocketAddr]>,
    clock: Instant,
    /// Closed when the latest writer has ended.
    writer: Option<Receiver<()>>,
}

impl Recorder {
    /// Makes a recorder that records nothing until [`Self::restart`].
    pub(crate) fn new(monitor: &Monitor, counts: Arc<RejectCounts>) -> Self {
        let listeners = monitor.listeners().iter();
        Self {
            counts,
            settings: None,
            listeners: listeners
                .map(|listener| listener.endpoint().address)
                .collect(),
            clock: monitor.clock(),
            writer: None,
        }
    }

    pub(crate) fn settings(&self) -> Option<&RejectSettings> {
        self.settings.as_ref()
    }

    /// Returns the observer for the intakes. Its writer begins once they have dropped
    /// the previous observer, and ends once they drop this one.
    pub(crate) fn restart(
        &mut self,
        settings: Option<&RejectSettings>,
    ) -> anyhow::Result<Option<Arc<dyn RejectObserver>>> {
        let observer = settings.map(|settings| self.start(settings)).transpose()?;
        self.settings = settings.cloned();
        Ok(observer)
    }

    fn start(&mut self, settings: &RejectSettings) -> anyhow::Result<Arc<dyn RejectObserver>> {
        let (to_writer, samples) = crossbeam_channel::bounded(RejectSettings::BACKLOG);
        let (running, ended) = crossbeam_channel::bounded(0);
        let writer = Writer {
            capture: Capture::new(settings.file.clone(), settings.max_size),
            listeners: Arc::clone(&self.listeners),
            clock: self.clock,
            counts: Arc::clone(&self.counts),
            last_warning: None,
        };
        let predecessor = self.writer.clone();
        let write = move || {
            let _ = predecessor.map(|ended| ended.recv());
            writer.run(&samples);
            drop(running);
        };
        let thread = thread::Builder::new().name("rejects".into());
        thread
            .spawn(write)
            .context("cannot start the thread that records rejected packets")?;
        self.writer = Some(ended);
        let counts = Arc::clone(&self.counts);
        Ok(Arc::new(Sampler::new(settings, to_writer, counts)))
    }

    /// Gives the writer a moment for its backlog, once the packet threads have ended.
    pub(crate) fn finish(&mut self) {
        let _ = self
            .writer
            .take()
            .map(|ended| ended.recv_timeout(FLUSH_TIME));
    }
}

struct Writer {
    capture: Capture,
    listeners: Arc<[SocketAddr]>,
    clock: Instant,
    counts: Arc<RejectCounts>,
    last_warning: Option<Instant>,
}

impl Writer {
    fn run(mut self, samples: &Receiver<Sample>) {
        super::lower_priority();
        match self.capture.begin() {
            Ok(()) => info!(file = ?self.capture.path(), "recording rejected packets"),
            Err(error) => self.warn(&error),
        }
        loop {
            match samples.try_recv() {
                Ok(sample) => self.write(&sample),
                Err(TryRecvError::Empty) => thread::sleep(POLL_INTERVAL),
                Err(TryRecvError::Disconnected) => return,
            }
        }
    }

    fn write(&mut self, sample: &Sample) {
        let (source, arrived) = (sample.rejection.source, sample.rejection.arrived);
        let age = self
            .clock
            .elapsed()
            .saturating_sub(Duration::from_nanos(arrived));
        let time = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .saturating_sub(age);
        let mut listener = self.listeners[sample.rejection.listener];
        // An IPv4 sender to `[::]` should look like one in the capture.
        if source.is_ipv4() && listener.is_ipv6() {
            listener.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        let count = match self.capture.append(time, source, listener, sample.bytes()) {
            Ok(()) => &self.counts.written,
            Err(error) => {
                self.warn(&error);
                &self.counts.lost
            }
        };
        count.fetch_add(1, Relaxed);
    }

    fn warn(&mut self, error: &std::io::Error) {
        if self
            .last_warning
            .is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            self.last_warning = Some(Instant::now());
            let file = self.capture.path();
            warn!(?file, %error, "cannot record rejected packets; forwarding is not affected");
        }
    }
}
