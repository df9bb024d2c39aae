//! The two threads that keep the chain rules up to date. They end with the process.

use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_chain::Rule;
use sigverify_chain_feed::Feed;
use tracing::{info, warn};

/// The pause after a failed call, so that a node in trouble gets few.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How often to see whether an intake wants an account.
const IDLE_PAUSE: Duration = Duration::from_millis(10);

/// `clock` is the one that the pipeline counts from.
pub fn start(feed: &Arc<Feed>, clock: Instant) -> anyhow::Result<()> {
    let spawn = |name: &str, job: fn(&Feed, Instant)| {
        let (feed, thread) = (Arc::clone(feed), thread::Builder::new().name(name.into()));
        (thread.spawn(move || job(&feed, clock)))
            .context("cannot start a thread that reads the chain")
    };
    spawn("chain", poll)?;
    spawn("lookups", look_up)?;
    Ok(())
}

fn poll(feed: &Feed, clock: Instant) {
    let mut logged = None;
    loop {
        let started = Instant::now();
        let interval = match feed.poll(clock.elapsed()) {
            Ok(()) => Feed::POLL_INTERVAL,
            Err(_) => RETRY_PAUSE,
        };
        let (problem, rules) = (feed.problem(), feed.rules(clock.elapsed()));
        let state = Some((problem.as_ref().map(|own| own.cause()), rules.clone()));
        match problem {
            _ if state == logged => {}
            Some(problem) => warn!(
                cause = problem.cause().label(),
                error = %problem,
                "cannot rely on chain.rpc, so the chain rules that need it are off"
            ),
            None if rules.is_empty() => {}
            None => {
                let rules = Vec::from_iter(rules.into_iter().map(Rule::label)).join(",");
                info!(rules, "the chain rules are on");
            }
        }
        logged = state;
        sleep(interval.saturating_sub(started.elapsed()));
    }
}

fn look_up(feed: &Feed, clock: Instant) {
    loop {
        let mut keys = feed.chain().lookups().take(feed.keys_per_lookup());
        if keys.is_empty() {
            sleep(IDLE_PAUSE);
            continue;
        }
        let mut started = Instant::now();
        while feed.look_up(&keys, clock.elapsed()).is_err() {
            sleep(RETRY_PAUSE);
            started = Instant::now();
            // The same call might fail for ever, as with a provider that takes fewer keys.
            keys.truncate(keys.len().div_ceil(2).min(feed.keys_per_lookup()));
        }
        sleep(feed.lookup_interval().saturating_sub(started.elapsed()));
    }
}
