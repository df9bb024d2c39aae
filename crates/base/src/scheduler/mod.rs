//! The one policy of who is served next.
//!
//! Within a class this is start-time fair queueing (Goyal, Vin and Cheng,
//! 1996). Each source with an item waiting has a flow, and serving an item
//! moves the flow's start tag on by cost ÷ weight. An item is paid for after it
//! is served, so its size never decides whether its turn comes.
//!
//! A flow's turn goes to its item with the highest [`Rank`]. Every other turn goes instead to the
//! highest bid of any flow, if that beats the item whose turn it is. So a source keeps half of its
//! share whatever it pays, and sources that pay alike keep all of theirs.

mod class;
mod eviction;
mod heap;
mod levels;
mod rank;
mod remembered;
mod source;

use std::collections::hash_map::Entry;
use std::convert::Infallible;

use foldhash::{HashMap, HashMapExt};
use slab::Slab;

use self::class::{Class, ClassId, Split, duration};
use self::eviction::Search;
use self::heap::{IndexedHeap, VirtualTime};
use self::levels::{Front, Levels};
pub use self::rank::{Backing, Rank};
use self::remembered::Remembered;
pub use self::source::Source;

struct Node<T> {
    item: T,
    rank: Rank,
    cost: u32,
    size: u32,
    flow: u32,
}

struct Flow {
    source: Source,
    front: Front,
    items: u32,
    bytes: u64,
    /// The virtual time at which the flow's next item starts, in each of its classes; see
    /// [`ClassId::tag`].
    starts: [VirtualTime; 2],
}

/// A queue that serves its sources fairly.
///
/// Staked sources share four fifths of the service by stake. Established
/// sources share four fifths of the rest by weight, and new ones what remains.
/// A class takes whatever another leaves. A staked source also competes as an
/// established one, so it never gets less than it would without its stake.
pub struct Scheduler<T> {
    nodes: Slab<Node<T>>,
    levels: Levels,
    flows: Slab<Flow>,
    flow_by_key: HashMap<u64, u32>,
    /// Indexed by [`ClassId`].
    classes: [Class; 3],
    staked_split: Split,
    established_split: Split,
    /// The nodes that have a bid, the highest first and then the oldest.
    bids: IndexedHeap,
    bids_made: u64,
    is_bids_turn: bool,
    /// The node that [`Scheduler::review`] looked at last.
    reviewed: usize,
    bytes: u64,
    typical_cost: u32,
    remembered: Remembered,
    search: Search,
    is_kept: Option<fn(&T) -> bool>,
}

impl<T> Scheduler<T> {
    /// The scheduler allocates again only for more than `capacity` items, or for a source that has
    /// items of several priorities waiting. `typical_cost` is what an item is assumed to cost until
    /// it is served.
    pub fn new(capacity: usize, typical_cost: u32) -> Self {
        Self {
            nodes: Slab::with_capacity(capacity),
            levels: Levels::new(capacity),
            flows: Slab::with_capacity(capacity),
            // A map that is at most half full clears out removed entries without reallocating.
            flow_by_key: HashMap::with_capacity(2 * capacity),
            classes: [(); 3].map(|()| Class::new(capacity)),
            staked_split: Split::default(),
            established_split: Split::default(),
            bids: IndexedHeap::new(capacity),
            bids_made: 0,
            is_bids_turn: true,
            reviewed: 0,
            bytes: 0,
            typical_cost: typical_cost.max(1),
            remembered: Remembered::new(),
            search: Search::default(),
            is_kept: None,
        }
    }

    /// From now on, [`Scheduler::evict`] takes no item of which `is_kept` is true.
    pub fn keep(&mut self, is_kept: fn(&T) -> bool) {
        self.is_kept = Some(is_kept);
    }

    /// The most bytes that a scheduler takes for `capacity` items.
    pub fn memory(capacity: usize) -> usize {
        slab_bytes::<Node<T>>(capacity)
            + Levels::memory(capacity)
            + slab_bytes::<Flow>(capacity)
            + hash_map_bytes::<u64, u32>(2 * capacity)
            + 4 * IndexedHeap::memory(capacity)
            + Remembered::MEMORY
    }

    /// How many items are waiting.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether no item is waiting.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// How many sources have an item waiting.
    pub fn sources(&self) -> usize {
        self.flows.len()
    }

