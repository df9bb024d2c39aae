//! The classes of sources: how they split the service, and the order within each.

use super::heap::{IndexedHeap, VirtualTime};

/// Staked sources get this many times as much service as all others. Among the others, established
/// sources get this many times as much as new ones. Agave's split between staked and unstaked
/// streams is the same.
const RATIO: i64 = 4;

/// Service in one class counts against a flow in its other class too, but only up to this many
/// items ahead. Otherwise a flow that one class had served generously for a long time would be shut
/// out of the other.
const MAX_LEAD: VirtualTime = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClassId {
    Staked,
    Established,
    New,
}

impl ClassId {
    /// Its fraction of the service while every class has a backlog.
    pub(crate) fn fraction(self) -> f32 {
        const MINOR: f32 = 1.0 / (RATIO + 1) as f32;
        match self {
            Self::Staked => 1.0 - MINOR,
            Self::Established => MINOR * (1.0 - MINOR),
            Self::New => MINOR * MINOR,
        }
    }

    /// Which of a flow's two start tags belongs to this class.
    pub(crate) fn tag(self) -> usize {
        usize::from(self == Self::Staked)
    }
}

/// Divides service between two sides in the ratio [`RATIO`] to one.
#[derive(Default)]
pub(super) struct Split {
    /// The service that the major side has had beyond its share.
    lead: i64,
}

impl Split {
    pub(crate) fn is_majors_turn(&self) -> bool {
        self.lead <= 0
    }

    pub(crate) fn charge(&mut self, major: bool, cost: u32) {
        self.lead += i64::from(cost) * if major { 1 } else { -RATIO };
    }
}

/// The virtual time that a flow of this weight needs for an item of this cost.
#[inline]
pub(super) fn duration(cost: u32, weight: u32) -> VirtualTime {
    (u64::from(cost) * u64::from(u32::MAX / weight)).into()
}

/// The flows of one class, ordered by their tags.
pub(super) struct Class {
    pub heap: IndexedHeap,
    pub now: VirtualTime,
    pub total_weight: u64,
}

impl Class {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            heap: IndexedHeap::new(capacity),
            now: 0,
            total_weight: 0,
        }
    }

    /// Accounts for an item that this class served, and returns the flow's next start tag.
    ///
    /// As in WF²Q+ (Bennett and Zhang, "Hierarchical Packet Fair Queueing Algorithms", 1996),
    /// virtual time advances with the work done and never lags behind the flows. So a stream of
    /// one-item flows cannot stop the clock. An item counts as at most `typical` work, so that one
    /// expensive item does not carry the time past flows that are about to queue their next item.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        start: VirtualTime,
        cost: u32,
        weight: u32,
        typical: u32,
    ) -> VirtualTime {
        let finish = start + duration(cost, weight);
        let elapsed = u64::from(cost.min(typical)) * u64::from(u32::MAX) / self.total_weight;
        let advanced = finish.min(self.now + VirtualTime::from(elapsed));
        self.now = self.now.max(start).max(advanced);
        finish
    }

    /// The next start tag of a flow that its other class served.
    #[inline]
    pub(crate) fn served_elsewhere(
        &self,
        start: VirtualTime,
        cost: u32,
        weight: u32,
    ) -> VirtualTime {
        let duration = duration(cost, weight);
        (self.now + MAX_LEAD * duration).clamp(start, start + duration)
    }
}
