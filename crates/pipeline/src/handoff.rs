//! How batches get from an intake to any worker, and back.
//!
//! About one batch for each worker may wait in the channel, and each intake gets an equal part of
//! that limit. That keeps the backlog in the fair queue, where it can still be reordered and shed,
//! and a flooded intake cannot crowd out another.
//!
//! An intake whose thread also verifies refills the channel too seldom for that
//! limit. So the limit rises whenever a worker runs out of batches although the
//! intake had a backlog, and falls again slowly.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::Waker;

use crossbeam_queue::ArrayQueue;
use sigverify_base::{Nanos, SECOND};

use crate::batch::Batch;
use crate::config::Config;
use crate::parking::ParkedWorkers;

/// The limit falls by one after this long without an idle worker.
const LIMIT_DECAY: Nanos = SECOND / 4;

/// The range of the number of batches that an intake may leave in the channel.
fn waiting_limits(config: &Config) -> RangeInclusive<usize> {
    let least = config.workers.div_ceil(config.intakes);
    least..=2 * least + 4
}

/// How many batches an intake owns: one for each worker to verify, and as many as may wait in the
/// channel.
fn batches(config: &Config) -> usize {
    config.verifiers() + waiting_limits(config).end()
}

/// The sending end of the workers' channel. Dropping it tells them to finish.
pub(crate) struct JobSender {
    pub channel: Arc<ArrayQueue<Job>>,
    parked: Arc<ParkedWorkers>,
}

impl JobSender {
    pub(crate) fn new(config: &Config, parked: &Arc<ParkedWorkers>) -> Self {
        let capacity = config.intakes * waiting_limits(config).end();
        Self {
            channel: Arc::new(ArrayQueue::new(capacity)),
            parked: Arc::clone(parked),
        }
    }
}

impl Drop for JobSender {
    fn drop(&mut self) {
        self.parked.close();
    }
}

/// The part of an intake that workers use to return its batches and to wake it.
struct IntakeHandle {
    returns: ArrayQueue<Batch>,
    /// How many of the intake's batches no worker has taken yet.
    waiting: AtomicUsize,
    /// Whether the intake has a backlog and is waiting for room in the channel.
    stalled: AtomicBool,
    waker: Waker,
}

/// A batch on its way to a worker.
pub(crate) struct Job {
    pub batch: Batch,
    intake: Arc<IntakeHandle>,
}

impl Job {
    /// Tells the intake that it may prepare the next batch.
    pub(crate) fn begin(&self) {
        self.intake.waiting.fetch_sub(1, SeqCst);
        if self.intake.stalled.swap(false, SeqCst) {
            self.intake.waker.wake_by_ref();
        }
    }

    pub(crate) fn finish(self) {
        // There is room for every batch, so this cannot fail.
        let _ = self.intake.returns.push(self.batch);
    }
}

/// The intake's end of the channel, with its empty batches.
pub(crate) struct Handoff {
    to_workers: Arc<JobSender>,
    intake: Arc<IntakeHandle>,
    waiting_limit: usize,
    waiting_limits: RangeInclusive<usize>,
    limit_changed: Nanos,
    /// If the last dispatch left a backlog, how often workers had run out by then.
    ran_out_before: Option<usize>,
    spare: Vec<Batch>,
    out: usize,
    /// Whether the intake's own thread verifies small batches, and whether a batch has been left
    /// for it.
    pub has_helper: bool,
    pub needs_help: bool,
}

impl Handoff {
    pub(crate) fn new(config: &Config, to_workers: &Arc<JobSender>, waker: Waker) -> Self {
        let (waiting_limits, batches) = (waiting_limits(config), batches(config));
        to_workers.parked.add_intake(&waker);
        Self {
            to_workers: Arc::clone(to_workers),
            intake: Arc::new(IntakeHandle {
                returns: ArrayQueue::new(batches),
                waiting: AtomicUsize::new(0),
                stalled: AtomicBool::new(false),
                waker,
            }),
            waiting_limit: *waiting_limits.start(),
            waiting_limits,
            limit_changed: 0,
            ran_out_before: None,
            spare: (0..batches).map(|_| Batch::new()).collect(),
            out: 0,
            has_helper: false,
            needs_help: false,
        }
    }

    pub(crate) fn memory(config: &Config) -> usize {
        // Each batch also has a place in the list of spares and in two channels.
        batches(config) * (Batch::memory() + 4 * size_of::<Job>())
    }

    /// Raises the limit on waiting batches if a worker has run out during a backlog, or else lets
    /// it decay. Call this at the start of a dispatch.
    pub(crate) fn adapt_limit(&mut self, now: Nanos) {
        let has_run_out = |before| before != self.to_workers.parked.times_run_out();
        let limit = if self.ran_out_before.is_some_and(has_run_out) {
            self.waiting_limit + 1
        } else if now >= self.limit_changed + LIMIT_DECAY {
            self.waiting_limit - 1
        } else {
            return;
        };
        self.waiting_limit = limit.clamp(*self.waiting_limits.start(), *self.waiting_limits.end());
        self.limit_changed = now;
    }

    /// Tells the next [`Self::adapt_limit`] whether a backlog was left. Call this at the end of a
    /// dispatch.
    pub(crate) fn note_backlog(&mut self, has_backlog: bool) {
        self.ran_out_before = has_backlog.then(|| self.to_workers.parked.times_run_out());
    }

    /// How many batches are waiting or with workers.
    pub(crate) fn out(&self) -> usize {
        self.out
    }

    /// Takes back the finished batches, and passes each to `inspect`.
    pub(crate) fn reclaim(&mut self, mut inspect: impl FnMut(&Batch)) {
        while self.out > 0
            && let Some(mut batch) = self.intake.returns.pop()
        {
            inspect(&batch);
            batch.clear();
            self.spare.push(batch);
            self.out -= 1;
        }
    }

    /// Whether another batch may be sent. If not, the waker is called when one may.
    pub(crate) fn has_room(&self) -> bool {
        let below_limit = || self.intake.waiting.load(SeqCst) < self.waiting_limit;
        below_limit() || {
            self.intake.stalled.store(true, SeqCst);
            // A worker may have taken a batch just before `stalled` was set, and will then not call
            // the waker, so look again.
            below_limit()
        }
    }

    /// An empty batch. One is spare after `has_room` and then `reclaim`, since a
    /// worker returns each batch before it begins another.
    pub(crate) fn take(&mut self) -> Option<Batch> {
        self.spare.pop()
    }

    /// Puts a batch in the channel, and wakes a worker unless this thread's helper will verify it.
    /// `is_last` says that no more packets are waiting.
    pub(crate) fn send(&mut self, batch: Batch, is_last: bool) {
        if batch.packets.is_empty() {
            return self.spare.push(batch);
        }
        self.intake.waiting.fetch_add(1, SeqCst);
        self.out += 1;
        let stays = self.has_helper && !self.needs_help && is_last && batch.is_small();
        let intake = Arc::clone(&self.intake);
        let sent = self.to_workers.channel.push(Job { batch, intake });
        assert!(sent.is_ok(), "there are more intakes than configured");
        if stays {
            self.needs_help = true;
        } else {
            self.to_workers.parked.wake_one(&self.intake.waker);
        }
    }
}
