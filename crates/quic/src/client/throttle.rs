//! Telling a destination that throttles from one that is merely busy.
//!
//! A busy one allows more streams every millisecond or so. Agave throttles by
//! sleeping out the rest of a 100 ms interval.

use std::time::{Duration, Instant};

/// A shorter stall is not counted.
const LEAST_STALL: Duration = Duration::from_millis(20);

/// After this long without an attempt, the sender is taken to have had nothing to send.
const LONGEST_GAP: Duration = Duration::from_millis(250);

pub(crate) struct Throttle {
    /// How many streams had been written when the latest stall began.
    written: u64,
    counted_until: Instant,
    latest: Instant,
    total: Duration,
}

impl Throttle {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            written: u64::MAX,
            counted_until: now,
            latest: now,
            total: Duration::ZERO,
        }
    }

    pub(crate) fn note_refusal(&mut self, written: u64, now: Instant) {
        if written != self.written || now - self.latest > LONGEST_GAP {
            (self.written, self.counted_until) = (written, now);
        } else if now - self.counted_until >= LEAST_STALL {
            self.total += now - self.counted_until;
            self.counted_until = now;
        }
        self.latest = now;
    }

    pub(crate) fn total(&self) -> Duration {
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The throttled part of a second in which the sender tries every `try_every` ms, and succeeds every `stall` ms.
    fn throttled_millis(try_every: usize, stall: u64) -> u128 {
        let start = Instant::now();
        let mut throttle = Throttle::new(start);
        for time in (0..1000).step_by(try_every) {
            throttle.note_refusal(time / stall, start + Duration::from_millis(time));
        }
        throttle.total().as_millis()
    }

    #[test]
    fn only_long_stalls_of_a_waiting_sender_count() {
        assert_eq!(throttled_millis(1, 100), 800);
        assert_eq!(throttled_millis(1, 5), 0);
        assert_eq!(throttled_millis(300, 1000), 0);
    }
}