    /// How many items the source has waiting.
    pub fn waiting(&self, source: Source) -> usize {
        let flow = self.flow_by_key.get(&{ source.key });
        flow.map_or(0, |&id| self.flows[id as usize].items as usize)
    }

    /// A guess at the next `count` items to leave each class.
    pub fn upcoming(&self, count: usize) -> impl Iterator<Item = &T> {
        self.classes.iter().flat_map(move |class| {
            let flows = class.heap.near_top(count);
            let each = count / flows.len().max(1);
            let nodes =
                flows.flat_map(move |id| self.levels.walk(&self.flows[id].front).take(each));
            nodes.map(|node| &self.nodes[node].item)
        })
    }

    /// Queues an item behind those of its source that rank as high. Shares are measured in
    /// `cost`. Only [`Scheduler::evict`] looks at `size`, which is in bytes.
    #[inline]
    pub fn push(&mut self, source: Source, cost: u32, size: u32, rank: Rank, item: T) {
        let id = match self.flow_by_key.entry(source.key) {
            Entry::Occupied(known) => {
                let id = *known.get() as usize;
                if self.flows[id].source != source {
                    self.reclassify(id, source);
                }
                id
            }
            Entry::Vacant(new) => {
                let id = self.flows.insert(Flow {
                    source,
                    front: Front::EMPTY,
                    items: 0,
                    bytes: 0,
                    starts: self.remembered.take(source),
                });
                new.insert(id as u32);
                self.join_classes(id);
                id
            }
        };
        let node = self.nodes.insert(Node {
            item,
            rank,
            cost,
            size,
            flow: id as u32,
        });
        let flow = &mut self.flows[id];
        flow.items += 1;
        flow.bytes += u64::from(size);
        self.bytes += u64::from(size);
        self.levels.link((id, &mut flow.front), node, rank.level());
        if let Some(bid) = rank.bid() {
            self.make_bid(node, bid);
        }
        self.consider_for_eviction(id);
    }

    fn make_bid(&mut self, node: usize, bid: u64) {
        self.bids_made += 1;
        let order = VirtualTime::from(!bid) << u64::BITS | VirtualTime::from(self.bids_made);
        self.bids.insert(node, order);
    }

    /// Lets `revise` change the ranks of up to `count` items. Repeated calls go round them all.
    /// `revise` may make an item urgent, or decide a backing that is awaited.
    pub fn review(&mut self, count: usize, mut revise: impl FnMut(&mut T, &mut Rank)) {
        let bound = self.levels.node_bound();
        for _ in 0..count.min(bound) {
            let next = self.reviewed + 1;
            let index = if next < bound { next } else { 0 };
            self.reviewed = index;
            let Some(node) = self.nodes.get_mut(index) else {
                continue;
            };
            let (old, id) = (node.rank, node.flow as usize);
            revise(&mut node.item, &mut node.rank);
            if node.rank == old {
                continue;
            }
            let front = &mut self.flows[id].front;
            if old.level() == front.level() {
                // The item is in its flow's highest level, so nothing overtakes it. Making it
                // urgent would only move it ahead of older items.
                node.rank.is_urgent = old.is_urgent;
            }
            let new = node.rank;
            if new.level() != old.level() {
                self.levels.unlink((id, front), index, old.level());
                self.levels.link((id, front), index, new.level());
            }
            if let (None, Some(bid)) = (old.bid(), new.bid()) {
                self.make_bid(index, bid);
            }
        }
    }

