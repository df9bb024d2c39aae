//! Weighted fair queueing (Demers, Keshav and Shenker, "Analysis and Simulation
//! of a Fair Queueing Algorithm", 1989).
//!
//! Each source with a packet waiting has a flow. Serving a packet moves its
//! flow's virtual time on by cost ÷ weight, and the queue's by cost ÷ all the
//! flows' weights. The flow whose first packet would finish earliest is next.
//! A new flow starts from the queue's time, so nothing need be remembered of a
//! source without packets, and there are never more flows than packets.

use std::collections::hash_map::Entry;
use std::iter::successors;

use foldhash::{HashMap, HashMapExt};
use slab::Slab;

use crate::heap::{IndexedHeap, VirtualTime};

/// Whose packet it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    pub key: u64,
    pub weight: u32,
    pub staked: bool,
}

struct Node<T> {
    packet: T,
    cost: u32,
    /// Meaningless in a flow's last node.
    next: u32,
}

struct Flow {
    key: u64,
    weight: u32,
    /// The virtual time that a unit of cost takes.
    stride: u32,
    first: u32,
    last: u32,
    packets: u32,
    /// The virtual time at which its first packet starts.
    start: VirtualTime,
    /// The virtual time that all its packets will take.
    backlog: VirtualTime,
}

impl Flow {
    fn charge(&self, cost: u32) -> VirtualTime {
        (u64::from(cost) * u64::from(self.stride)).into()
    }
}

pub(crate) struct FairQueue<T> {
    nodes: Slab<Node<T>>,
    flows: Slab<Flow>,
    flow_by_key: HashMap<u64, u32>,
    heap: IndexedHeap,
    now: VirtualTime,
    total_weight: u64,
    /// The flow with the greatest backlog, among those looked at lately.
    heaviest: Option<usize>,
    evictions: usize,
}

impl<T> FairQueue<T> {
    /// The caller must never queue more than `capacity` packets.
    pub fn new(capacity: usize) -> Self {
        Self {
            nodes: Slab::with_capacity(capacity),
            flows: Slab::with_capacity(capacity),
            // A map that is at most half full clears its tombstones in place.
            flow_by_key: HashMap::with_capacity(2 * capacity),
            heap: IndexedHeap::new(capacity),
            now: 0,
            total_weight: 0,
            heaviest: None,
            evictions: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn sources(&self) -> usize {
        self.flows.len()
    }

    pub fn waiting(&self, source: Source) -> usize {
        let flow = self.flow_by_key.get(&source.key);
        flow.map_or(0, |&id| self.flows[id as usize].packets as usize)
    }

    /// The cost of the packet whose turn it is.
    pub fn next_cost(&self) -> i64 {
        let first = self.heap.first().map(|id| self.flows[id].first);
        first.map_or(0, |node| self.nodes[node as usize].cost.into())
    }

    /// A guess at the next `count` packets to leave.
    pub fn upcoming(&self, count: usize) -> impl Iterator<Item = &T> {
        let flows = self.heap.near_top(count);
        let each = count / flows.len().max(1);
        flows.flat_map(move |id| {
            let Flow { first, packets, .. } = self.flows[id];
            successors(Some(&self.nodes[first as usize]), |node| {
                self.nodes.get(node.next as usize)
            })
            .take(each.min(packets as usize))
            .map(|node| &node.packet)
        })
    }

    #[inline]
    pub fn push(&mut self, source: Source, cost: u32, packet: T) {
        let node = self.nodes.insert(Node {
            packet,
            cost,
            next: 0,
        }) as u32;
        let id = match self.flow_by_key.entry(source.key) {
            Entry::Occupied(known) => {
                let id = *known.get() as usize;
                let flow = &mut self.flows[id];
                self.nodes[flow.last as usize].next = node;
                flow.last = node;
                flow.packets += 1;
                flow.backlog += flow.charge(cost);
                id
            }
            Entry::Vacant(new) => {
                let weight = source.weight.max(1);
                self.total_weight += u64::from(weight);
                let mut flow = Flow {
                    key: source.key,
                    weight,
                    stride: u32::MAX / weight,
                    first: node,
                    last: node,
                    packets: 1,
                    start: self.now,
                    backlog: 0,
                };
                flow.backlog = flow.charge(cost);
                let finish = flow.start + flow.backlog;
                let id = self.flows.insert(flow);
                new.insert(id as u32);
                self.heap.insert(id, finish);
                id
            }
        };
        self.weigh(id);
    }

    /// Removes the packet whose turn it is. `judge` decides what becomes of
    /// it, and its source is charged only if the verdict is `Ok`.
    #[inline]
    pub fn pop<E>(
        &mut self,
        judge: impl FnOnce(&T) -> Result<(), E>,
    ) -> Option<(T, Result<(), E>)> {
        let id = self.heap.first()?;
        let flow = &mut self.flows[id];
        let node = &self.nodes[flow.first as usize];
        let verdict = judge(&node.packet);
        if verdict.is_ok() {
            flow.start += flow.charge(node.cost);
            let elapsed = u64::from(node.cost) * u64::from(u32::MAX) / self.total_weight;
            // Time must not overtake the flows that are still waiting.
            self.now = flow
                .start
                .clamp(self.now, self.now + VirtualTime::from(elapsed));
        }
        Some((self.remove_first(id), verdict))
    }

    /// Removes the oldest packet of a source that has the most waiting, for its weight.
    ///
    /// A source that is still sending is weighed at every push; one that has
    /// gone quiet is found here, where each call weighs two more flows.
    pub fn evict(&mut self) -> Option<T> {
        self.evictions = self.evictions.wrapping_add(1);
        for id in self.heap.sample(self.evictions)? {
            self.weigh(id);
        }
        Some(self.remove_first(self.heaviest?))
    }

    #[inline]
    fn weigh(&mut self, id: usize) {
        let outweighed = |other: usize| self.flows[other].backlog < self.flows[id].backlog;
        if self.heaviest != Some(id) && self.heaviest.is_none_or(outweighed) {
            self.heaviest = Some(id);
        }
    }

    #[inline]
    fn remove_first(&mut self, id: usize) -> T {
        let flow = &mut self.flows[id];
        let node = self.nodes.remove(flow.first as usize);
        if flow.first == flow.last {
            self.total_weight -= u64::from(flow.weight);
            self.flow_by_key.remove(&flow.key);
            self.flows.remove(id);
            self.heap.remove(id);
            self.heaviest.take_if(|heaviest| *heaviest == id);
        } else {
            flow.first = node.next;
            flow.packets -= 1;
            flow.backlog -= flow.charge(node.cost);
            let next_cost = self.nodes[node.next as usize].cost;
            self.heap.update(id, flow.start + flow.charge(next_cost));
        }
        node.packet
    }
}
