//! Requests for accounts, on their way from packet threads to the feed.
//!
//! Keys are free, so a flood can always want more look-ups than the node should be asked for. Each
//! purpose therefore has a short queue of its own, the feed takes from them in turn, and a request
//! that finds no room is dropped. No transaction waits for a look-up.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crossbeam_queue::ArrayQueue;

use crate::{Nanos, SECOND};

/// Why an account is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A [`Sample`](crate::Sample) begins.
    Sample,
    /// The node has caught up with a sample, so its answer can settle it.
    Settle,
    /// What is known of the account is getting old.
    Refresh,
    /// Nothing is known of it.
    First,
}

const PURPOSES: usize = Purpose::First as usize + 1;

/// A busy account is asked for once in each such period, until its answer is in.
const REQUEST_PERIOD: Nanos = SECOND / 5;

const RECENT_REQUESTS: usize = 1024;

/// The accounts that packet threads want looked up.
pub struct Lookups {
    queues: [ArrayQueue<[u8; 32]>; PURPOSES],
    /// The `most` of the feed's last [`Self::take`], which limits each queue. A longer queue would
    /// only make answers late.
    depth: AtomicUsize,
    turn: AtomicUsize,
    recent: [AtomicU32; RECENT_REQUESTS],
}

impl Lookups {
    /// The most keys that `getMultipleAccounts` takes.
    pub const MAX_KEYS: usize = 100;

    pub(crate) fn new() -> Self {
        Self {
            queues: std::array::from_fn(|_| ArrayQueue::new(Self::MAX_KEYS)),
            depth: AtomicUsize::new(Self::MAX_KEYS),
            turn: AtomicUsize::new(0),
            recent: std::array::from_fn(|_| AtomicU32::new(0)),
        }
    }

    /// Asks the feed for an account, and returns whether the queue had room.
    pub(crate) fn request(&self, purpose: Purpose, key: &[u8; 32]) -> bool {
        let queue = &self.queues[purpose as usize];
        queue.len() < self.depth.load(Relaxed) && queue.push(*key).is_ok()
    }

    /// Like [`Self::request`], unless the account with this `hash` has just been asked for.
    pub(crate) fn request_once(&self, purpose: Purpose, key: &[u8; 32], hash: u64, now: Nanos) {
        let recent = &self.recent[hash as usize % RECENT_REQUESTS];
        let tag = (hash >> 32) as u32 ^ (now / REQUEST_PERIOD) as u32;
        if recent.load(Relaxed) != tag && self.request(purpose, key) {
            recent.store(tag, Relaxed);
        }
    }

    /// Removes up to `most` different keys for the feed to look up. This does not wait for
    /// requests.
    pub fn take(&self, most: usize) -> Vec<[u8; 32]> {
        self.depth.store(most, Relaxed);
        let (mut keys, mut empty_in_a_row) = (Vec::new(), 0);
        while keys.len() < most && empty_in_a_row < PURPOSES {
            let key = self.queues[self.turn.fetch_add(1, Relaxed) % PURPOSES].pop();
            empty_in_a_row = if key.is_some() { 0 } else { empty_in_a_row + 1 };
            keys.extend(key.filter(|key| !keys.contains(key)));
        }
        keys
    }
}