    /// Removes the item whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        Some(self.pop_checked(|_| Ok::<_, Infallible>(()))?.0)
    }

    /// Removes the item whose turn it is. Its source is charged only if `check` passes it.
    #[inline]
    pub fn pop_checked<E>(
        &mut self,
        check: impl FnOnce(&T) -> Result<(), E>,
    ) -> Option<(T, Result<(), E>)> {
        let [staked, established, new] = self.classes.each_ref().map(|class| class.heap.first());
        let (class, id) = match (staked, established, new) {
            (Some(id), ..) if self.staked_split.is_majors_turn() => (ClassId::Staked, id),
            (_, Some(id), _) if new.is_none() || self.established_split.is_majors_turn() => {
                (ClassId::Established, id)
            }
            _ => (ClassId::New, new?),
        };
        let best = self.flows[id].front.best();
        let outbids = |&top: &usize| self.nodes[top].rank.bid() > self.nodes[best].rank.bid();
        if let Some(top) = self
            .bids
            .first()
            .filter(|_| self.is_bids_turn)
            .filter(outbids)
        {
            let verdict = check(&self.nodes[top].item);
            self.is_bids_turn = verdict.is_err();
            return Some((self.remove(top), verdict));
        }
        let (verdict, cost) = (check(&self.nodes[best].item), self.nodes[best].cost);
        if verdict.is_ok() {
            if staked.is_some() {
                self.staked_split.charge(class == ClassId::Staked, cost);
            }
            if class != ClassId::Staked && established.is_some() && new.is_some() {
                let is_established = class == ClassId::Established;
                self.established_split.charge(is_established, cost);
            }
            self.charge(id, class, cost);
            self.is_bids_turn = true;
        }
        Some((self.remove(best), verdict))
    }

    /// Moves what a source has waiting to the established class.
    pub fn establish(&mut self, key: u64) {
        if let Some(&id) = self.flow_by_key.get(&key) {
            let source = self.flows[id as usize].source;
            if !source.is_established() {
                self.reclassify(id as usize, source.established());
            }
        }
    }

    #[inline]
    fn charge(&mut self, id: usize, served_by: ClassId, cost: u32) {
        let flow = &mut self.flows[id];
        for (class_id, weight) in flow.source.memberships() {
            let class = &mut self.classes[class_id as usize];
            let start = &mut flow.starts[class_id.tag()];
            *start = if class_id == served_by {
                class.serve(*start, cost, weight, self.typical_cost)
            } else {
                class.served_elsewhere(*start, cost, weight)
            };
            if flow.items > 1 {
                let delay = 2 * duration(self.typical_cost, weight);
                class.heap.update(id, *start + delay);
            }
        }
    }

    /// Flows are ordered by their start tag plus two typical items, so that the
    /// heavier of two that start together goes first. A flow that is under its
    /// share adds only one, which puts it ahead of the busy flows of its weight,
    /// as FQ-CoDel does for sparse flows (RFC 8290).
    #[inline]
    fn join_classes(&mut self, id: usize) {
        let flow = &mut self.flows[id];
        for (class_id, weight) in flow.source.memberships() {
            let class = &mut self.classes[class_id as usize];
            let start = &mut flow.starts[class_id.tag()];
            let items = if *start > class.now { 2 } else { 1 };
            *start = class.now.max(*start);
            class.total_weight += u64::from(weight);
            let delay = items * duration(self.typical_cost, weight);
            class.heap.insert(id, *start + delay);
        }
    }

    #[inline]
    fn leave_classes(&mut self, id: usize) {
        for (class, weight) in self.flows[id].source.memberships() {
            let class = &mut self.classes[class as usize];
            class.total_weight -= u64::from(weight);
            class.heap.remove(id);
        }
    }

    #[cold]
    fn reclassify(&mut self, id: usize, source: Source) {
        self.leave_classes(id);
        let flow = &mut self.flows[id];
        if flow.source.is_established() != source.is_established() {
            // Each class has its own virtual time, so the old start tags mean nothing in the new
            // class.
            flow.starts = [0; 2];
        }
        flow.source = source;
        self.join_classes(id);
    }

    #[inline]
    fn remove(&mut self, index: usize) -> T {
        let node = self.nodes.remove(index);
        let (id, level) = (node.flow as usize, node.rank.level());
        let flow = &mut self.flows[id];
        self.levels.unlink((id, &mut flow.front), index, level);
        if node.rank.bid().is_some() {
            self.bids.remove(index);
        }
        flow.items -= 1;
        flow.bytes -= u64::from(node.size);
        self.bytes -= u64::from(node.size);
        if flow.items == 0 {
            self.leave_classes(id);
            let Flow { source, starts, .. } = self.flows.remove(id);
            self.flow_by_key.remove(&{ source.key });
            self.remembered.insert(source, starts);
            self.search.victim.take_if(|victim| *victim == id);
            self.search.active &= !self.flows.is_empty();
        }
        node.item
    }
}

/// A slab's entry is the value or the index of the next vacant one.
fn slab_bytes<T>(capacity: usize) -> usize {
    capacity * size_of::<Result<T, usize>>()
}

/// The standard map has a power of two of buckets, at most seven eighths full,
/// and a control byte for each.
fn hash_map_bytes<K, V>(capacity: usize) -> usize {
    (capacity * 8 / 7).next_power_of_two() * (size_of::<(K, V)>() + 1)
}
