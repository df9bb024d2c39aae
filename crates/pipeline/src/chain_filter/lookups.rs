//! Shares the feed's account look-ups fairly among an intake's sources.

use std::iter::from_fn;

use polymur_hash::PolymurHash;
use sigverify_base::{Nanos, SECOND, Scheduler, Source};
use sigverify_chain::{Chain, LookupQueue};

use super::ITEM_SIZE;

/// A second's worth, at the feed's default rate.
const CAPACITY: usize = 2048;

/// One source's requests for one account are at least this far apart.
const REQUEST_INTERVAL: Nanos = SECOND / 5;

/// An older request is dropped. Its transaction is gone, and a payer in use has asked again.
const REQUEST_LIFETIME: Nanos = SECOND;

/// An account, and when it was asked for.
type Request = ([u8; 32], Nanos);

pub(super) struct FairLookups {
    waiting: Scheduler<Request>,
    to_feed: LookupQueue,
    /// Hashes of recent requests, and when each may be made again. The source is part of
    /// the hash, or a flood that names a victim's account could suppress the victim's request.
    recent: Box<[(u64, Nanos)]>,
    hasher: PolymurHash,
}

impl FairLookups {
    pub(crate) fn new(chain: &Chain, hasher: &PolymurHash) -> Self {
        Self {
            waiting: Scheduler::new(CAPACITY + 1, 1),
            to_feed: chain.lookups().add_queue(),
            recent: vec![(0, 0); CAPACITY].into(),
            hasher: hasher.clone(),
        }
    }

    pub(crate) fn memory() -> usize {
        Scheduler::<Request>::memory(CAPACITY + 1) + CAPACITY * size_of::<(u64, Nanos)>()
    }

    #[inline]
    pub(crate) fn request(&mut self, account: &[u8; 32], source: Source, now: Nanos) {
        let hash = self.hasher.hash_with_tweak(account, source.key);
        let recent = &mut self.recent[hash as usize % CAPACITY];
        if recent.0 == hash && now < recent.1 {
            return;
        }
        *recent = (hash, now + REQUEST_INTERVAL);
        self.waiting.push(source, 1, ITEM_SIZE, (*account, now));
        if self.waiting.len() > CAPACITY {
            self.waiting.evict();
        }
    }

    /// Gives the feed as many as it has room for.
    pub(crate) fn flush(&mut self, now: Nanos) {
        if !self.waiting.is_empty() {
            let fresh = |(account, at): Request| (now < at + REQUEST_LIFETIME).then_some(account);
            (self.to_feed).fill(from_fn(|| self.waiting.pop()).filter_map(fresh));
        }
    }
}
