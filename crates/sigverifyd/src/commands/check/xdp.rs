//! Findings about `--io xdp`. Nothing is attached, so the interfaces' traffic is not disturbed.

use sigverify_runtime::{Scheme, Spec};
use sigverify_xdp::Interface;

use super::report::Finding;
use crate::commands::output::counted;

pub(crate) fn findings(spec: &Spec, problem: Option<Finding>) -> Vec<Finding> {
    if spec.xdp.is_empty() {
        return problem.into_iter().collect();
    }
    let listeners = spec.listeners_of(Scheme::Udp);
    let listeners: Vec<_> = listeners
        .map(|n| spec.listeners[n].endpoint.address)
        .collect();
    let probe = match sigverify_xdp::probe(&spec.xdp, &listeners, spec.xdp_options) {
        Ok(()) => Finding::ok("the program loads; its datagrams bypass this host's firewall"),
        Err(error) => Finding::failure(format!("{error:#}")).fix(
            "if privileges are lacking, run this check with sudo, and give the service the drop-in \
             /usr/share/sigverifyd/xdp.conf",
        ),
    };
    let options = spec.xdp_options;
    let unread = spec
        .xdp
        .iter()
        .flat_map(|interface| options.queue_warning(interface));
    let findings = spec.xdp.iter().map(interface).chain([probe]);
    findings.chain(unread.map(Finding::warning)).collect()
}

fn interface(interface: &Interface) -> Finding {
    let name = interface.name();
    match interface.holder() {
        None => {
            let queues = counted(interface.queues() as u64, "queue");
            Finding::ok(format!("{name} has {queues}, and no XDP program"))
        }
        Some(holder) if holder.is_ours() => Finding::warning(format!(
            "{name} is held by {holder}, which is fine if that is this daemon"
        )),
        Some(holder) => Finding::failure(format!("{name} is held by {holder}"))
            .fix("stop that program, use another interface, or use --io auto"),
    }
}
