//! Whose item goes when the queue is full.
//!
//! The victim is the flow with the most bytes waiting for its share, which is
//! longest queue drop (Suter et al., "Design Considerations for Supporting TCP
//! with Per-flow Queueing", 1998) with weights.

use super::Scheduler;
use super::class::ClassId;

/// Every flow's first item counts as this many bytes. If real sizes counted, a
/// flood of small packets from distinct sources would evict every larger one.
const FIRST_ITEM_BYTES: u64 = 256;

/// A new source's first few packets count as one. It then keeps its place in a
/// flood of one-packet flows until it is served, and so becomes established.
const NEW_SOURCE_BYTES: u64 = 8 << 10;

/// The search for the longest queue. It runs only from the first eviction
/// until the scheduler is next empty.
#[derive(Default)]
pub(super) struct Search {
    pub active: bool,
    /// The longest among the flows that were looked at lately.
    pub longest: Option<usize>,
    evictions: usize,
}

impl<T> Scheduler<T> {
    /// Removes the oldest item of a source that has the most bytes waiting, for its share.
    /// It returns `None` only if every item is [kept](Scheduler::keep).
    pub fn evict(&mut self) -> Option<T> {
        if !self.search.active {
            let lengths = self.flows.iter().map(|(id, _)| (self.length(id), id));
            self.search.longest = Some(lengths.max_by(|a, b| a.0.total_cmp(&b.0))?.1);
            self.search.active = true;
        }
        // A source that is still sending is looked at on every push. This finds
        // those that have gone quiet.
        for _ in 0..self.flows.len() {
            self.search.evictions = self.search.evictions.wrapping_add(1);
            for class in 0..self.classes.len() {
                if let Some(id) = self.classes[class].heap.sample(self.search.evictions) {
                    self.consider_for_eviction(id);
                }
            }
            if let Some(id) = self.search.longest.filter(|&id| !self.keeps_first(id)) {
                return Some(self.remove_first(id));
            }
        }
        self.evict_behind_kept()
    }

    /// Every flow starts with a kept item, so this looks through whole flows for another.
    #[cold]
    fn evict_behind_kept(&mut self) -> Option<T> {
        for id in 0..self.flows.capacity() {
            for _ in 0..self.flows.get(id).map_or(0, |flow| flow.items) {
                if !self.keeps_first(id) {
                    return Some(self.remove_first(id));
                }
                self.rotate(id);
            }
        }
        None
    }

    #[inline]
    fn keeps_first(&self, id: usize) -> bool {
        self.is_kept
            .is_some_and(|is_kept| is_kept(self.first_item(id)))
    }

    /// Fetches into the cache the flows that the next `count` evictions will
    /// sample, and returns their first items. In a flood of new sources, those are the victims.
    pub fn eviction_candidates(&self, count: usize) -> impl Iterator<Item = &T> {
        let heap = &self.classes[ClassId::New as usize].heap;
        let turns =
            (1..=count.min(self.flows.len())).map(|n| self.search.evictions.wrapping_add(n));
        let flows = turns.filter_map(|turn| heap.sample(turn));
        flows.map(|id| self.first_item(id))
    }

    #[inline]
    pub(super) fn consider_for_eviction(&mut self, id: usize) {
        // A tie goes to the newer candidate, or one flow would lose item after item.
        let longest = self.search.longest;
        if self.search.active
            && longest != Some(id)
            && longest.is_none_or(|other| self.length(other) <= self.length(id))
        {
            self.search.longest = Some(id);
        }
    }

    /// The flow's bytes divided by its share, in the class that gives it most.
    fn length(&self, id: usize) -> f32 {
        if self.keeps_first(id) {
            return 0.0;
        }
        let flow = &self.flows[id];
        let uncounted = match flow.source.is_established() {
            true => self.nodes[flow.first as usize].size.into(),
            false => NEW_SOURCE_BYTES,
        };
        let shares = flow.source.memberships().map(|(class, weight)| {
            class.fraction() * weight as f32 / self.classes[class as usize].total_weight as f32
        });
        (FIRST_ITEM_BYTES + flow.bytes.saturating_sub(uncounted)) as f32
            / shares.fold(0.0, f32::max)
    }
}
