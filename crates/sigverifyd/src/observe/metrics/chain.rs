//! The chain rules and their feed. There are no such series while the rules are not configured.

use std::fmt;

use sigverify_chain::{Reason, Rule};
use sigverify_chain_feed::Cause;
use sigverify_pipeline::{ChainAction, Of, Snapshot};

use super::page::{Page, export};
use crate::observe::status::Status;

pub(super) fn encode(page: &mut Page, status: &Status, totals: &Snapshot) -> fmt::Result {
    let Some(feed) = &status.chain else {
        return Ok(());
    };
    let (on, calls) = (feed.rules(status.monitor.clock().elapsed()), feed.calls());
    let problem = feed.problem().map(|problem| problem.cause());
    let doubts = Reason::ALL.iter().filter(|reason| !reason.is_certain());
    let doubts = doubts.flat_map(|&reason| {
        [ChainAction::Passed, ChainAction::Cleared].map(|action| {
            let count = totals[Of::Chain(action, reason)];
            ([reason.label(), action.label()], count)
        })
    });
    export! { page:
        /// 1 while a rule that needs the feed applies.
        Gauge chain_rule_active[rule] = Rule::ALL.map(|rule| ([rule.label()], on.contains(&rule)));
        /// 1 for what is wrong with the feed's node.
        Gauge chain_feed_problem[cause] =
            Cause::ALL.iter().map(|&cause| ([cause.label()], Some(cause) == problem));
        /// The feed's calls to its node.
        Counter chain_rpc_calls[result] = [(["ok"], calls.ok), (["failed"], calls.failed)];
        /// Doubtful packets that went on, within the rate or on their sender's record.
        Counter doubtful_packets[reason, result] = doubts;
    }
    Ok(())
}
