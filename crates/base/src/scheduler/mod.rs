//! The one policy of who is served next.
//!
//! Within a class this is start-time fair queueing (Goyal, Vin and Cheng,
//! 1996). Each source with an item waiting has a flow, and serving an item
//! moves the flow's start tag on by cost ÷ weight. An item is paid for after it
//! is served, so its size never decides whether its turn comes.

mod class;
mod eviction;
mod heap;
mod remembered;
mod source;

use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::iter::successors;

use foldhash::{HashMap, HashMapExt};
use slab::Slab;

use self::class::{Class, ClassId, Split, duration};
use self::eviction::Search;
use self::heap::{IndexedHeap, VirtualTime};
use self::remembered::Remembered;
pub use self::source::Source;

struct Node<T> {
    item: T,
    cost: u32,
    size: u32,
}

struct Flow {
    source: Source,
    first: u32,
    last: u32,
    items: u32,
    bytes: u64,
    /// When its first item starts in each of its classes; see [`ClassId::tag`].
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
    /// Each node's successor in its flow; meaningless for the last. It is kept apart from
    /// the nodes, so that walking a flow does not wait for one cache miss after another.
    next: Vec<u32>,
    flows: Slab<Flow>,
    flow_by_key: HashMap<u64, u32>,
    /// Indexed by [`ClassId`].
    classes: [Class; 3],
    staked_split: Split,
    established_split: Split,
    typical_cost: u32,
    remembered: Remembered,
    search: Search,
    is_kept: Option<fn(&T) -> bool>,
}

impl<T> Scheduler<T> {
    /// It allocates again only if it is given more than `capacity` items.
    /// `typical_cost` is what an item is assumed to cost until it is served.
    pub fn new(capacity: usize, typical_cost: u32) -> Self {
        Self {
            nodes: Slab::with_capacity(capacity),
            next: Vec::with_capacity(capacity),
            flows: Slab::with_capacity(capacity),
            // A map that is at most half full clears its tombstones in place.
            flow_by_key: HashMap::with_capacity(2 * capacity),
            classes: [(); 3].map(|()| Class::new(capacity)),
            staked_split: Split::default(),
            established_split: Split::default(),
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

    /// The bytes that [`Scheduler::new`] allocates.
    pub fn memory(capacity: usize) -> usize {
        slab_bytes::<Node<T>>(capacity)
            + capacity * size_of::<u32>()
            + slab_bytes::<Flow>(capacity)
            + hash_map_bytes::<u64, u32>(2 * capacity)
            + 3 * IndexedHeap::memory(capacity)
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
        let flow = self.flow_by_key.get(&source.key);
        flow.map_or(0, |&id| self.flows[id as usize].items as usize)
    }

    /// A guess at the next `count` items to leave each class.
    pub fn upcoming(&self, count: usize) -> impl Iterator<Item = &T> {
        self.classes.iter().flat_map(move |class| {
            let flows = class.heap.near_top(count);
            let each = count / flows.len().max(1);
            flows.flat_map(move |id| {
                let Flow { first, items, .. } = self.flows[id];
                successors(Some(first), |&node| Some(self.next[node as usize]))
                    .take(each.min(items as usize))
                    .map(|node| &self.nodes[node as usize].item)
            })
        })
    }

    /// Queues an item behind its source's others. Shares are measured in
    /// `cost`. Only [`Scheduler::evict`] looks at `size`, which is in bytes.
    #[inline]
    pub fn push(&mut self, source: Source, cost: u32, size: u32, item: T) {
        let node = self.nodes.insert(Node { item, cost, size }) as u32;
        if self.next.len() <= node as usize {
            self.next.resize(node as usize + 1, 0);
        }
        let id = match self.flow_by_key.entry(source.key) {
            Entry::Occupied(known) => {
                let id = *known.get() as usize;
                let flow = &mut self.flows[id];
                self.next[flow.last as usize] = node;
                flow.last = node;
                flow.items += 1;
                flow.bytes += u64::from(size);
                if flow.source != source {
                    self.reclassify(id, source);
                }
                id
            }
            Entry::Vacant(new) => {
                let id = self.flows.insert(Flow {
                    source,
                    first: node,
                    last: node,
                    items: 1,
                    bytes: size.into(),
                    starts: self.remembered.take(source),
                });
                new.insert(id as u32);
                self.join_classes(id);
                id
            }
        };
        self.consider_for_eviction(id);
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
        let node = &self.nodes[self.flows[id].first as usize];
        let (verdict, cost) = (check(&node.item), node.cost);
        if verdict.is_ok() {
            if staked.is_some() {
                self.staked_split.charge(class == ClassId::Staked, cost);
            }
            if class != ClassId::Staked && established.is_some() && new.is_some() {
                (self.established_split).charge(class == ClassId::Established, cost);
            }
            self.charge(id, class, cost);
        }
        Some((self.remove_first(id), verdict))
    }

    fn first_item(&self, id: usize) -> &T {
        &self.nodes[self.flows[id].first as usize].item
    }

    /// Moves the flow's first item to its back.
    fn rotate(&mut self, id: usize) {
        let flow = &mut self.flows[id];
        let first = flow.first;
        self.next[flow.last as usize] = first;
        (flow.first, flow.last) = (self.next[first as usize], first);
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
            *start = match class_id == served_by {
                true => class.serve(*start, cost, weight, self.typical_cost),
                false => class.served_elsewhere(*start, cost, weight),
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
            (class.heap).insert(id, *start + items * duration(self.typical_cost, weight));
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
            // Each class has its own virtual time.
            flow.starts = [0; 2];
        }
        flow.source = source;
        self.join_classes(id);
    }

    #[inline]
    fn remove_first(&mut self, id: usize) -> T {
        let flow = &mut self.flows[id];
        let node = self.nodes.remove(flow.first as usize);
        flow.first = self.next[flow.first as usize];
        flow.items -= 1;
        flow.bytes -= u64::from(node.size);
        if flow.items == 0 {
            self.leave_classes(id);
            let Flow { source, starts, .. } = self.flows.remove(id);
            self.flow_by_key.remove(&source.key);
            self.remembered.insert(source, starts);
            self.search.longest.take_if(|longest| *longest == id);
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
