//! How one of a node's slot numbers has risen.

use std::collections::VecDeque;
use std::time::Duration;

/// With a new slot at every poll, this many steps cover over a minute.
const MAX_STEPS: usize = 256;

/// A reply from far ahead, as from a load balancer's wrong node, makes all others look stale. So
/// the highest slot is forgotten after this long.
const HIGHEST_LIFETIME: Duration = Duration::from_secs(60);

/// A slot's time is measured over at least this long. Over less, the moments at which we poll would
/// distort the result.
const MIN_MEASUREMENT: Duration = Duration::from_secs(3);

/// Rising slots, each with the time at which we first asked and got it.
#[derive(Default)]
pub(crate) struct Progress(VecDeque<(u64, Duration)>);

impl Progress {
    /// Records a slot. Returns `false` for a stale reply, whose slot is below an earlier one's.
    pub(crate) fn note(&mut self, slot: u64, now: Duration) -> bool {
        match self.highest() {
            Some((highest, _)) if slot == highest => return true,
            Some((highest, _)) if slot > highest => {}
            Some((_, seen)) if now <= seen + HIGHEST_LIFETIME => return false,
            _ => self.0.clear(),
        }
        if self.0.len() == MAX_STEPS {
            self.0.pop_front();
        }
        self.0.push_back((slot, now));
        true
    }

    pub(crate) fn highest(&self) -> Option<(u64, Duration)> {
        self.0.back().copied()
    }

    /// When the highest slot that is not above `slot` was first seen.
    pub(crate) fn time_of(&self, slot: u64) -> Option<Duration> {
        let step = self.0.iter().rfind(|&&(reached, _)| reached <= slot);
        step.map(|&(_, seen)| seen)
    }

    /// The slot that the cluster will have reached by `time`, even if the node shows no more.
    pub(crate) fn slot_at(&self, time: Duration, slot_time: Duration) -> Option<u64> {
        let (slot, seen) = self.highest()?;
        let passed = time.saturating_sub(seen).div_duration_f32(slot_time);
        Some(slot.saturating_add(passed as u64))
    }

    /// The mean time of a slot.
    pub(crate) fn slot_time(&self) -> Option<Duration> {
        let (&(first, start), (last, end)) = (self.0.front()?, self.highest()?);
        let time = end.saturating_sub(start);
        (time >= MIN_MEASUREMENT).then(|| time.div_f64((last - first) as f64))
    }
}
