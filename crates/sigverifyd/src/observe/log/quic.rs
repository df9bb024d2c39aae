//! What the daemon logs of its QUIC destinations and listeners.

use std::collections::HashMap;
use std::iter::{repeat, zip};
use std::time::{Duration, Instant};

use sigverify_quic::ClientStats;
use sigverify_runtime::{Endpoint, Monitor, OpenDestination};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::observe::status::Status;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

const HINT_INTERVAL: Duration = Duration::from_secs(60);

/// A destination that throttles us for this long within one interval deserves a warning.
const THROTTLED: Duration = Duration::from_millis(250);

/// Two million SOL, which on mainnet is enough for Agave's widest window.
const OVERRIDE_LAMPORTS: u64 = 2_000_000_000_000_000;

/// Logs when a destination comes and goes, and warns once if it throttles us. Never returns.
pub(crate) async fn quic_destinations(status: &Status, identity_lasts: bool) {
    let mut seen = HashMap::<Endpoint, LastSeen>::new();
    loop {
        sleep(CHECK_INTERVAL).await;
        let open = &status.monitor.in_force().destinations;
        seen.retain(|endpoint, _| open.iter().any(|to| to.endpoint() == *endpoint));
        for to in open {
            if let Some(pool) = to.quic() {
                let last = seen.entry(to.endpoint()).or_default();
                last.check(to, &pool.stats(), status, identity_lasts);
            }
        }
    }
}

/// Logs why datagrams and handshakes got nowhere, and never returns. Anybody can cause those, so
/// each cause gets at most a line a minute.
pub(crate) async fn quic_hints(monitor: &Monitor) {
    let mut logged = HashMap::<&str, Instant>::new();
    loop {
        sleep(CHECK_INTERVAL).await;
        let hints = monitor
            .quic_listeners()
            .flat_map(|(_, listener, state)| zip(repeat(listener.endpoint()), state.take_hints()));
        for (listener, hint) in hints {
            if logged
                .get(hint.cause)
                .is_none_or(|last| last.elapsed() >= HINT_INTERVAL)
            {
                logged.insert(hint.cause, Instant::now());
                warn!(%listener, cause = hint.cause, from = %hint.from, "{}", hint.advice);
            }
        }
    }
}

#[derive(Default)]
struct LastSeen {
    was_up: Option<bool>,
    throttled: Duration,
    has_warned: bool,
}

impl LastSeen {
    fn check(
        &mut self,
        to: &OpenDestination,
        stats: &ClientStats,
        status: &Status,
        identity_lasts: bool,
    ) {
        let destination = to.endpoint();
        let up = to.is_up();
        if self.was_up.replace(up) != Some(up) {
            let cause = to.take_error().unwrap_or("no answer yet".into());
            if up {
                info!(%destination, "connected");
            } else {
                warn!(%destination, cause, "not connected; trying until it answers");
            }
        }
        let before = std::mem::replace(&mut self.throttled, stats.throttled);
        let throttled = stats.throttled.saturating_sub(before);
        if throttled >= THROTTLED && !std::mem::replace(&mut self.has_warned, true) {
            // A guard sets the daemon's stake, so with one the operator needs no advice on
            // overrides.
            if status.guard.status().is_some() {
                return warn!(%destination, "the validator throttles us, because it is overloaded");
            }
            let identity = &status.daemon.spec().identity;
            let caveat = if identity_lasts {
                ""
            } else {
                " (that key ends with this process; first make a lasting one with \
                 `sigverifyd identity new FILE`, and pass it as --identity)"
            };
            warn!(
                %destination,
                "the destination throttles us: it is overloaded, or our connections have too little \
                 stake there. Its stake overrides should have `  {identity}: {OVERRIDE_LAMPORTS}` \
                 under `staked_map_id:`{caveat}. New stake takes effect when we next reconnect, \
                 which happens by itself"
            );
        }
    }
}
