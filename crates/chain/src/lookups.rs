//! How packet threads ask the feed for accounts.
//!
//! Each has a short queue of its own, and the feed takes from them in turn. So the backlog
//! stays with the packet threads, which can share the look-ups fairly among their sources.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::{Receiver, Sender};

/// The feed's end of all the queues.
#[derive(Default)]
pub struct Lookups {
    queues: Mutex<VecDeque<Receiver<[u8; 32]>>>,
    /// How many keys the feed last asked for, which is as many as a queue need hold.
    depth: Arc<AtomicUsize>,
}

/// One packet thread's end.
pub struct LookupQueue {
    keys: Sender<[u8; 32]>,
    depth: Arc<AtomicUsize>,
}

impl Lookups {
    /// The most keys that `getMultipleAccounts` takes.
    pub const MAX_KEYS: usize = 100;

    /// A queue for one more packet thread.
    pub fn add_queue(&self) -> LookupQueue {
        let (keys, receiver) = crossbeam_channel::bounded(Self::MAX_KEYS);
        self.queues().push_back(receiver);
        let depth = Arc::clone(&self.depth);
        LookupQueue { keys, depth }
    }

    /// Up to `most` different keys. It does not wait for any.
    pub fn take(&self, most: usize) -> Vec<[u8; 32]> {
        self.depth.store(most.min(Self::MAX_KEYS), Relaxed);
        let (mut queues, mut keys) = (self.queues(), Vec::new());
        let mut empty = 0;
        while keys.len() < most && empty < queues.len() {
            match queues[0].try_recv() {
                Ok(key) => {
                    keys.push(key);
                    empty = 0;
                }
                Err(_) => empty += 1,
            }
            queues.rotate_left(1);
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    fn queues(&self) -> MutexGuard<'_, VecDeque<Receiver<[u8; 32]>>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LookupQueue {
    /// Takes keys from `wanted` while the queue has room.
    pub fn fill(&self, wanted: impl Iterator<Item = [u8; 32]>) {
        let room = self.depth.load(Relaxed).saturating_sub(self.keys.len());
        for key in wanted.take(room) {
            // Only this thread sends, so the room is still there.
            let _ = self.keys.try_send(key);
        }
    }
}
