//! The guard's figures, once one has reported.

use std::fmt;

use prometheus_client::metrics::gauge::ConstGauge;

use super::Page;
use crate::observe::guard::GuardStatus;

pub(crate) fn encode(page: &mut Page, guard: Option<GuardStatus>) -> fmt::Result {
    let Some(guard) = guard else {
        return Ok(());
    };
    page.gauge(
        "guard_diverted",
        "1 while the guard is alive and sends new senders to the daemon.",
        guard.is_diverting().into(),
    )?;
    page.single(
        "guard_report_age_seconds",
        "Time since the guard last reported.",
        ConstGauge::new(guard.age.as_secs_f64()),
    )?;
    let Some(packets) = guard.report.packets else {
        return Ok(());
    };
    page.counter(
        "guard_steered_packets",
        "Packets to the validator's ports that went by way of the daemon.",
        packets.steered.saturating_add(packets.handshakes),
    )?;
    page.counter(
        "guard_bypassed_packets",
        "Packets that went to the validator directly.",
        packets.bypassed,
    )
}
