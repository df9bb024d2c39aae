//! What the admin socket, the RPC and /proc say about the validator.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use sigverify_stakes::Rpc;

use super::overrides::Overrides;
use super::{Args, warn};
use crate::commands::output::printable;
use crate::commands::remote::admin::Admin;
use crate::commands::remote::flags::ValidatorFlags;
use crate::commands::remote::node::{self, Node, Service};
use crate::commands::remote::ports;
use crate::commands::remote::scraper::Scraper;
use crate::config::{AgaveVersion, PublicKey};
use crate::observe::status_page::SenderLimits;

const TIMEOUT: Duration = Duration::from_secs(10);

const OTHER_RPC: &str = "give --rpc any full RPC node of the cluster, with --validator IDENTITY \
    if you give no --ledger";

pub(crate) struct Validator {
    pub identity: PublicKey,
    /// Its own QUIC TPU and forwards addresses.
    pub addresses: [SocketAddr; 2],
    /// The RPC for stakes. It may hold a token.
    pub rpc_url: String,
    /// Whether the RPC for stakes is the validator's own.
    pub serves_rpc: bool,
    /// Its own RPC, if the daemon can reach that.
    pub own_rpc_url: Option<String>,
    pub version: Option<AgaveVersion>,
    /// The validator's process ID, which is known only on its own host.
    pub pid: Option<u32>,
    pub flags: ValidatorFlags,
    pub overrides: Option<Overrides>,
}

impl Validator {
    pub(crate) fn find(args: &Args) -> anyhow::Result<Self> {
        let admin = args.ledger.as_deref().map(Admin::new).transpose()?;
        let pid = admin.as_ref().map(Admin::pid).transpose()?;
        let flags = match pid {
            Some(pid) => ValidatorFlags::of_process(pid),
            None => ValidatorFlags::new(args.validator_flags.clone()),
        };
        if let Some(flag) = flags.remote_tpu() {
            bail!("the validator has {flag}, so it would discard all that the daemon sends");
        }
        let own_url = || admin.as_ref().map_or(Ok(None), Admin::rpc_url);
        let rpc_url = match &args.rpc {
            Some(url) => url.trim().to_owned(),
            None => own_url()?.context(format!("the validator serves no RPC; {OTHER_RPC}"))?,
        };
        let rpc = Rpc::new(&rpc_url, TIMEOUT).context("--rpc")?;
        let rpc = rpc.patient(Rpc::COMMAND_PATIENCE);
        // Every Agave serves `getVoteAccounts`, so a failure here means a dead RPC and not a
        // minimal one.
        let stakes = rpc.fetch().map_err(|error| {
            anyhow!(
                "cannot read the stakes from the RPC: {error:#}. A validator serves none while it \
                 starts, and with --private-rpc only to its own host unless it has \
                 --rpc-bind-address. Otherwise {OTHER_RPC}"
            )
        })?;

        let identity = match (&admin, args.validator) {
            (Some(admin), _) => admin
                .contact_info()?
                .id
                .parse()
                .ok()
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
        let node = Node::fetch(&rpc, &identity.to_string());
        if let Ok(node) = &node {
            ensure_is_agave(node)?;
        }
        let addresses = match (args.tpu.zip(args.tpu_forwards), &node) {
            (Some((tpu, forwards)), _) => [tpu.into(), forwards.into()],
            (None, Ok(node)) => advertised(args, node)?,
            (None, Err(error)) => {
                let own_addresses = |(admin, pid): (&Admin, u32)| {
                    ports::own_addresses(pid, &admin.contact_info().ok()?).ok()
                };
                admin.as_ref().zip(pid).and_then(own_addresses).with_context(|| {
                    format!(
                        "cannot read the validator's ports from the RPC: {error:#}. Agave lists \
                         them only with --full-rpc-api. Without that, {OTHER_RPC}; or give --tpu \
                         and --tpu-forwards"
                    )
                })?
            }
        };
        ensure!(
            addresses[0] != addresses[1] && addresses.iter().all(is_usable),
            "{} and {} cannot be the validator's TPU and forwards addresses; give --tpu and \
             --tpu-forwards two IPv4 addresses that senders can reach",
            addresses[0],
            addresses[1]
        );
        let serves_rpc = args.rpc.is_none() || node::identity(&rpc).ok() == Some(identity);
        let own_rpc_url = if serves_rpc {
            Some(rpc_url.clone())
        } else {
            let answers = |url: &String| {
                let server = Rpc::new(url, TIMEOUT).and_then(|rpc| node::identity(&rpc));
                server.ok() == Some(identity)
            };
            own_url().ok().flatten().filter(answers)
        };
        let version = node.ok().and_then(|node| node.version());
        Ok(Self {
            identity,
            addresses,
            rpc_url,
            serves_rpc,
            own_rpc_url,
            version: version.or_else(|| AgaveVersion::fetch(&rpc).ok().filter(|_| serves_rpc)),
            pid,
            overrides: Overrides::find(args, &flags)?,
            flags,
        })
    }

    /// What the validator allows the senders of a service. If its version is not known, the limits
    /// are those of the newest, which allows the most.
    pub(crate) fn limits(&self, service: Service) -> SenderLimits {
        let version = self.version.unwrap_or(AgaveVersion::NEWEST_KNOWN);
        self.flags.limits(service, version)
    }
}

fn ensure_is_agave(node: &Node) -> anyhow::Result<()> {
    let client = printable(node.client_id.as_deref().unwrap_or_default());
    ensure!(
        !client.ends_with("dancer"),
        "the validator runs {client:.40}, which the guard cannot drive; see docs/reference/firedancer.md"
    );
    ensure!(
        !node.uses_bam(),
        "the validator is connected to BAM, so it would discard all that the daemon sends"
    );
    Ok(())
}

fn is_usable(address: &SocketAddr) -> bool {
    address.is_ipv4() && !address.ip().is_unspecified() && address.port() != 0
}

/// The validator's addresses in gossip, provided that they are its own and not a proxy's.
fn advertised(args: &Args, node: &Node) -> anyhow::Result<[SocketAddr; 2]> {
    // A daemon that was set up by hand may have other ports than this run would give it.
    let mut daemon_ports = Vec::from(args.daemon_ports());
    if let Ok(page) = Scraper::new(&args.metrics.to_string())?.status() {
        daemon_ports.extend(
            page.listeners
                .iter()
                .map(|listener| listener.address.port()),
        );
    }
    let own_address = |service| {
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
    Ok([own_address(Service::Tpu)?, own_address(Service::Forwards)?])
}
