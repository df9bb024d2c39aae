//! The credit that senders get before they have shown how fast they are served.
//!
//! A grant cannot be taken back. If each of a crowd gets a whole initial window, more is
//! acknowledged than a slow destination's backlog holds. So where a bottleneck is known,
//! initial windows come out of one budget. A sender that finds it empty starts with one
//! stream, and doubles that with each round trip, as in TCP's slow start.
//!
//! Elsewhere there is no budget. Senders connect in a crowd before every leader slot, and
//! slow start would cost them round trips that the validator itself does not.

use super::INITIAL_WINDOW;
use super::sender::Sender;
use crate::time::{Nanos, SECOND};

/// In packets. The staked and the unstaked each have this much, and in legacy transactions of
/// the largest size the two together fit the default backlog of one worker.
const BUDGET: f32 = 3.0 * INITIAL_WINDOW;

/// Credit that stays unused is forgotten with this time constant, or idle connections would
/// hold the budget for ever.
const UNUSED_LIFETIME: Nanos = SECOND;

/// How long a lost packet counts as a sign of a bottleneck.
const LOSS_MEMORY: Nanos = 600 * SECOND;

/// One class of senders' use of its budget.
#[derive(Clone, Copy, Default)]
pub(super) struct InitialBudget {
    /// Credit that was lately granted, and has not come back as packets.
    granted: f32,
    /// The sum of the senders' [`Sender::excess`].
    pub excess: f32,
    swept: Nanos,
    lossy_until: Nanos,
}

impl InitialBudget {
    /// The initial window that a sender may have now. `is_capped` says that all its
    /// destinations have a rate limit.
    pub fn window(&self, is_capped: bool, now: Nanos) -> f32 {
        match is_capped || now < self.lossy_until {
            true => (BUDGET - self.granted - self.excess).clamp(0.0, INITIAL_WINDOW),
            false => INITIAL_WINDOW,
        }
    }

    pub fn grant(&mut self, streams: u32) {
        self.granted += streams as f32;
    }

    #[inline]
    pub fn spend(&mut self) {
        self.granted = (self.granted - 1.0).max(0.0);
    }

    /// Call [`Self::count`] for each sender after it.
    pub fn begin_sweep(&mut self, now: Nanos) {
        let periods = now.saturating_sub(self.swept) as f32 / UNUSED_LIFETIME as f32;
        self.granted *= (-periods).exp();
        (self.excess, self.swept) = (0.0, now);
    }

    pub fn count(&mut self, sender: &Sender) {
        self.excess += sender.excess();
        if let Some(loss) = sender.last_loss {
            self.lossy_until = self.lossy_until.max(loss + LOSS_MEMORY);
        }
    }
}
