//! What an intake measures of one flow-controlled sender.

use super::HOLD;
use crate::scheduler::Source;
use crate::time::Nanos;

pub(super) struct Sender {
    pub key: u64,
    pub is_staked: bool,
    /// Wrapping counts of its packets. The last three are as of `updated`.
    pub arrived: u32,
    done: u32,
    left: u32,
    lost: u32,
    updated: Nanos,
    /// A moving average of how many of its packets are done in one target delay.
    pub drain: f32,
    /// Credit that its connections were granted while a destination was backed up, and have not
    /// used. It decays like `drain`, since nothing tells of a connection that ends.
    pub unused: f32,
    /// A count of `arrived` and its time. While fewer than that have left, some
    /// packet has been inside since then.
    mark: (u32, Nanos),
    delayed_until: Nanos,
    pub last_loss: Option<Nanos>,
    /// A limit on its packets inside, which a loss halves and time raises
    /// again, as TCP does with its congestion window.
    pub ceiling: f32,
}

impl Sender {
    pub fn new(key: u64, source: Source, [done, repeats, lost]: [u32; 3], now: Nanos) -> Self {
        let arrived = done.wrapping_add(repeats).wrapping_add(lost);
        Self {
            key,
            is_staked: source.is_staked(),
            arrived,
            done,
            left: arrived,
            lost,
            updated: now,
            drain: 0.0,
            unused: 0.0,
            mark: (arrived, now),
            delayed_until: 0,
            last_loss: None,
            ceiling: f32::INFINITY,
        }
    }

    /// Its packets that are between arrival and their first destination.
    pub fn inside(&self) -> u32 {
        self.arrived.wrapping_sub(self.left)
    }

    /// Its packets inside, less those that drain within the target delay.
    pub fn excess(&self) -> f32 {
        self.inside() as f32 - self.drain
    }

    /// Whether one of its packets has lately waited for half the target delay.
    pub fn is_delayed(&self, now: Nanos) -> bool {
        now < self.delayed_until
    }

    pub fn has_lost_within(&self, time: Nanos, now: Nanos) -> bool {
        self.last_loss.is_some_and(|loss| now < loss + time)
    }

    /// Whether forgetting it would change nothing.
    pub fn is_idle(&self, now: Nanos) -> bool {
        self.inside() == 0
            && self.drain < 0.5
            && self.unused < 0.5
            && !self.is_delayed(now)
            && !self.has_lost_within(HOLD, now)
    }

    /// Takes in the departures since the last call.
    pub fn update(&mut self, [done, repeats, lost]: [u32; 3], target: Nanos, now: Nanos) {
        let periods = now.saturating_sub(self.updated) as f32 / target as f32;
        let decayed = -(-periods).exp_m1();
        // The new departures are taken to be spread evenly over the time that has passed.
        let weight = if periods > 0.0 {
            decayed / periods
        } else {
            1.0
        };
        self.drain = self.drain * (1.0 - decayed) + done.wrapping_sub(self.done) as f32 * weight;
        self.unused *= 1.0 - decayed;

        self.ceiling += (self.ceiling / 16.0 + 1.0) * periods.max(f32::MIN_POSITIVE);
        self.left = done.wrapping_add(repeats).wrapping_add(lost);
        if lost != self.lost {
            // What was lost must not be replaced, since it did not fit.
            self.ceiling = self.ceiling.min(self.inside() as f32);
            if !self.has_lost_within(target, now) {
                self.ceiling /= 2.0;
                self.last_loss = Some(now);
            }
        }
        (self.done, self.lost, self.updated) = (done, lost, now);

        let (marked, since) = self.mark;
        if self.left.wrapping_sub(marked) as i32 >= 0 {
            self.mark = (self.arrived, now);
        } else if now > since + target / 2 {
            self.delayed_until = now + HOLD;
        }
    }
}
