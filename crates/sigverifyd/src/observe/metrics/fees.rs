//! The fees that were offered, and how the last leader window went.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_pipeline::{Of, Outcome, Snapshot};

use super::page::{Page, gauge};
use crate::observe::figures::Figures;
use crate::observe::gain::LeaderWindow;

pub(crate) fn encode(page: &mut Page, figures: &Figures, totals: &Snapshot) -> fmt::Result {
    page.family(
        "fees_lamports",
        "The fees that verified transactions offered, by outcome. Only those that land are earned.",
        ["outcome"],
        Outcome::ALL.map(|outcome| ([outcome.label()], Counter::new(totals[Of::Fees(outcome)]))),
    )?;
    let Some(LeaderWindow { first_slot, gain }) = &figures.last_leader_window else {
        return Ok(());
    };
    let help = "The first slot of the validator's last leader window.";
    page.gauge("leader_window_slot", help, *first_slot)?;
    let mut by_result = |name, help, forwarded, kept_out| {
        let results = [("forwarded", forwarded), ("kept_out", kept_out)];
        let series = results.map(|(result, value)| ([result], gauge(value)));
        page.family(name, help, ["result"], series)
    };
    by_result(
        "leader_window_packets",
        "The packets that ended during that window.",
        gain.forwarded,
        gain.all_kept_out(),
    )?;
    by_result(
        "leader_window_fees_lamports",
        "The fees that the verified ones among them offered.",
        gain.fees_forwarded,
        gain.fees_kept_out,
    )
}
