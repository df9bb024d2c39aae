//! What an endpoint has shown of its limits. All clients of one URL share this, since a
//! provider counts their calls together.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use ureq::http::Uri;

/// The pause after a refusal doubles from the first to the last, until a call is answered.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LAST_PAUSE: Duration = Duration::from_secs(30);

/// A refusal limits us for at most this long, in case its `Retry-After` was wrong or it had another
/// cause.
const MEMORY: Duration = Duration::from_secs(600);

/// The most keys that Agave's `getMultipleAccounts` takes.
const MAX_KEYS: usize = 100;

#[derive(Default)]
pub(crate) struct Limits {
    quiet_until: Option<Instant>,
    pause: Duration,
    /// The most keys that the endpoint has taken in one call.
    keys_taken: usize,
    /// The fewest keys that it has refused, and when.
    keys_refused: Option<(usize, Instant)>,
}

impl Limits {
    pub(crate) fn of(uri: &Uri) -> Arc<Mutex<Self>> {
        static ALL: Mutex<Vec<(Uri, Weak<Mutex<Limits>>)>> = Mutex::new(Vec::new());
        let mut all = crate::lock(&ALL);
        all.retain(|(_, limits)| limits.strong_count() > 0);
        let known = all.iter().find(|(other, _)| other == uri);
        known
            .and_then(|(_, limits)| limits.upgrade())
            .unwrap_or_else(|| {
                let limits = Arc::default();
                all.push((uri.clone(), Arc::downgrade(&limits)));
                limits
            })
    }

    /// How much longer the endpoint must be left alone.
    pub(crate) fn wait(&self, now: Instant) -> Option<Duration> {
        self.quiet_until?.checked_duration_since(now)
    }

    /// Pauses calls after a refusal. `retry_after` is the value of the `Retry-After` header, which
    /// is a number of seconds or a date.
    pub(crate) fn back_off(&mut self, retry_after: Option<&str>, now: Instant) {
        let told = retry_after.and_then(|text| {
            let date = || httpdate::parse_http_date(text).ok();
            let seconds = text.parse().ok().map(Duration::from_secs);
            seconds.or_else(|| date()?.duration_since(SystemTime::now()).ok())
        });
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LAST_PAUSE);
        let wait = told.unwrap_or_default().clamp(self.pause, MEMORY);
        self.quiet_until = self.quiet_until.max(Some(now + wait));
    }

    pub(crate) fn note_answer(&mut self) {
        self.pause = Duration::ZERO;
    }

    /// The most keys to put in one call. Providers word their refusals differently, so the limit
    /// cannot be read from them, and is found by bisection.
    pub(crate) fn max_keys(&self, now: Instant) -> usize {
        match self.keys_refused {
            Some((refused, at)) if now < at + MEMORY => self.keys_taken.midpoint(refused).max(1),
            _ => MAX_KEYS,
        }
    }

    pub(crate) fn note_keys_taken(&mut self, count: usize) {
        self.keys_taken = self.keys_taken.max(count);
        self.keys_refused.take_if(|(refused, _)| *refused <= count);
    }

    pub(crate) fn note_keys_refused(&mut self, count: usize, now: Instant) {
        if count <= self.keys_taken {
            self.keys_taken = 0;
        }
        self.keys_refused = Some((count, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_as_told_within_bounds_and_otherwise_doubles() {
        let now = Instant::now();
        let wait = |limits: &mut Limits, told| {
            limits.back_off(told, now);
            limits.wait(now).unwrap().as_secs_f64()
        };
        let in_a_minute = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(60));
        assert!((40.0..=60.0).contains(&wait(&mut Limits::default(), Some(&in_a_minute))));
        for (told, expected) in [("7", 7.0), ("0", 0.5), ("soon", 0.5), ("9999999999", 600.0)] {
            assert_eq!(wait(&mut Limits::default(), Some(told)), expected);
        }
        let mut limits = Limits::default();
        let waits = [(); 8].map(|()| wait(&mut limits, None));
        assert_eq!(waits, [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
    }

    #[test]
    fn any_limit_on_keys_is_found_in_eight_calls_and_later_forgotten() {
        let now = Instant::now();
        for limit in 1..=MAX_KEYS {
            let mut limits = Limits::default();
            for _ in 0..8 {
                match limits.max_keys(now) {
                    count if count > limit => limits.note_keys_refused(count, now),
                    count => limits.note_keys_taken(count),
                }
            }
            assert_eq!(limits.max_keys(now), limit);
            assert_eq!(limits.max_keys(now + MEMORY), MAX_KEYS);
        }
    }
}
