//! Whose item goes when the queue is full.
//!
//! The victim is the flow with the most bytes waiting for its share, which is longest queue drop
//! (Suter et al., "Design Considerations for Supporting TCP with Per-flow Queueing", 1998) with
//! weights. Fees count for memory as they do for service, though: among flows that hold more than
//! half of their share, the one whose worst item bids least goes first.

use super::class::ClassId;
use super::{Node, Scheduler};

/// Every flow's first item counts as this many bytes. If real sizes counted, a
/// flood of small packets from distinct sources would evict every larger one.
const FIRST_ITEM_BYTES: u64 = 256;

/// A new source's first few packets count as one, up to this many bytes. The source then keeps its
/// place in a flood of one-packet flows until it is served, and so becomes established.
const NEW_SOURCE_BYTES: u64 = 8 << 10;

/// The search for the victim. It runs only from the first eviction until the scheduler is next empty.
#[derive(Default)]
pub(super) struct Search {
    pub active: bool,
    /// The flow that should lose an item first, among those that were looked at lately.
    pub victim: Option<usize>,
    evictions: usize,
}

impl<T> Scheduler<T> {
    /// Removes the victim's item of lowest rank, and the oldest of equals.
    /// It returns `None` only if every item is [kept](Scheduler::keep).
    pub fn evict(&mut self) -> Option<T> {
        if !self.search.active {
            let ids = self.flows.iter().map(|(id, _)| id);
            let first = |a, b| if self.loses_before(a, b) { a } else { b };
            self.search.victim = Some(ids.reduce(first)?);
            self.search.active = true;
        }
        // A source that is still sending is looked at on every push. Sampling the heaps finds the
        // sources that have gone quiet.
        for _ in 0..self.flows.len() {
            self.search.evictions = self.search.evictions.wrapping_add(1);
            for class in 0..self.classes.len() {
                if let Some(id) = self.classes[class].heap.sample(self.search.evictions) {
                    self.consider_for_eviction(id);
                }
            }
            if let Some(node) = self.search.victim.and_then(|id| self.expendable(id)) {
                return Some(self.remove(node));
            }
        }
        // No sampled flow has an item to offer, so evict any item that is not.
        let (node, _) = self.nodes.iter().find(|(_, node)| !self.keeps(node))?;
        Some(self.remove(node))
    }

    /// The item that a flow would lose, which is its worst. If that is kept, it is its best, unless
    /// that is kept too. An item stops being kept when another queue has served its copy, and that
    /// queue serves the best first.
    #[inline]
    fn expendable(&self, id: usize) -> Option<usize> {
        let front = &self.flows[id].front;
        let ends = [self.levels.worst(id, front), front.best()];
        ends.into_iter()
            .find(|&node| !self.keeps(&self.nodes[node]))
    }

    #[inline]
    fn keeps(&self, node: &Node<T>) -> bool {
        self.is_kept.is_some_and(|is_kept| is_kept(&node.item))
    }

    /// Fetches into the cache the flows that the next `count` evictions will
    /// sample, and returns their first items. In a flood of new sources, those are the victims.
    pub fn eviction_candidates(&self, count: usize) -> impl Iterator<Item = &T> {
        let heap = &self.classes[ClassId::New as usize].heap;
        let turns =
            (1..=count.min(self.flows.len())).map(|n| self.search.evictions.wrapping_add(n));
        let flows = turns.filter_map(|turn| heap.sample(turn));
        flows.map(|id| &self.nodes[self.flows[id].front.best()].item)
    }

    #[inline]
    pub(super) fn consider_for_eviction(&mut self, id: usize) {
        let is_first = |victim| victim != id && self.loses_before(id, victim);
        if self.search.active && self.search.victim.is_none_or(is_first) {
            self.search.victim = Some(id);
        }
    }

    /// Whether the flow `candidate` should lose an item before the flow `other`. On a tie it
    /// should, or one flow would lose item after item.
    fn loses_before(&self, candidate: usize, other: usize) -> bool {
        let (length, claim) = self.weigh(candidate);
        let (other_length, other_claim) = self.weigh(other);
        if claim != other_claim && length.min(other_length) > self.fair_length() / 2.0 {
            claim < other_claim
        } else {
            length >= other_length
        }
    }

    /// The flow's length, and the claim of its worst item. Its length is its bytes divided by
    /// its share, in the class that gives it most.
    fn weigh(&self, id: usize) -> (f32, Option<u64>) {
        let Some(node) = self.expendable(id) else {
            return (0.0, None);
        };
        let (flow, worst) = (&self.flows[id], &self.nodes[node]);
        let uncounted = if flow.source.is_established() {
            worst.size.into()
        } else {
            NEW_SOURCE_BYTES
        };
        let shares = flow.source.memberships().map(|(class, weight)| {
            class.fraction() * weight as f32 / self.classes[class as usize].total_weight as f32
        });
        let bytes = FIRST_ITEM_BYTES + flow.bytes.saturating_sub(uncounted);
        (
            bytes as f32 / shares.fold(0.0, f32::max),
            worst.rank.claim(),
        )
    }

    /// The length of a flow that holds exactly its share. Empty classes leave theirs to the others.
    fn fair_length(&self) -> f32 {
        let classes = [ClassId::Staked, ClassId::Established, ClassId::New].into_iter();
        let busy = classes.filter(|&class| self.classes[class as usize].total_weight > 0);
        self.bytes as f32 / busy.map(ClassId::fraction).sum::<f32>()
    }
}
