//! One validator's leader slots, in this epoch and the next.

use crate::Problem;
use crate::node::Node;

/// Agave keeps transactions from 20 slots before it leads.
const SLOTS_AHEAD: u64 = 20;

/// The validator may be a little behind the node, so a leader slot still counts as near for this
/// many slots after it.
const SLOTS_BEHIND: u64 = 8;

/// A leader has this many slots in a row, starting at a multiple of it.
const WINDOW: u64 = 4;

#[derive(Default)]
pub(crate) struct LeaderSchedule {
    /// The validator that the leader rule is about. Without one, the node's own slots are
    /// followed, only so that the operator can be told how they went.
    configured: Option<[u8; 32]>,
    /// The node's identity.
    own: Option<[u8; 32]>,
    /// The leader's slots, in ascending order.
    slots: Vec<u64>,
    /// The first slot of the next epoch.
    epoch_end: u64,
    has_next_epoch: bool,
}

impl LeaderSchedule {
    pub(crate) fn new(configured: Option<[u8; 32]>) -> Self {
        Self {
            configured,
            ..Self::default()
        }
    }

    /// Whether the node is the leader itself.
    pub(crate) fn is_own(&self) -> bool {
        self.own == self.configured
    }

    /// Asks for the schedule only if an epoch has begun, or the next one's schedule is still missing.
    pub(crate) fn update(&mut self, node: &Node, slot: u64) -> Result<(), Problem> {
        let own = node.identity();
        if self.configured.is_none() && own != self.own {
            *self = Self::default();
        }
        self.own = own;
        let Some(leader) = self.configured.or(own) else {
            return Ok(());
        };
        if slot < self.epoch_end && self.has_next_epoch {
            return Ok(());
        }
        let epoch = node.epoch_info()?;
        let start = epoch.absolute_slot.saturating_sub(epoch.slot_index);
        let end = start.saturating_add(epoch.slots_in_epoch);
        let current = node.leader_slots(&leader, start)?;
        let next = node.leader_slots(&leader, end);
        (self.epoch_end, self.has_next_epoch) = (end, next.is_ok());
        let just_before = start.saturating_sub(SLOTS_BEHIND)..start;
        self.slots.retain(|slot| just_before.contains(slot));
        self.slots.extend(current);
        self.slots.extend(next.unwrap_or_default());
        self.slots.sort_unstable();
        Ok(())
    }

    /// The first slot of the window that `slot` is in, if that is one of this leader's.
    pub(crate) fn window(&self, slot: u64) -> Option<u64> {
        let leads = self.slots.binary_search(&slot).is_ok();
        leads.then_some(slot - slot % WINDOW)
    }

    /// Whether the validator leads near any slot from `first` to `last`. This is `None` if it has
    /// no slots at all, which more likely means that the key is wrong than that it wants no
    /// traffic.
    pub(crate) fn is_near(&self, first: u64, last: u64) -> Option<bool> {
        self.configured?;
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
