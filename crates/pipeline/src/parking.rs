//! Which workers are asleep, and how to wake them.
//!
//! A worker marks itself parked and then looks at the channel; an intake sends
//! to the channel and then looks at the marks. Each has a sequentially
//! consistent fence between its two steps, so at least one sees the other.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Mutex, OnceLock, PoisonError};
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
    /// It is never below the number of parked slots, so that under load an
    /// intake need not look at any.
    count: AtomicUsize,
    /// How often a worker with a thread to itself has finished a batch and found no other.
    run_out: AtomicUsize,
    /// Only constructors lock it.
    intakes: Mutex<Vec<Waker>>,
    closed: AtomicBool,
}

impl ParkedWorkers {
    pub fn new(workers: usize) -> Self {
        Self {
            slots: (0..workers).map(|_| Slot::default()).collect(),
            count: AtomicUsize::new(0),
            run_out: AtomicUsize::new(0),
            intakes: Mutex::default(),
            closed: AtomicBool::new(false),
        }
    }

    /// Returns the worker's slot.
    pub fn add_worker(&self, waker: &Waker) -> usize {
        let mut slots = self.slots.iter();
        let slot = slots.position(|slot| slot.waker.set(waker.clone()).is_ok());
        self.find_shared_threads(None);
        slot.expect("there are more workers than configured")
    }

    pub fn add_intake(&self, waker: &Waker) {
        self.find_shared_threads(Some(waker));
    }

    /// A thread has one waker, so a worker with an intake's waker is on its thread.
    fn find_shared_threads(&self, new_intake: Option<&Waker>) {
        let mut intakes = self.intakes.lock().unwrap_or_else(PoisonError::into_inner);
        intakes.extend(new_intake.cloned());
        for slot in &self.slots {
            let shares = intakes.iter().any(|intake| slot.has_waker(intake));
            slot.shares_thread.store(shares, SeqCst);
        }
    }

    /// A worker that shares its thread is not idle when it runs out, so it does not count.
    pub fn note_run_out(&self, slot: Option<usize>) {
        if slot.is_none_or(|slot| !self.slots[slot].shares_thread.load(SeqCst)) {
            self.run_out.fetch_add(1, SeqCst);
        }
    }

    pub fn times_run_out(&self) -> usize {
        self.run_out.load(SeqCst)
    }

    pub fn park(&self, slot: usize) {
        self.count.fetch_add(1, SeqCst);
        if self.slots[slot].parked.swap(true, SeqCst) {
            self.count.fetch_sub(1, SeqCst);
        }
        fence(SeqCst);
    }

    pub fn unpark(&self, slot: usize) {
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
    pub fn wake_one(&self, caller: &Waker) {
        fence(SeqCst);
        if self.count.load(SeqCst) == 0 {
            return;
        }
        let slots = || self.slots.iter();
        let dedicated = slots().filter(|slot| !slot.shares_thread.load(SeqCst));
        let own = slots().filter(|slot| slot.has_waker(caller));
        let mut candidates = dedicated.chain(own).chain(slots());
        if let Some(slot) = candidates.find(|slot| self.claim(slot))
            && !slot.has_waker(caller)
        {
            slot.wake();
        }
    }

    /// Tells every worker that no more batches will be sent.
    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.slots.iter().for_each(Slot::wake);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }
}

impl Slot {
    fn has_waker(&self, waker: &Waker) -> bool {
        self.waker.get().is_some_and(|own| own.will_wake(waker))
    }

    fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }
}
