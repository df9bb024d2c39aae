//! What the admin socket, the RPC and /proc say about the validator.

use std::net::SocketAddr;
use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use sigverify_stakes::Rpc;

use super::{Args, warn};
use crate::commands::output::printable;
use crate::commands::remote::admin::Admin;
use crate::commands::remote::node::{self, Node, Service};
use crate::commands::remote::process;
use crate::commands::remote::scraper::Scraper;
use crate::config::PublicKey;

const TIMEOUT: Duration = Duration::from_secs(10);

const OTHER_RPC: &str = "give --rpc any full RPC node of the cluster, with --validator IDENTITY \
    if you give no --ledger";

pub struct Validator {
    pub identity: PublicKey,
    /// Its own QUIC TPU and forwards addresses.
    pub addresses: [SocketAddr; 2],
    /// The RPC for stakes. It may hold a token.
    pub rpc_url: String,
    /// Known only on its own host.
    pub pid: Option<u32>,
    /// The operator's staked-nodes overrides, by an absolute path.
    pub overrides: Option<PathBuf>,
}

impl Validator {
    pub fn find(args: &Args) -> anyhow::Result<Self> {
        let admin = args.ledger.as_deref().map(Admin::new).transpose()?;
        let pid = admin.as_ref().map(Admin::pid).transpose()?;
        let own_url = || admin.as_ref().map_or(Ok(None), Admin::rpc_url);
        let rpc_url = match &args.rpc {
            Some(url) => url.trim().to_owned(),
            None => own_url()?.context(format!("the validator serves no RPC; {OTHER_RPC}"))?,
        };
        let rpc = Rpc::new(&rpc_url, TIMEOUT).context("--rpc")?;
        // Every Agave serves this, so it tells a dead RPC from a minimal one.
        let stakes = rpc.fetch().map_err(|error| {
            anyhow!(
                "cannot read the stakes from the RPC: {error:#}. A validator serves none while it \
                 starts, and with --private-rpc only to its own host unless it has \
                 --rpc-bind-address. Otherwise {OTHER_RPC}"
            )
        })?;

        let identity = match (&admin, args.validator) {
            (Some(admin), _) => (admin.contact_info()?.id.parse().ok())
                .context("the admin socket reports a malformed identity")?,
            (None, Some(identity)) => identity,
            (None, None) => {
                let identity = node::identity(&rpc).context("--rpc")?;
                ensure!(
                    stakes.contains_key(&identity.0),
                    "--rpc is served by {identity}, which has no stake, and so is probably not \
                     your validator; name that with --validator IDENTITY"
                );
                identity
            }
        };
        if !stakes.contains_key(&identity.0) {
            warn("the validator has no stake, so it is never the leader and gets no traffic");
        }
        let addresses = match args.tpu.zip(args.tpu_forwards) {
            Some((tpu, forwards)) => [tpu.into(), forwards.into()],
            None => advertised(args, &rpc, identity)?,
        };
        ensure!(
            addresses[0] != addresses[1] && addresses.iter().all(is_usable),
            "{} and {} cannot be the validator's TPU and forwards addresses; give --tpu and \
             --tpu-forwards two IPv4 addresses that senders can reach",
            addresses[0],
            addresses[1]
        );
        let startup_overrides = pid.and_then(process::startup_overrides);
        if startup_overrides.is_some() {
            warn(
                "the validator was started with --staked-nodes-overrides, so it will pass all of \
                 the daemon's traffic on to the next leaders under its own stake; leave that flag \
                 out at its next start, since the guard loads the file",
            );
        }
        let overrides = args.overrides.clone().or(startup_overrides);
        Ok(Self {
            identity,
            addresses,
            rpc_url,
            pid,
            overrides: overrides.map(path::absolute).transpose()?,
        })
    }
}

fn is_usable(address: &SocketAddr) -> bool {
    address.is_ipv4() && !address.ip().is_unspecified() && address.port() != 0
}

/// Its addresses in gossip, provided that they are its own.
fn advertised(args: &Args, rpc: &Rpc, identity: PublicKey) -> anyhow::Result<[SocketAddr; 2]> {
    let node = Node::fetch(rpc, &identity.to_string()).map_err(|error| {
        anyhow!(
            "cannot read the validator's ports from the RPC: {error:#}. Agave lists them only \
             with --full-rpc-api. Without that, {OTHER_RPC}; or give --tpu and --tpu-forwards"
        )
    })?;
    if let Some(client) = node.client_id.as_deref().filter(|&name| name != "Agave") {
        let client = format!("{:.40}", printable(client));
        ensure!(
            !client.ends_with("dancer"),
            "the validator runs {client}, which the guard cannot drive; see docs/reference/firedancer.md"
        );
        warn(format_args!(
            "the validator runs {client}; while it is connected to BAM or a relayer, it discards \
             all that the daemon sends"
        ));
    }

    // A daemon that was set up by hand may have other ports than this run would give it.
    let mut daemon_ports = Vec::from(args.daemon_ports());
    if let Ok(page) = Scraper::new(&args.metrics.to_string())?.read() {
        daemon_ports.extend(page.quic_listeners().map(|address| address.port()));
    }
    let own = |service| {
        let address = node.advertised(service)?;
        let is_daemon = args.is_one_host() && daemon_ports.contains(&address.port());
        ensure!(
            !is_daemon && !node.is_elsewhere(address.ip()),
            "the validator advertises {address} as its {service} address. That is the daemon's or \
             another proxy's, and it hides the validator's own. Stop sigverifyd-guard, or drop \
             --public-tpu-address and --public-tpu-forwards-address, and run this again; or give \
             --tpu and --tpu-forwards. If the address is the validator's own, choose another --port"
        );
        Ok(address)
    };
    Ok([own(Service::Tpu)?, own(Service::Forwards)?])
}
