//! When a worker next tries a destination that left it with a backlog.
//!
//! Workers compete for a slow destination, and whoever tries first after it has
//! room gets that room. Each worker shares only its own part among the sources,
//! so the shares add up only if its part is in proportion to its packets. It
//! therefore tries as often as its fraction of the packets says: of those that
//! arrive, or of those that wait, whichever is greater.
//!
//! Chance can still give one worker more than its part of a light source's
//! packets. So a worker tries more often while it holds any.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::time::{Nanos, SECOND};

/// The longest interval for a worker that has all the packets.
const INTERVAL: Nanos = SECOND / 500;

/// How many times as often a worker tries while a light source is waiting.
const HURRY: f32 = 4.0;

/// A worker with few packets still tries this fraction as often.
const MIN_FRACTION: f32 = 1.0 / 8.0;

/// The fraction is measured over at least this many packets.
const SAMPLE: u64 = 64;

/// A destination that takes this many at a try is fast, and must be kept busy.
const FAST: usize = 16;

/// The sums over all workers' backlogs for one destination.
#[derive(Debug, Default)]
pub(crate) struct Backlogs {
    /// How many packets have ever entered them.
    entered: AtomicU64,
    /// How many are in them now.
    waiting: AtomicU64,
}

pub(super) struct Retry {
    pub due: Nanos,
    /// How many packets of light sources are in the backlog.
    pub light_packets: usize,
    /// This worker's packets that are not yet in the shared count.
    unreported: u64,
    /// Its packets in the current sample, and the shared count when that began.
    own: u64,
    total_before: u64,
    fraction: f32,
    /// Its part of [`Backlogs::waiting`].
    waiting: u64,
    /// Jitter keeps workers from falling into a fixed order.
    jitter: fastrand::Rng,
}

impl Retry {
    pub fn new(seed: u64) -> Self {
        Self {
            due: 0,
            light_packets: 0,
            unreported: 0,
            own: 0,
            total_before: 0,
            fraction: 1.0,
            waiting: 0,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn count_packet(&mut self) {
        self.unreported += 1;
    }

    /// Call it when the queue is empty.
    pub fn cancel(&mut self, all: &Backlogs) {
        (self.due, self.light_packets) = (0, 0);
        if self.waiting > 0 {
            all.waiting
                .fetch_sub(std::mem::take(&mut self.waiting), Relaxed);
        }
    }

    /// Sets the next try, after one that sent `sent` packets and left `waiting`.
    pub fn schedule(&mut self, all: &Backlogs, sent: usize, waiting: usize, now: Nanos) {
        let change = (waiting as u64).wrapping_sub(self.waiting);
        let all_waiting = all.waiting.fetch_add(change, Relaxed).wrapping_add(change);
        self.waiting = waiting as u64;

        let new = std::mem::take(&mut self.unreported);
        let total = all.entered.fetch_add(new, Relaxed) + new;
        self.own += new;
        if total - self.total_before >= SAMPLE {
            let latest = self.own as f32 / (total - self.total_before) as f32;
            self.fraction = self.fraction.midpoint(latest).max(MIN_FRACTION);
            (self.own, self.total_before) = (0, total);
        }
        let fraction = self
            .fraction
            .max(waiting as f32 / all_waiting.max(1) as f32);
        let frequency = match sent {
            FAST.. => 2.0,
            _ if self.light_packets > 0 => HURRY * fraction,
            _ => fraction,
        };
        let longest = (INTERVAL as f32 / frequency) as Nanos;
        self.due = now + self.jitter.u64(longest / 2..=longest);
    }
}
