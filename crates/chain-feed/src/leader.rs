//! One validator's leader slots, in this epoch and the next.

use crate::Problem;
use crate::node::Node;

/// Agave keeps transactions from 20 slots before it leads.
const SLOTS_AHEAD: u64 = 20;

/// The validator may itself be a little behind the node.
const SLOTS_BEHIND: u64 = 8;

pub(crate) struct LeaderSchedule {
    leader: [u8; 32],
    /// In order.
    slots: Vec<u64>,
    /// The first slot of the next epoch.
    epoch_end: u64,
    has_next_epoch: bool,
    /// Whether the node is the leader itself.
    pub is_own: bool,
}

impl LeaderSchedule {
    pub(crate) fn new(leader: [u8; 32]) -> Self {
        Self {
            leader,
            slots: Vec::new(),
            epoch_end: 0,
            has_next_epoch: false,
            is_own: false,
        }
    }

    /// Asks for the schedule only if an epoch has begun, or the next one's schedule is still missing.
    pub(crate) fn update(&mut self, node: &Node, slot: u64) -> Result<(), Problem> {
        self.is_own = node.identity() == Some(self.leader);
        if slot < self.epoch_end && self.has_next_epoch {
            return Ok(());
        }
        let epoch = node.epoch_info()?;
        let start = epoch.absolute_slot.saturating_sub(epoch.slot_index);
        let end = start.saturating_add(epoch.slots_in_epoch);
        let current = node.leader_slots(&self.leader, start)?;
        let next = node.leader_slots(&self.leader, end);
        (self.epoch_end, self.has_next_epoch) = (end, next.is_ok());
        (self.slots).retain(|slot| (start.saturating_sub(SLOTS_BEHIND)..start).contains(slot));
        self.slots.extend(current);
        self.slots.extend(next.unwrap_or_default());
        self.slots.sort_unstable();
        Ok(())
    }

    /// Whether it leads near any slot from `first` to `last`. It is `None` if it has no
    /// slots at all, which more likely means a wrong key than that it wants no traffic.
    pub(crate) fn is_near(&self, first: u64, last: u64) -> Option<bool> {
        let (first, last) = (
            first.saturating_sub(SLOTS_BEHIND),
            last.saturating_add(SLOTS_AHEAD),
        );
        let next = self
            .slots
            .get(self.slots.partition_point(|&slot| slot < first));
        let is_known = last < self.epoch_end || (self.has_next_epoch && first < self.epoch_end);
        (!self.slots.is_empty()).then(|| !is_known || next.is_some_and(|&slot| slot <= last))
    }
}
