//! How workers tell an intake that a sender's packets have left.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::time::Nanos;

/// How many senders an intake can follow at once. Only those that have sent
/// within the last few seconds count.
pub(super) const MAX_SENDERS: usize = 8192;

/// A flow-controlled sender's place in the [`DepartureTable`], plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SenderId(NonZeroU32);

impl SenderId {
    pub(super) fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// How a packet stopped counting against its sender's window.
#[derive(Clone, Copy)]
pub(crate) enum Departure {
    /// It was verified, and then sent or found to be forged.
    Done,
    /// It was a repeat, so it says nothing of how fast the sender is served.
    Repeat,
    /// It was shed, or no destination sent it.
    Lost,
}

/// Wrapping counts of each sender's departures.
pub(crate) struct DepartureTable {
    /// Indexed by [`SenderId`], then by [`Departure`].
    counts: Box<[[AtomicU32; 3]]>,
    /// How many places intakes have claimed.
    claimed: AtomicUsize,
    /// Until when the destinations' queues count as backed up.
    backed_up_until: AtomicU64,
}

impl DepartureTable {
    pub fn new(intakes: usize) -> Self {
        let counts = (0..intakes * MAX_SENDERS).map(|_| Default::default());
        Self {
            counts: counts.collect(),
            claimed: AtomicUsize::new(0),
            backed_up_until: AtomicU64::new(0),
        }
    }

    pub fn memory(intakes: usize) -> usize {
        intakes * MAX_SENDERS * size_of::<[AtomicU32; 3]>()
    }

    /// The first of [`MAX_SENDERS`] places for one intake, unless there are
    /// more intakes than configured.
    pub(super) fn claim(&self) -> Option<usize> {
        let first = self.claimed.fetch_add(MAX_SENDERS, Relaxed);
        (first < self.counts.len()).then_some(first)
    }

    #[inline]
    pub fn add(&self, sender: Option<SenderId>, departure: Departure) {
        if let Some(sender) = sender {
            self.counts[sender.index()][departure as usize].fetch_add(1, Relaxed);
        }
    }

    /// The count of each kind of [`Departure`].
    pub(super) fn get(&self, sender: SenderId) -> [u32; 3] {
        (self.counts[sender.index()].each_ref()).map(|count| count.load(Relaxed))
    }

    /// Reports that many packets are waiting for their first destination.
    pub fn report_backlog(&self, now: Nanos) {
        // Rounding spares most of the writes.
        let until = (now + super::HOLD) >> 26 << 26;
        if self.backed_up_until.load(Relaxed) < until {
            self.backed_up_until.store(until, Relaxed);
        }
    }

    pub(super) fn is_backed_up(&self, now: Nanos) -> bool {
        now < self.backed_up_until.load(Relaxed)
    }
}
