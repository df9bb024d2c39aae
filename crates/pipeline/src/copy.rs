//! A valid packet on its way to one destination, and how its copies agree on one outcome.
//!
//! The first copy to be sent makes the packet forwarded. If the last copy is given up and none
//! was sent, the packet has failed. Whichever copy decides the outcome also gives the sender
//! its stream back, so a slow destination does not slow the senders of a fast one.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crossbeam_queue::ArrayQueue;
use sigverify_base::{Backing, Nanos, Slot, Source};

use crate::activity::Trace;
use crate::repeats::{Fingerprint, Scope};

/// In [`Siblings`], the bit that says that a copy was sent. The bits below count the copies.
const FORWARDED: u32 = 1 << 31;

/// What the copies of one packet share.
#[derive(Default)]
pub(crate) struct Siblings(AtomicU32);

/// Spare [`Siblings`], so that a packet for several destinations allocates nothing. The pool runs
/// out only while several destinations have backlogs of different packets.
pub(crate) struct SiblingPool(ArrayQueue<Arc<Siblings>>);

impl SiblingPool {
    /// The bytes that one `Arc<Siblings>` takes while in use. In the pool it takes two more words.
    pub(crate) const EACH: usize = 32;

    pub(crate) fn new(capacity: usize) -> Self {
        let spare = ArrayQueue::new(capacity);
        while spare.push(Arc::default()).is_ok() {}
        Self(spare)
    }

    pub(crate) fn take(&self, copies: usize) -> Arc<Siblings> {
        let siblings = self.0.pop().unwrap_or_default();
        siblings.0.store(copies as u32, Release);
        siblings
    }
}

/// What travels with the bytes of a packet's copy.
pub(crate) struct PacketCopy {
    pub source: Source,
    /// The packet's place in its sender's window, if it came as a stream.
    pub slot: Option<Slot>,
    /// `None` if it is the only copy.
    pub siblings: Option<Arc<Siblings>>,
    /// Whether some destination was not given the packet, because it had been given an earlier
    /// copy.
    pub is_repeat: bool,
    pub arrived: Nanos,
    pub verified: Nanos,
    pub fingerprint: Fingerprint,
    /// The destinations of the packet's listener, as the repeat table names them.
    pub scope: Scope,
    pub len: u16,
    /// The fee in lamports. It is zero unless the signatures are valid, since a forger can claim
    /// any fee.
    pub fee: u64,
    pub backing: Backing,
    pub trace: Trace,
}

impl PacketCopy {
    /// Whether the packet was acknowledged to its sender, and no destination has sent it yet.
    pub(crate) fn is_owed(&self) -> bool {
        let is_unsent = |siblings: &Arc<Siblings>| siblings.0.load(Acquire) & FORWARDED == 0;
        self.slot.is_some() && self.siblings.as_ref().is_none_or(is_unsent)
    }

    /// Ends this copy, and returns whether that decides the packet's outcome.
    #[inline]
    pub(crate) fn end(&mut self, was_sent: bool, pool: &SiblingPool) -> bool {
        let Some(siblings) = self.siblings.take() else {
            return true;
        };
        let is_first_sent = was_sent && siblings.0.fetch_or(FORWARDED, AcqRel) & FORWARDED == 0;
        let before = siblings.0.fetch_sub(1, AcqRel);
        if before & !FORWARDED == 1 {
            // The pool is full only if extra siblings were allocated while it was empty, and those
            // can be freed.
            let _ = pool.0.push(siblings);
        }
        let decides = is_first_sent || before == 1;
        if let Some(slot) = self.slot.take_if(|_| !decides) {
            slot.forget();
        }
        decides
    }
}
