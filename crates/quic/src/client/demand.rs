//! When a pool opens another connection.
//!
//! A new Agave allows an address only 8 connections, and then one every 7.5 s.
//! So a pool starts with one, and earns the others more slowly than Agave
//! allows them. However often the daemon restarts, each start then costs one.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sigverify_pipeline::{Clock, Rate, RateLimiter};
use tokio::time::sleep;

use super::Shared;
use super::pool_slot::Role;
use crate::lock;

const TICK: Duration = Duration::from_millis(250);

/// The connections that a quiet pool saves up.
const SAVED_DIALS: u32 = 3;

/// A shortage must last this many ticks in a row, so that a burst opens nothing.
const SUSTAINED_TICKS: u32 = 4;

/// A redial is given up if the destination grants it no streams in this time.
const REDIAL_TIMEOUT: Duration = Duration::from_secs(5);

/// How many ticks in a row a counter has grown.
#[derive(Default)]
struct Streak<T> {
    latest: T,
    ticks: u32,
}

impl<T: PartialEq> Streak<T> {
    fn is_sustained(&mut self, value: T) -> bool {
        self.ticks = if value == self.latest {
            0
        } else {
            self.ticks.saturating_add(1)
        };
        self.latest = value;
        self.ticks >= SUSTAINED_TICKS
    }
}

/// Grows the pool while it is too small, and redials while it is throttled or stale, for ever.
pub async fn follow(shared: &Shared) {
    let (rate, dials) = (
        Rate::new(shared.pool.dial_interval, SAVED_DIALS),
        RateLimiter::default(),
    );
    dials.acquire_up_to(rate, SAVED_DIALS, shared.epoch.now());
    // A new pool has earned no dial yet, and the first replacement must not wait for one.
    let mut was_stale = false;
    let (mut blocked, mut throttled) = (Streak::default(), Streak::default());
    loop {
        sleep(TICK).await;
        let is_blocked = blocked.is_sustained(shared.blocked.load(Relaxed));
        let is_throttled = throttled.is_sustained(lock(&shared.throttle).total());
        let (active, idle) = {
            let roles = lock(&shared.roles);
            let active = roles.iter().filter(|&&role| role == Role::Active).count();
            (active, roles.iter().position(|&role| role == Role::Idle))
        };
        let may_grow = is_blocked && active < usize::from(shared.options.connections.get());
        let stale_before = shared.stale_before.load(Relaxed);
        let is_stale = shared.oldest_dial().is_some_and(|time| time < stale_before);
        if let Some(slot) = idle.filter(|_| is_stale || is_throttled || may_grow)
            && ((is_stale && !was_stale) || dials.try_acquire(rate, shared.epoch.now()))
        {
            was_stale |= is_stale;
            shared.set_role(slot, Role::Active);
            // Agave throttles a peer as a whole, so more connections would not help.
            if is_stale || is_throttled {
                redial(shared, slot).await;
            }
            (blocked.ticks, throttled.ticks) = (0, 0);
        }
    }
}

/// Replaces the other connections by the one in `slot`, if that is admitted. Agave
/// fixes a connection's stake at the handshake, so only a new one sees new stake.
async fn redial(shared: &Shared, slot: usize) {
    let deadline = Instant::now() + REDIAL_TIMEOUT;
    while !shared.slots[slot].admitted.load(Relaxed) && Instant::now() < deadline {
        sleep(TICK).await;
    }
    let admitted = shared.slots[slot].admitted.load(Relaxed);
    shared.redials.fetch_add(admitted.into(), Relaxed);
    let losers = (0..shared.slots.len()).filter(|&other| (other == slot) != admitted);
    losers.for_each(|loser| _ = shared.step_down(loser, Role::Retiring));
}
