//! The states of the packets that some backlog holds.

use std::ops::Index;

use slab::Slab;

use super::outcome::{CopyOutcome, PacketState, Settlement};
use crate::memory::slab_bytes;

pub(super) struct InFlight {
    /// Each with the index of the worker that verified it.
    states: Slab<(PacketState, usize)>,
    /// How many of them each worker verified.
    by_worker: Box<[usize]>,
    unsent_bytes: usize,
}

impl InFlight {
    pub fn new(workers: usize) -> Self {
        Self {
            states: Slab::new(),
            by_worker: vec![0; workers].into(),
            unsent_bytes: 0,
        }
    }

    pub fn memory(capacity: usize) -> usize {
        // While the slab grows, the old and the new one both exist.
        2 * slab_bytes::<(PacketState, usize)>(capacity)
    }

    pub fn grow_to(&mut self, capacity: usize) {
        (self.states).reserve_exact(capacity.saturating_sub(self.states.len()));
    }

    pub fn verified_by(&self, worker: usize) -> usize {
        self.by_worker[worker]
    }

    /// The bytes of those that no destination has sent.
    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    /// Returns the packet's key, which lasts until its last copy ends.
    pub fn insert(&mut self, packet: PacketState, worker: usize) -> usize {
        self.by_worker[worker] += 1;
        self.unsent_bytes += packet.unsent_bytes();
        self.states.insert((packet, worker))
    }

    #[inline]
    pub fn end_copy(&mut self, key: usize, outcome: CopyOutcome, settlement: &mut Settlement) {
        let (packet, worker) = &mut self.states[key];
        self.unsent_bytes -= packet.unsent_bytes();
        settlement.end_copy(packet, outcome);
        self.unsent_bytes += packet.unsent_bytes();
        if packet.copies == 0 {
            self.by_worker[*worker] -= 1;
            self.states.remove(key);
        }
    }
}

impl Index<usize> for InFlight {
    type Output = PacketState;

    fn index(&self, key: usize) -> &PacketState {
        &self.states[key].0
    }
}
