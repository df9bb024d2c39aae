//! Rate limiting by the generic cell rate algorithm (GCRA) of ITU-T I.371.
//!
//! It behaves as a token bucket, but its whole state is one timestamp, so
//! threads can share a limiter without a lock and nothing has to refill it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::table::Word;
use crate::time::{Nanos, SECOND, nanos};

/// A sustained rate, and the burst that is allowed after a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    interval: Nanos,
    burst: u32,
}

impl Rate {
    /// One token for each `interval`. A burst of zero counts as one.
    pub const fn new(interval: Duration, burst: u32) -> Self {
        Self::with_interval(nanos(interval), burst)
    }

    /// At most `count` tokens a second. A count or a burst of zero counts as one.
    pub const fn per_second(count: u32, burst: u32) -> Self {
        let count = if count == 0 { 1 } else { count as u64 };
        Self::with_interval(SECOND.div_ceil(count), burst)
    }

    const fn with_interval(interval: Nanos, burst: u32) -> Self {
        Self {
            interval: if interval == 0 { 1 } else { interval },
            burst: if burst == 0 { 1 } else { burst },
        }
    }

    /// The time that it takes to earn one token.
    pub const fn interval(self) -> Duration {
        Duration::from_nanos(self.interval)
    }

    /// The most tokens that can be saved up.
    pub const fn burst(self) -> u32 {
        self.burst
    }

    fn time_for(self, tokens: u32) -> Nanos {
        self.interval.saturating_mul(tokens.into())
    }

    fn available(self, full_at: Nanos, now: Nanos) -> u32 {
        let debt = full_at.saturating_sub(now);
        (self.time_for(self.burst).saturating_sub(debt) / self.interval) as u32
    }
}

/// The state of one rate limit. It starts with a whole burst.
///
/// Each call names the [`Rate`], so that a table of limiters stores it once.
/// A refusal writes nothing, so threads do not contend for it in a flood.
#[derive(Debug, Default)]
pub struct RateLimiter {
    /// The time at which the whole burst is available again, which GCRA calls
    /// the theoretical arrival time.
    full_at: AtomicU64,
}

impl RateLimiter {
    /// Takes one token, if there is one.
    pub fn try_acquire(&self, rate: Rate, now: Nanos) -> bool {
        self.acquire_up_to(rate, 1, now) == 1
    }

    /// Takes as many of the `wanted` tokens as there are, and returns that number.
    pub fn acquire_up_to(&self, rate: Rate, wanted: u32, now: Nanos) -> u32 {
        let mut taken = 0;
        let _ = self.full_at.fetch_update(Relaxed, Relaxed, |full_at| {
            taken = rate.available(full_at, now).min(wanted);
            (taken > 0).then(|| full_at.max(now).saturating_add(rate.time_for(taken)))
        });
        taken
    }

    /// Returns tokens that were taken and not used.
    pub fn refund(&self, rate: Rate, tokens: u32) {
        let _ = self.full_at.fetch_update(Relaxed, Relaxed, |full_at| {
            (tokens > 0).then(|| full_at.saturating_sub(rate.time_for(tokens)))
        });
    }

    /// How many tokens could be taken now.
    pub fn available(&self, rate: Rate, now: Nanos) -> u32 {
        rate.available(self.full_at.load(Relaxed), now)
    }

    /// How long it is until a token can be taken.
    pub fn wait(&self, rate: Rate, now: Nanos) -> Duration {
        let debt = self.full_at.load(Relaxed).saturating_sub(now);
        Duration::from_nanos(debt.saturating_sub(rate.time_for(rate.burst - 1)))
    }
}

impl Word for RateLimiter {
    fn word(&self) -> &AtomicU64 {
        &self.full_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_rate_and_a_pause_earns_no_more_than_a_burst() {
        let (rate, limiter) = (Rate::per_second(1, 3), RateLimiter::default());
        let taken = [0, 0, 1, 3, 100].map(|seconds| {
            let tries = (0..10).map(|_| limiter.try_acquire(rate, seconds * SECOND));
            tries.filter(|&allowed| allowed).count()
        });
        assert_eq!(taken, [3, 0, 1, 2, 3]);
    }

    #[test]
    fn refunded_tokens_can_be_taken_again() {
        let (rate, limiter) = (Rate::per_second(10, 5), RateLimiter::default());
        assert_eq!(limiter.acquire_up_to(rate, 8, SECOND), 5);
        assert_eq!(limiter.wait(rate, SECOND), Duration::from_millis(100));
        limiter.refund(rate, 2);
        assert_eq!(limiter.available(rate, SECOND), 2);
        assert_eq!(limiter.available(rate, SECOND + 300_000_000), 5);
    }

    #[test]
    fn racing_threads_share_one_burst() {
        let (rate, limiter) = (Rate::per_second(1, 50_000), RateLimiter::default());
        let race = || (0..30_000).filter(|_| limiter.try_acquire(rate, 0)).count();
        let taken: usize = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(race));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert_eq!(taken, 50_000);
    }
}
