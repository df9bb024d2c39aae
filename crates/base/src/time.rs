//! Time, for code that is told the time and reads no clock itself.

use std::time::{Duration, Instant};

/// Nanoseconds since a moment that all of a pipeline's threads agree on.
pub type Nanos = u64;

/// One second.
pub const SECOND: Nanos = 1_000_000_000;

/// The source of the time. It is asked a few times a batch, never per packet.
pub trait Clock {
    /// The time now. It never goes back.
    fn now(&self) -> Nanos;
}

/// Real time, counted from this instant.
impl Clock for Instant {
    fn now(&self) -> Nanos {
        nanos(self.elapsed())
    }
}

/// The duration in nanoseconds, or the most that fit.
pub const fn nanos(duration: Duration) -> Nanos {
    let whole = duration.as_secs().saturating_mul(SECOND);
    whole.saturating_add(duration.subsec_nanos() as Nanos)
}
