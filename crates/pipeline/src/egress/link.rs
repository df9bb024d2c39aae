//! A worker's route to one destination, with the packets that it has staged for it.

use std::mem;

use crate::batch::MAX_PACKETS;
use crate::buffer::recycle;
use crate::destination::{Route, SendStatus};

pub(super) struct Link {
    pub route: Route,
    /// Indices of the staged packets that this destination has yet to take.
    pub pending: Vec<u16>,
    slices: Vec<&'static [u8]>,
}

impl Link {
    pub fn new(route: Route, capacity: usize) -> Self {
        Self {
            route,
            pending: Vec::with_capacity(capacity),
            slices: Vec::with_capacity(MAX_PACKETS),
        }
    }

    pub fn memory(capacity: usize) -> usize {
        size_of::<Self>() + capacity * size_of::<u16>() + MAX_PACKETS * size_of::<&[u8]>()
    }

    /// Offers one packet for each of `statuses`, and returns how many were not blocked.
    pub fn offer<'a>(
        &mut self,
        packets: impl Iterator<Item = &'a [u8]>,
        statuses: &mut [SendStatus],
    ) -> usize {
        if statuses.is_empty() {
            return 0;
        }
        let mut slices = recycle(mem::take(&mut self.slices));
        slices.extend(packets.take(statuses.len()));
        self.route.destination.send(&slices, statuses);
        self.slices = recycle(slices);
        let is_taken = |status: &&SendStatus| **status != SendStatus::Blocked;
        statuses.iter().filter(is_taken).count()
    }
}
