//! Comparing the guard's flags with the running validator. Agave takes the first free ports
//! of its range, so they can differ after any restart.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sigverify_stakes::Rpc;
use tracing::warn;

use super::args::Route;
use crate::commands::remote::admin::{Admin, ContactInfo};
use crate::commands::remote::node::Node;
use crate::commands::remote::process;

const RPC_TIMEOUT: Duration = Duration::from_secs(2);

/// Fails if the validator was started with overrides that the guard would wipe out.
pub fn startup_overrides(pid: u32, guard_has_overrides: bool) -> anyhow::Result<()> {
    const FLAG: &str = "--staked-nodes-overrides";
    if process::startup_overrides(pid).is_some() {
        ensure!(
            guard_has_overrides,
            "the validator was started with {FLAG}; give the guard that file as --overrides"
        );
        warn!(
            "the validator was started with {FLAG}, so it passes all of the daemon's traffic on \
             to the next leaders under its own stake; leave that flag out at its next start"
        );
    }
    Ok(())
}

/// Fails if a route is not for the service that it claims. Otherwise returns whether the
/// validator advertises the daemon at present.
pub fn routes(admin: &Admin, contact: &ContactInfo, routes: &[Route]) -> anyhow::Result<bool> {
    for (name, address) in [
        ("gossip", contact.gossip),
        ("TVU", contact.tvu),
        ("vote", contact.tpu_vote),
        ("repair", contact.serve_repair),
    ] {
        let port = address.port();
        ensure!(
            routes.iter().all(|route| route.validator.port() != port),
            "{port} is the validator's {name} port; correct the guard's flags and the daemon's `forward`"
        );
    }
    let node = match own_node(admin, &contact.id) {
        Ok(node) => node,
        Err(error) => {
            warn!("cannot confirm that the flags name the validator's TPU ports: {error:#}");
            return Ok(false);
        }
    };
    let mut advertises_daemon = false;
    for route in routes {
        let (name, advertised) = (route.service, node.advertised(route.service)?);
        let own = route.validator;
        if advertised == route.daemon {
            advertises_daemon = true;
        } else if advertised != own
            && !(own.ip().is_unspecified() && own.port() == advertised.port())
        {
            bail!(
                "the validator's {name} address is {advertised}, which the guard's flags don't \
                 name; correct them and the daemon's `forward`"
            );
        }
    }
    Ok(advertises_daemon)
}

fn own_node(admin: &Admin, identity: &str) -> anyhow::Result<Node> {
    let url = admin.rpc_url()?.context("the validator serves no RPC")?;
    let node = Node::fetch(&Rpc::new(&url, RPC_TIMEOUT)?, identity);
    node.context("its RPC, which needs --full-rpc-api for this")
}
