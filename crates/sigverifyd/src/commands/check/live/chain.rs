//! Which chain rules the configured node can support.

use std::sync::Arc;
use std::time::Duration;

use sigverify_chain::{Chain, Rule};
use sigverify_chain_feed::{Feed, Settings};
use sigverify_stakes::Rpc;

use super::Finding;

/// Tries the configured node, and reports the rules that it supports. `cluster` is a node of the
/// validator's cluster, to compare it with.
pub(crate) fn rules(settings: &Settings, cluster: Option<&Rpc>) -> Vec<Finding> {
    let mut settings = settings.clone();
    settings.rpc = settings.rpc.patient(Rpc::COMMAND_PATIENCE);
    settings.reference = cluster.cloned();
    let (feed, now) = (
        Feed::new(&settings, Arc::new(Chain::new(0))),
        Duration::ZERO,
    );
    let problem = feed.poll(now).and_then(|()| feed.look_up(&[[1; 32]], now));
    let on = feed.rules(now);
    let fix = "give chain.rpc a healthy node of this cluster";
    if let (Err(problem), []) = (&problem, &on[..]) {
        let text = format!("only those that need no feed, since chain.rpc is no good: {problem}");
        return vec![Finding::warning(text).fix(fix)];
    }
    let names = on
        .iter()
        .map(|rule| rule.label())
        .collect::<Vec<_>>()
        .join(", ");
    let mut findings = vec![Finding::ok(format!("chain.rpc supports {names}"))];
    if let Err(problem) = problem {
        findings.push(Finding::warning(format!("more spam passes, since {problem}")).fix(fix));
    }
    if !on.contains(&Rule::Blockhash) {
        let text = "it has only the minimal API, so blockhashes and nonce values go unchecked, \
            payers are read one at a time, and no sender gets more than the unstaked rate";
        findings.push(Finding::warning(text).fix("use a node that has --full-rpc-api"));
    }
    if settings.leader.is_some() && !on.contains(&Rule::Leader) {
        let text = "it gives no leader slot for chain.leader in this epoch or the next, \
            or it is another node and does not show how far it lags";
        let fix = "make chain.leader the validator's identity, and chain.rpc its own port";
        findings.push(Finding::warning(text).fix(fix));
    }
    findings
}
