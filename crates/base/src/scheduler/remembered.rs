//! The start tags of flows that have emptied, so that a source cannot avoid paying for its service
//! by queueing one item at a time.
//!
//! Two sources that shared an entry would erase each other's debts, and get more than their shares.
//! So a bucket has several entries, and a debt is forgiven only when they are all taken.

use super::heap::VirtualTime;
use super::source::Source;

const BUCKETS: usize = 256;
const WAYS: usize = 4;

type Starts = [VirtualTime; 2];
type Bucket = [Option<(Source, Starts)>; WAYS];

pub(super) struct Remembered(Box<[Bucket]>);

impl Remembered {
    pub(crate) const MEMORY: usize = BUCKETS * size_of::<Bucket>();

    pub(crate) fn new() -> Self {
        Self(vec![[None; WAYS]; BUCKETS].into())
    }

    /// Removes the source's tags. They count only if its class and weight are still the same.
    #[inline]
    pub(crate) fn take(&mut self, source: Source) -> Starts {
        let mut bucket = self.0[source.key as usize % BUCKETS].iter_mut();
        match bucket.find_map(|entry| entry.take_if(|(last, _)| last.key == source.key)) {
            Some((last, starts)) if last == source => starts,
            _ => [0; 2],
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, source: Source, starts: Starts) {
        let bucket = &mut self.0[source.key as usize % BUCKETS];
        let free = bucket.iter().position(Option::is_none);
        // A full bucket drops its oldest entry, so that sources that have left do not keep their
        // places.
        let end = free.unwrap_or(WAYS - 1);
        bucket[..=end].rotate_right(1);
        bucket[0] = Some((source, starts));
    }
}
