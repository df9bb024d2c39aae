//! The order of each flow's items: by level, and within a level by arrival.
//!
//! As in an order book, there is a linked list for each level. A flow holds the list of its highest
//! level itself, and a map holds the lower ones. So only a backlog of mixed priorities costs a
//! search or an allocation.

use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::RangeInclusive;

const NONE: u32 = u32::MAX;

/// The most that an entry of the map takes, in a B-tree whose nodes are as empty as they may be.
const ENTRY_BYTES: usize = 72;

/// The two ends of a list, or the two neighbours of a node.
#[derive(Clone, Copy)]
struct Pair {
    first: u32,
    last: u32,
}

const EMPTY: Pair = Pair {
    first: NONE,
    last: NONE,
};

/// A flow's highest level.
pub(super) struct Front {
    list: Pair,
    level: u64,
    has_lower: bool,
}

impl Front {
    pub(super) const EMPTY: Self = Self {
        list: EMPTY,
        level: 0,
        has_lower: false,
    };

    /// The node that is served next.
    #[inline]
    pub(super) fn best(&self) -> usize {
        self.list.first as usize
    }

    pub(super) fn level(&self) -> u64 {
        self.level
    }
}

pub(super) struct Levels {
    /// Each node's predecessor and successor. They are kept apart from the nodes, so that
    /// walking a list does not wait for one cache miss after another.
    links: Vec<Pair>,
    /// The lists below each flow's highest level, keyed by flow and level.
    lower: BTreeMap<(usize, u64), Pair>,
}

fn levels_of(flow: usize) -> RangeInclusive<(usize, u64)> {
    (flow, 0)..=(flow, u64::MAX)
}

impl Levels {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            links: Vec::with_capacity(capacity),
            lower: BTreeMap::new(),
        }
    }

    pub(super) fn memory(capacity: usize) -> usize {
        capacity * (size_of::<Pair>() + ENTRY_BYTES)
    }

    /// A number above that of every node that has ever been linked.
    pub(super) fn node_bound(&self) -> usize {
        self.links.len()
    }

    /// The nodes of a flow's highest level, in order.
    pub(super) fn walk(&self, front: &Front) -> impl Iterator<Item = usize> {
        let next = |&node: &u32| Some(self.links[node as usize].last).filter(|&next| next != NONE);
        successors(Some(front.list.first), next).map(|node| node as usize)
    }

    /// The oldest node of a flow's lowest level.
    #[inline]
    pub(super) fn worst(&self, flow: usize, front: &Front) -> usize {
        if front.has_lower
            && let Some((_, lowest)) = self.lower.range(levels_of(flow)).next()
        {
            return lowest.first as usize;
        }
        front.best()
    }

    /// Puts a node at the end of its level.
    #[inline]
    pub(super) fn link(&mut self, (flow, front): (usize, &mut Front), node: usize, level: u64) {
        if front.list.first == NONE {
            front.level = level;
        } else if level > front.level {
            self.lower.insert((flow, front.level), front.list);
            (front.list, front.level, front.has_lower) = (EMPTY, level, true);
        }
        let list = if level == front.level {
            &mut front.list
        } else {
            front.has_lower = true;
            self.lower.entry((flow, level)).or_insert(EMPTY)
        };
        if self.links.len() <= node {
            self.links.resize(node + 1, EMPTY);
        }
        let previous = std::mem::replace(&mut list.last, node as u32);
        self.links[node] = Pair {
            first: previous,
            last: NONE,
        };
        match previous {
            NONE => list.first = node as u32,
            _ => self.links[previous as usize].last = node as u32,
        }
    }

    #[inline]
    pub(super) fn unlink(&mut self, (flow, front): (usize, &mut Front), node: usize, level: u64) {
        let list = if level == front.level {
            &mut front.list
        } else {
            let list = self.lower.get_mut(&(flow, level));
            list.expect("a linked node has a list")
        };
        let Pair {
            first: previous,
            last: next,
        } = self.links[node];
        match previous {
            NONE => list.first = next,
            _ => self.links[previous as usize].last = next,
        }
        match next {
            NONE => list.last = previous,
            _ => self.links[next as usize].first = previous,
        }
        if list.first != NONE || !front.has_lower {
            return;
        }
        if level != front.level {
            self.lower.remove(&(flow, level));
        } else if let Some((&key, &list)) = self.lower.range(levels_of(flow)).next_back() {
            self.lower.remove(&key);
            (front.list, front.level) = (list, key.1);
        } else {
            front.has_lower = false;
        }
    }
}
