//! What the guard has told the daemon.

use super::{Finding, SEE_GUARD};
use crate::observe::guard::GuardStatus;

/// With more than this share going round the daemon, it protects the validator only in part.
const NOTABLE_SHARE: f64 = 0.1;

/// Judges the guard by two readings, `first` and `last`, that are a moment apart.
pub(crate) fn findings(first: Option<&GuardStatus>, last: Option<&GuardStatus>) -> Vec<Finding> {
    let Some(guard) = last else {
        let text = "none has reported, so nothing would send traffic around a failed daemon";
        return vec![Finding::warning(text).fix(SEE_GUARD)];
    };
    if !guard.is_diverting() {
        let text = match &guard.report.problem {
            _ if !guard.is_alive() => format!("it has been silent for {} s", guard.age.as_secs()),
            Some(problem) => format!("it diverts nothing: {problem}"),
            None => "it diverts nothing just now".into(),
        };
        return vec![Finding::failure(text).fix(SEE_GUARD).for_now()];
    }
    let mut findings = vec![Finding::ok("it sends new senders to the daemon")];
    findings.extend(guard.report.problem.as_ref().map(Finding::warning));
    let Some(now) = guard.report.packets else {
        let text = "it cannot count the packets that go round the daemon";
        findings.push(Finding::warning(text).fix("install nftables on the validator's host"));
        return findings;
    };
    let before = first.and_then(|guard| guard.report.packets).unwrap_or(now);
    let bypassed = now.bypassed.saturating_sub(before.bypassed) as f64;
    let steered = now.steered.saturating_sub(before.steered) as f64;
    if now.handshakes > 0 && now.steered == 0 {
        let text = "other hosts have begun handshakes with the daemon, and none has finished";
        let fix = "let the daemon's replies out, if the firewall filters by user or by cgroup";
        findings.push(Finding::failure(text).fix(fix).for_now());
    }
    if bypassed + steered > 0.0 {
        let share = bypassed / (bypassed + steered);
        let text = format!(
            "{:.0}% of the senders' packets go round the daemon",
            100.0 * share
        );
        findings.push(if share > NOTABLE_SHARE {
            Finding::warning(text).fix(
                "none; a sender that is connected to the validator stays there until it reconnects",
            )
        } else {
            Finding::ok(text)
        });
    }
    findings
}
