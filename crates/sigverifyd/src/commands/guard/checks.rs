//! Comparing the guard's flags with the running validator. Agave takes the first free ports
//! of its range, so they can differ after any restart.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use tracing::warn;

use super::admin::{Admin, ContactInfo};
use super::args::{Route, Service};
use super::probe;

/// Mainnet's list of nodes is a few MiB.
const MAX_REPLY: u64 = 16 << 20;

/// The validator's entry in `getClusterNodes`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    pubkey: String,
    tpu_quic: Option<SocketAddr>,
    tpu_forwards_quic: Option<SocketAddr>,
}

/// Fails if the validator was started with overrides that the guard would wipe out.
pub fn startup_overrides(pid: u32, guard_has_overrides: bool) -> anyhow::Result<()> {
    const FLAG: &str = "--staked-nodes-overrides";
    // The command line is out of sight if the validator is in a container.
    let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    if command
        .split(|&byte| byte == 0)
        .any(|word| word.starts_with(FLAG.as_bytes()))
    {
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
        let (name, advertised) = match route.service {
            Service::Tpu => ("TPU", node.tpu_quic),
            Service::Forwards => ("forwards", node.tpu_forwards_quic),
        };
        let advertised =
            advertised.with_context(|| format!("the validator advertises no {name} address"))?;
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
    #[derive(Deserialize)]
    struct Reply {
        result: Vec<Node>,
    }

    let mut address = admin
        .rpc_address()?
        .context("the validator serves no RPC")?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let request = probe::agent()
        .post(format!("http://{address}"))
        .content_type("application/json");
    let mut response = request.send(r#"{"jsonrpc":"2.0","id":1,"method":"getClusterNodes"}"#)?;
    let body = response
        .body_mut()
        .with_config()
        .limit(MAX_REPLY)
        .read_to_vec()?;
    let reply = serde_json::from_slice::<Reply>(&body).ok();
    let nodes = reply
        .context("its RPC has no getClusterNodes without --full-rpc-api")?
        .result;
    let node = nodes.into_iter().find(|node| node.pubkey == identity);
    node.context("its RPC does not list it")
}
