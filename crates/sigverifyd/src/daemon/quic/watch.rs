//! What the daemon logs of its QUIC destinations.

use std::collections::HashMap;
use std::time::Duration;

use sigverify_quic::Client;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Settings;
use crate::config::url::Url;
use crate::daemon::engine::Engine;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Throttled for this much of an interval is no accident.
const THROTTLED: Duration = Duration::from_millis(250);

/// Five billion SOL: many times the cluster's stake, and with that still within a u64.
const OVERRIDE_LAMPORTS: u64 = 5_000_000_000_000_000_000;

/// Logs when a destination comes and goes, and warns once if it throttles us; for ever.
pub async fn destinations(engine: &Engine) {
    let mut watches = HashMap::<Url, Watch>::new();
    loop {
        sleep(CHECK_INTERVAL).await;
        let views = engine.monitor.destinations();
        watches.retain(|url, _| views.iter().any(|view| view.url == *url));
        for view in views.iter() {
            if let Some(client) = &view.client {
                let watch = watches.entry(view.url.clone()).or_default();
                watch.check(&view.url, client, &engine.plan.quic);
            }
        }
    }
}

#[derive(Default)]
struct Watch {
    was_up: Option<bool>,
    throttled: Duration,
    has_warned: bool,
}

impl Watch {
    fn check(&mut self, destination: &Url, client: &Client, settings: &Settings) {
        let stats = client.stats();
        let up = stats.connections > 0;
        if self.was_up.replace(up) != Some(up) {
            let cause = client.take_error().unwrap_or("no answer yet".into());
            match up {
                true => info!(%destination, "connected"),
                false => warn!(%destination, cause, "not connected; trying until it answers"),
            }
        }
        let before = std::mem::replace(&mut self.throttled, stats.throttled);
        let throttled = stats.throttled.saturating_sub(before);
        if throttled >= THROTTLED && !std::mem::replace(&mut self.has_warned, true) {
            let caveat = match settings.identity_lasts {
                true => "",
                false => {
                    " (that key ends with this process; first make a lasting one with \
                     `sigverifyd identity new FILE`, and pass it as --identity)"
                }
            };
            warn!(
                %destination,
                "the destination throttles us, probably because our identity is missing from the \
                 validator's --staked-nodes-overrides; under `staked_map_id:` there, add the line \
                 `  {}: {OVERRIDE_LAMPORTS}`{caveat}",
                settings.identity
            );
        }
    }
}
