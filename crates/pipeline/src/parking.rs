//! Which workers are asleep, and how to wake them.
//!
//! A worker marks itself parked and then looks at the channel; an intake sends
//! to the channel and then looks at the marks. Each has a sequentially
//! consistent fence between its two steps, so at least one sees the other.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::task::Waker;

#[derive(Default)]
#[repr(align(128))]
struct Slot {
    waker: OnceLock<Waker>,
    parked: AtomicBool,
    /// Whether the worker's thread also drives an intake.
    shares_thread: AtomicBool,
}

pub(crate) struct ParkedWorkers {
    slots: Box<[Slot]>,
    /// Never less than the number of parked slots. Under load it is zero, so an intake need not
    /// look at any slot.
    count: AtomicUsize,
    /// How often a worker with a thread to itself has finished a batch and found no other.
    run_out: AtomicUsize,
    closed: AtomicBool,
}

impl ParkedWorkers {
    pub(crate) fn new(workers: usize) -> Self {
        Self {
            slots: (0..workers).map(|_| Slot::default()).collect(),
            count: AtomicUsize::new(0),
            run_out: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
        }
    }

    /// Registers a worker's waker. `slot` is the worker's number.
    pub(crate) fn add_worker(&self, slot: usize, waker: &Waker) {
        let is_new = self.slots[slot].waker.set(waker.clone()).is_ok();
        assert!(is_new, "two workers have the same number");
    }

    /// Marks any worker that shares its thread with this intake. A thread has one waker, so a
    /// worker with an intake's waker is on its thread.
    pub(crate) fn add_intake(&self, waker: &Waker) {
        for slot in self.slots.iter().filter(|slot| slot.has_waker(waker)) {
            slot.shares_thread.store(true, SeqCst);
        }
    }

    /// Counts a worker that has run out of batches. A worker that shares its thread with an intake
    /// still has work then, so it is not counted.
    pub(crate) fn note_run_out(&self, slot: usize) {
        if !self.slots[slot].shares_thread.load(SeqCst) {
            self.run_out.fetch_add(1, SeqCst);
        }
    }

    pub(crate) fn times_run_out(&self) -> usize {
        self.run_out.load(SeqCst)
    }

    pub(crate) fn park(&self, slot: usize) {
        self.count.fetch_add(1, SeqCst);
        if self.slots[slot].parked.swap(true, SeqCst) {
            self.count.fetch_sub(1, SeqCst);
        }
        fence(SeqCst);
    }

    pub(crate) fn unpark(&self, slot: usize) {
        self.claim(&self.slots[slot]);
    }

    /// Clears the slot's mark, and says whether this call was the one to do so.
    fn claim(&self, slot: &Slot) -> bool {
        let claimed = slot.parked.load(SeqCst) && slot.parked.swap(false, SeqCst);
        if claimed {
            self.count.fetch_sub(1, SeqCst);
        }
        claimed
    }

    /// Wakes one parked worker, if possible one that has its thread to itself.
    /// `caller` is the waker of the calling thread, which is awake already.
    pub(crate) fn wake_one(&self, caller: &Waker) {
        fence(SeqCst);
        if self.count.load(SeqCst) == 0 {
            return;
        }
        let slots = || self.slots.iter();
        let dedicated = slots().filter(|slot| !slot.shares_thread.load(SeqCst));
        let on_this_thread = slots().filter(|slot| slot.has_waker(caller));
        let mut candidates = dedicated.chain(on_this_thread).chain(slots());
        if let Some(slot) = candidates.find(|slot| self.claim(slot))
            && !slot.has_waker(caller)
        {
            slot.wake();
        }
    }

    /// Tells every worker that no more batches will be sent.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.wake_all();
    }

    pub(crate) fn wake_all(&self) {
        self.slots.iter().for_each(Slot::wake);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }
}

impl Slot {
    fn has_waker(&self, waker: &Waker) -> bool {
        self.waker.get().is_some_and(|known| known.will_wake(waker))
    }

    fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }
}
