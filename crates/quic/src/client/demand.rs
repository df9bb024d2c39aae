//! When a pool opens another connection.
//!
//! A new Agave allows an address only 8 connections, and then one every 7.5 s.
//! So a pool starts with one, and earns the others more slowly than Agave
//! allows them. However often the daemon restarts, each start then costs one.

use std::time::{Duration, Instant};

use sigverify_base::{Rate, RateLimiter};

use super::status::PoolStatus;

pub(super) const TICK: Duration = Duration::from_millis(200);

/// The connections that a quiet pool saves up.
const SAVED_DIALS: u32 = 3;

/// A shortage must last this many ticks in a row, so that a burst opens nothing. Together
/// they must be shorter than a leader's four slots, which may take as little as 800 ms.
const SUSTAINED_TICKS: u32 = 3;

/// Why a pool should open a connection.
#[derive(PartialEq)]
pub(super) enum Dial {
    /// To have more streams.
    Grow,
    /// To replace the others. Agave throttles a peer as a whole, and fixes a connection's
    /// stake at the handshake, so only a new connection sees new stake.
    Replace,
}

pub(super) struct Demand {
    rate: Rate,
    dials: RateLimiter,
    next_tick: Instant,
    /// Whether transactions have found no room since the last tick.
    pub is_blocked: bool,
    throttled_nanos: u64,
    /// For how many ticks in a row the pool has been blocked, and throttled.
    streaks: [u32; 2],
    was_stale: bool,
}

impl Demand {
    pub(crate) fn new(dial_interval: Duration, now: Instant) -> Self {
        let (rate, dials) = (
            Rate::new(dial_interval, SAVED_DIALS),
            RateLimiter::default(),
        );
        dials.acquire_up_to(rate, SAVED_DIALS, 0);
        Self {
            rate,
            dials,
            next_tick: now + TICK,
            is_blocked: false,
            throttled_nanos: 0,
            streaks: [0; 2],
            was_stale: false,
        }
    }

    /// The connection that the pool should open now, if any. The pool must have room for another.
    pub(crate) fn poll(
        &mut self,
        status: &PoolStatus,
        may_grow: bool,
        now: Instant,
    ) -> Option<Dial> {
        if now < self.next_tick {
            return None;
        }
        self.next_tick = now + TICK;
        let throttled = status.throttled_nanos.get();
        let shortages = [self.is_blocked, throttled != self.throttled_nanos];
        (self.is_blocked, self.throttled_nanos) = (false, throttled);
        for (ticks, is_short) in self.streaks.iter_mut().zip(shortages) {
            *ticks = if is_short { ticks.saturating_add(1) } else { 0 };
        }
        let [is_blocked, is_throttled] = self.streaks.map(|ticks| ticks >= SUSTAINED_TICKS);
        let is_stale = status.is_stale();
        let dial = if is_stale || is_throttled {
            Dial::Replace
        } else {
            (is_blocked && may_grow).then_some(Dial::Grow)?
        };
        // A new pool has earned no dial yet, and the first replacement must not wait for one.
        let is_free = is_stale && !self.was_stale;
        self.was_stale |= is_stale;
        (is_free || self.dials.try_acquire(self.rate, status.clock(now))).then(|| {
            self.streaks = [0; 2];
            dial
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a pool grows if it is short of room between these times, in milliseconds.
    fn growth(shortage: std::ops::Range<u64>) -> Option<u64> {
        let start = Instant::now();
        let mut demand = Demand::new(Duration::from_millis(1), start);
        let status = PoolStatus::new(start);
        (0..3000).find(|&time| {
            demand.is_blocked |= shortage.contains(&time);
            let now = start + Duration::from_millis(time);
            demand.poll(&status, true, now).is_some()
        })
    }

    #[test]
    fn a_pool_grows_within_four_short_slots_but_not_for_one() {
        for start in (0..1000).step_by(10) {
            let end = start + 800;
            assert!(growth(start..end).is_some_and(|time| time < end), "{start}");
            assert_eq!(growth(start..start + 200), None, "{start}");
        }
    }
}
