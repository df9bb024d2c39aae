//! The two threads that keep the chain rules up to date. They end with the process.

use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_chain::Rule;
use sigverify_chain_feed::{Cause, Feed};
use tracing::{info, warn};

use crate::observe::gain::{Gain, LeaderWindow};
use crate::observe::status::Status;

/// The pause after a failed poll, so that a node in trouble gets few calls.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A problem that leaves the rules as they were is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// How often to see whether an intake wants an account.
const IDLE_PAUSE: Duration = Duration::from_millis(10);

/// Starts the two threads, unless the chain rules are not configured.
pub(crate) fn start(status: &Arc<Status>) -> anyhow::Result<()> {
    let Some(feed) = &status.chain else {
        return Ok(());
    };
    for (name, job) in [("chain", poll as fn(&Feed, &Status)), ("lookups", look_up)] {
        let (feed, status) = (Arc::clone(feed), Arc::clone(status));
        let thread = thread::Builder::new().name(name.into());
        let started = thread.spawn(move || job(&feed, &status));
        started.context("cannot start a thread that reads the chain")?;
    }
    Ok(())
}

/// The leader window that is under way, and the gain up to its start.
#[derive(Default)]
struct CurrentWindow(Option<(u64, Gain)>);

impl CurrentWindow {
    /// Reports on the window once the validator has left it for `next`.
    fn follow(&mut self, next: Option<u64>, status: &Status) {
        if next == self.0.as_ref().map(|(first_slot, _)| *first_slot) {
            return;
        }
        let gain = Gain::new(&status.monitor.totals());
        let begun = next.map(|first_slot| (first_slot, gain.clone()));
        if let Some((first_slot, earlier)) = std::mem::replace(&mut self.0, begun) {
            let gain = gain.since(&earlier);
            let window = LeaderWindow { first_slot, gain };
            window.log();
            status.last_leader_window.store(Some(Arc::new(window)));
        }
    }
}

fn poll(feed: &Feed, status: &Status) {
    let (clock, mut window) = (status.monitor.clock(), CurrentWindow::default());
    let (mut logged_rules, mut next_warning) = (Vec::new(), Instant::now());
    loop {
        let started = Instant::now();
        let earlier = feed.problem();
        let problem = feed.poll(clock.elapsed()).err();
        window.follow(feed.leader_window(), status);
        let interval = match problem.as_ref().map(|problem| problem.cause()) {
            Some(Cause::Failing | Cause::OtherCluster) => RETRY_PAUSE,
            _ => Feed::POLL_INTERVAL,
        };
        let rules = feed.rules(clock.elapsed());
        let (has_changed, are_on) = (rules != logged_rules, !rules.is_empty());
        if has_changed && are_on {
            let rules = rules
                .iter()
                .copied()
                .map(Rule::label)
                .collect::<Vec<_>>()
                .join(",");
            info!(rules, "the chain rules are on");
        }
        if let Some(problem) = problem.or(earlier)
            && (started >= next_warning || (has_changed && !are_on))
        {
            let (cause, error) = (problem.cause().label(), problem.to_string());
            let effect = if are_on { "stay on for now" } else { "are off" };
            warn!(
                cause,
                error, "cannot rely on chain.rpc; the chain rules that need it {effect}"
            );
            next_warning = started + LOG_INTERVAL;
        }
        logged_rules = rules;
        sleep(interval.saturating_sub(started.elapsed()));
    }
}

/// The keys of a failed look-up are dropped, since the next transaction asks for them again.
fn look_up(feed: &Feed, status: &Status) {
    let clock = status.monitor.clock();
    loop {
        let keys = feed.chain().lookups().take(feed.keys_per_lookup());
        if keys.is_empty() {
            sleep(IDLE_PAUSE);
            continue;
        }
        let (started, mut interval) = (Instant::now(), feed.lookup_interval());
        let result = feed.look_up(&keys, clock.elapsed());
        if result.is_err_and(|problem| problem.cause() != Cause::Stale) {
            interval = interval.max(Feed::POLL_INTERVAL);
        }
        sleep(interval.saturating_sub(started.elapsed()));
    }
}
