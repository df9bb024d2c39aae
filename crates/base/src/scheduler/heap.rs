//! An indexed binary min-heap of flows, in which any flow can be moved or removed. The bids
//! use one too, with nodes in the place of flows.

/// Virtual time. 64 bits would wrap within days of a flood.
pub(crate) type VirtualTime = u128;

pub(crate) struct IndexedHeap {
    heap: Vec<(VirtualTime, usize)>,
    /// Where each flow is in the heap.
    positions: Vec<u32>,
}

impl IndexedHeap {
    /// The heap allocates again only for flows numbered from `capacity` up.
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            heap: Vec::with_capacity(capacity),
            positions: vec![0; capacity],
        }
    }

    pub(crate) fn memory(capacity: usize) -> usize {
        capacity * (size_of::<(VirtualTime, usize)>() + size_of::<u32>())
    }

    pub(crate) fn first(&self) -> Option<usize> {
        self.heap.first().map(|&(_, flow)| flow)
    }

    /// Up to `count` flows from the top of the heap, which are roughly the earliest.
    pub(crate) fn near_top(&self, count: usize) -> impl ExactSizeIterator<Item = usize> {
        self.heap.iter().take(count).map(|&(_, flow)| flow)
    }

    /// Any one flow of the heap. Consecutive values of `turn` visit them all.
    pub(crate) fn sample(&self, turn: usize) -> Option<usize> {
        Some(self.heap[turn.checked_rem(self.heap.len())?].1)
    }

    pub(crate) fn insert(&mut self, flow: usize, tag: VirtualTime) {
        if flow >= self.positions.len() {
            self.positions.resize(flow + 1, 0);
        }
        self.heap.push((tag, flow));
        self.sift(self.heap.len() - 1, tag, flow);
    }

    pub(crate) fn update(&mut self, flow: usize, tag: VirtualTime) {
        self.sift(self.positions[flow] as usize, tag, flow);
    }

    pub(crate) fn remove(&mut self, flow: usize) {
        if let Some((tag, last)) = self.heap.pop()
            && last != flow
        {
            self.sift(self.positions[flow] as usize, tag, last);
        }
    }

    /// Moves the hole at `position` to where `tag` belongs, and puts `flow` there.
    fn sift(&mut self, mut position: usize, tag: VirtualTime, flow: usize) {
        while position > 0 && self.heap[(position - 1) / 2].0 > tag {
            let parent = (position - 1) / 2;
            self.place(position, self.heap[parent]);
            position = parent;
        }
        while let Some(child) = self.earlier_child(position)
            && self.heap[child].0 < tag
        {
            self.place(position, self.heap[child]);
            position = child;
        }
        self.place(position, (tag, flow));
    }

    fn earlier_child(&self, position: usize) -> Option<usize> {
        let children = 2 * position + 1..self.heap.len().min(2 * position + 3);
        children.min_by_key(|&child| self.heap[child].0)
    }

    fn place(&mut self, position: usize, entry: (VirtualTime, usize)) {
        self.heap[position] = entry;
        self.positions[entry.1] = position as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_flow_is_always_the_earliest() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut heap = IndexedHeap::new(50);
        let mut model = [None; 50];
        for _ in 0..20_000 {
            let (flow, tag) = (random.usize(..50), random.u128(..1000));
            match model[flow].replace(tag) {
                None => heap.insert(flow, tag),
                Some(_) if random.bool() => heap.update(flow, tag),
                Some(_) => {
                    heap.remove(flow);
                    model[flow] = None;
                }
            }
            let earliest = model.iter().flatten().min().copied();
            assert_eq!(heap.first().and_then(|flow| model[flow]), earliest);
        }
    }
}
