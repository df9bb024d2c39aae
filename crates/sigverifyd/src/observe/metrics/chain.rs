//! The chain rules and their feed. There are no such series while the rules are not configured.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_chain::{Reason, Rule};
use sigverify_chain_feed::Cause;
use sigverify_pipeline::{ChainAction, Of, Snapshot};

use super::page::{Page, gauge};
use crate::observe::status::Status;

pub(crate) fn encode(page: &mut Page, status: &Status, totals: &Snapshot) -> fmt::Result {
    let Some(feed) = &status.chain else {
        return Ok(());
    };
    let on = feed.rules(status.monitor.clock().elapsed());
    page.family(
        "chain_rule_active",
        "1 while a rule that needs the feed applies.",
        ["rule"],
        Rule::ALL.map(|rule| ([rule.label()], gauge(on.contains(&rule).into()))),
    )?;
    let problem = feed.problem().map(|problem| problem.cause());
    page.family(
        "chain_feed_problem",
        "1 for what is wrong with the feed's node.",
        ["cause"],
        Cause::ALL
            .iter()
            .map(|&cause| ([cause.label()], gauge((Some(cause) == problem).into()))),
    )?;
    let calls = feed.calls();
    page.family(
        "chain_rpc_calls",
        "The feed's calls to its node.",
        ["result"],
        [("ok", calls.ok), ("failed", calls.failed)]
            .map(|(result, count)| ([result], Counter::new(count))),
    )?;
    let actions = [ChainAction::Passed, ChainAction::Cleared];
    let doubts = Reason::ALL.iter().filter(|reason| !reason.is_certain());
    let series = doubts.flat_map(|&reason| {
        actions.map(|action| {
            let count = Counter::new(totals[Of::Chain(action, reason)]);
            ([reason.label(), action.label()], count)
        })
    });
    page.family(
        "doubtful_packets",
        "Doubtful packets that went on, within the rate or on their sender's record.",
        ["reason", "result"],
        series,
    )
}
