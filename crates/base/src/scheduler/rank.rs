//! What the scheduler knows of how well an item pays.

/// Whether a transaction's payer holds the fee that it offers. Claiming a fee is free, so only
/// one that is known to be held may win service from another source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// The fee will not be checked, or it was counted for an earlier copy or nonce variant.
    Unchecked,
    /// The payer, the blockhash or the nonce is not known yet.
    Awaited,
    /// The payer holds this fee on top of its earlier ones.
    Held,
    /// The payer does not hold this fee on top of its earlier ones.
    Lacking,
}

/// An item's place among the others of its source, and its bid against other sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    /// Higher is better.
    pub priority: u64,
    /// Whether that priority can be believed.
    pub backing: Backing,
    /// Urgent items go before the rest of their source's, in the order in which they became urgent.
    pub is_urgent: bool,
}

impl Rank {
    /// For an item that found no backlog, and that no later one may overtake.
    pub const IN_ORDER: Self = Self {
        priority: 0,
        backing: Backing::Unchecked,
        is_urgent: true,
    };

    /// For an item that takes its place in a backlog.
    pub fn new(priority: u64, backing: Backing) -> Self {
        Self {
            priority,
            backing,
            is_urgent: false,
        }
    }

    /// A source's items are served from the highest level down, and evicted from the lowest up.
    #[inline]
    pub(super) fn level(self) -> u64 {
        match self.backing {
            _ if self.is_urgent => u64::MAX,
            Backing::Lacking => 0,
            _ => self.priority,
        }
    }

    /// What the item bids for the turns that go by priority.
    #[inline]
    pub(super) fn bid(self) -> Option<u64> {
        (self.backing == Backing::Held).then_some(self.priority)
    }

    /// What the item bids for staying in a full queue. An awaited backing counts here, because an
    /// honest first-time payer's item must last until its payer is looked up. A liar gains only
    /// memory by this, and no service.
    #[inline]
    pub(super) fn claim(self) -> Option<u64> {
        matches!(self.backing, Backing::Held | Backing::Awaited).then_some(self.priority)
    }
}
