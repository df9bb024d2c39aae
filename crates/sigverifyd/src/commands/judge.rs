//! Verdicts for recorded packets, reached on all cores and delivered in order.
//!
//! One thread reads. A worker takes a batch and queues a channel for its result in one
//! step, so results come out in input order without sorting, and every queue is bounded.

use std::iter::from_fn;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};
use indicatif::HumanCount;
use sigverify_ed25519::{Config, Verifier};
use sigverify_traffic::{Packet, ReadError, Reader, Summary};
pub(crate) use sigverify_transaction::Verdict;
use sigverify_transaction::verify_with;

use super::progress::Progress;
use crate::config::count;
use crate::config::options::{BackendChoice, RuleChoice};

const BATCH: usize = 256;
/// How long a batch waits for more packets from a live capture.
const BATCH_TIMEOUT: Duration = Duration::from_millis(20);
/// The memory of each worker's cache, which holds about a thousand keys.
const HOT_KEY_MEMORY: usize = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct JudgeArgs {
    /// Which signature rule to apply
    #[arg(long, value_enum, default_value_t)]
    pub rule: RuleChoice,

    /// Which verifier backend to use
    #[arg(long, value_enum, default_value_t)]
    backend: BackendChoice,

    /// Verifying threads [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = count::up_to::<1024>)]
    workers: Option<u16>,
}

/// What the workers made of each batch, in input order.
///
/// Dropping it abandons the work. The threads are not joined then, because the
/// reader may be waiting for input that never comes.
pub(crate) struct Judged<T> {
    results: Receiver<Receiver<T>>,
    reader: JoinHandle<Result<Summary, ReadError>>,
    workers: Vec<JoinHandle<()>>,
    read: Arc<ReadProgress>,
    progress: Option<Progress>,
}

#[derive(Default)]
struct ReadProgress {
    bytes: AtomicU64,
    packets: AtomicU64,
}

/// Groups packets into batches. The workers share it behind a lock.
struct Batcher<T> {
    packets: Receiver<Packet>,
    taken: u64,
    results: Sender<Receiver<T>>,
}

impl JudgeArgs {
    /// Workers call `digest` with the number of a batch's first packet, counted
    /// from 1, the batch's packets and their verdicts.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        reader: Reader,
        digest: impl Fn(u64, &[Packet], &[Verdict]) -> T + Copy + Send + 'static,
    ) -> anyhow::Result<Judged<T>> {
        let config = Config::default()
            .with_rule(self.rule.into())
            .with_backend(self.backend.resolve()?)
            .with_hot_key_memory(HOT_KEY_MEMORY);
        let all_cpus = || thread::available_parallelism().map_or(1, NonZero::get);
        let worker_count = self.workers.map_or_else(all_cpus, usize::from);

        let (packet_sender, packets) = bounded(4 * BATCH);
        let (result_sender, results) = bounded(2 * worker_count);
        let batcher = Arc::new(Mutex::new(Batcher {
            packets,
            taken: 0,
            results: result_sender,
        }));
        let workers = (0..worker_count).map(|_| {
            let batcher = batcher.clone();
            spawn("verify", move || work(&batcher, config, digest))
        });
        let read = Arc::<ReadProgress>::default();
        let so_far = read.clone();
        Ok(Judged {
            results,
            workers: workers.collect::<Result<_, _>>()?,
            progress: Some(Progress::bytes(reader.size())),
            reader: spawn("read", move || feed(reader, &packet_sender, &so_far))?,
            read,
        })
    }
}

impl<T> Judged<T> {
    pub(crate) fn hide_progress(&mut self) {
        self.progress = None;
    }

    /// Call this after the last batch. It returns the reader's summary, or the error that stopped it.
    pub(crate) fn finish(self) -> anyhow::Result<Summary> {
        drop(self.results);
        for worker in self.workers {
            worker
                .join()
                .map_err(|_| anyhow!("a verifying thread died"))?;
        }
        let summary = self
            .reader
            .join()
            .map_err(|_| anyhow!("the reading thread died"))?;
        Ok(summary?)
    }
}

impl<T> Iterator for Judged<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let result = self.results.recv().ok()?.recv().ok()?;
        if let Some(progress) = &self.progress {
            let packets = HumanCount(self.read.packets.load(Ordering::Relaxed));
            progress.set(self.read.bytes.load(Ordering::Relaxed));
            progress.message(format!("{packets} packets"));
        }
        Some(result)
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.into()).spawn(body);
    thread.context("cannot start a thread; lower --workers")
}

fn feed(
    mut reader: Reader,
    packets: &Sender<Packet>,
    so_far: &ReadProgress,
) -> Result<Summary, ReadError> {
    let mut count = 0;
    while let Some(packet) = reader.next().transpose()? {
        count += 1;
        so_far.packets.store(count, Ordering::Relaxed);
        so_far.bytes.store(reader.position(), Ordering::Relaxed);
        if packets.send(packet).is_err() {
            break;
        }
    }
    Ok(reader.summary())
}

fn work<T>(
    batcher: &Mutex<Batcher<T>>,
    config: Config,
    digest: impl Fn(u64, &[Packet], &[Verdict]) -> T,
) {
    // The verifier is made on first use, since a small input leaves most workers without a batch,
    // and so without need of a cache.
    let mut verifier = None;
    while let Some((first, batch, result)) =
        batcher.lock().ok().and_then(|mut batcher| batcher.take())
    {
        let verifier = verifier.get_or_insert_with(|| Verifier::new(config));
        let verdicts = verify_with(verifier, batch.iter().map(|packet| &packet.bytes));
        // Sending fails only if the command has stopped reading results.
        let _ = result.send(digest(first, &batch, &verdicts));
    }
}

impl<T> Batcher<T> {
    /// The number of a batch's first packet, the batch, and where its result goes.
    fn take(&mut self) -> Option<(u64, Vec<Packet>, Sender<T>)> {
        let mut batch = vec![self.packets.recv().ok()?];
        let deadline = Instant::now() + BATCH_TIMEOUT;
        batch.extend(from_fn(|| self.packets.recv_deadline(deadline).ok()).take(BATCH - 1));
        let (result, receiver) = bounded(1);
        self.results.send(receiver).ok()?;
        let first = self.taken + 1;
        self.taken += batch.len() as u64;
        Some((first, batch, result))
    }
}
