//! The TPU addresses that the validator advertises, and whether they fit the guard's flags.
//!
//! They can change at any time. Agave takes the first free ports of its range at each start, an
//! operator can switch its interface, and a fork advertises a relayer while it is connected to one.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use sigverify_stakes::{Refusal, Rpc};

use super::args::Route;
use crate::commands::remote::admin::{Admin, ContactInfo};
use crate::commands::remote::flags::ValidatorFlags;
use crate::commands::remote::node::{Node, Service, is_local};
use crate::commands::remote::ports;

/// A round of the guard waits for the RPC, so a long timeout would delay its response to a failure
/// of the daemon.
const RPC_TIMEOUT: Duration = Duration::from_secs(1);

/// The RPC lists the whole cluster, so it is asked only this often, and when the admin socket
/// shows a change.
const INTERVAL: Duration = Duration::from_secs(5);

struct Reading {
    time: Instant,
    contact: ContactInfo,
    /// The addresses in the order of [`Service::ALL`], or why they are not known.
    addresses: Result<[SocketAddr; 2], String>,
    /// Whether the RPC gave the addresses. Without it they are the validator's own, whatever the
    /// guard has made it advertise.
    is_from_rpc: bool,
    uses_bam: bool,
}

pub(crate) struct Addresses {
    pid: u32,
    latest: Option<Reading>,
    problem: Option<String>,
    /// Whether the validator advertises the daemon. `None` means that it may.
    advertises_daemon: Option<bool>,
}

impl Addresses {
    pub(crate) fn new(pid: u32, may_advertise_daemon: bool) -> Self {
        Self {
            pid,
            latest: None,
            problem: Some("the validator has not named its ports yet".into()),
            advertises_daemon: (!may_advertise_daemon).then_some(false),
        }
    }

    pub(crate) fn are_the_daemons(&self) -> bool {
        self.advertises_daemon == Some(true)
    }

    pub(crate) fn ensure_fit(&self) -> anyhow::Result<()> {
        self.problem
            .as_ref()
            .map_or(Ok(()), |problem| Err(anyhow!("{problem}")))
    }

    /// Reads the addresses again if that is due, or if `at_once`.
    pub(crate) fn follow(
        &mut self,
        admin: &Admin,
        flags: &ValidatorFlags,
        routes: &[Route],
        at_once: bool,
    ) -> anyhow::Result<()> {
        let contact = admin.contact_info()?;
        let unchanged = self.latest.as_mut().filter(|last| last.contact == contact);
        let is_recent = |last: &&mut Reading| last.time.elapsed() < INTERVAL;
        if !at_once && unchanged.as_ref().is_some_and(is_recent) {
            return Ok(());
        }
        let node = match (from_rpc(admin, &contact.id), unchanged) {
            // A busy RPC is no sign that anything has changed, so the last reading stays.
            (Err(_), Some(last)) if last.is_from_rpc && !at_once => {
                last.time = Instant::now();
                return Ok(());
            }
            (node, _) => node.ok().flatten(),
        };
        let addresses = match &node {
            Some(node) => advertised_by(node),
            None => without_rpc(self.pid, &contact, flags, routes),
        };
        let reading = self.latest.insert(Reading {
            time: Instant::now(),
            contact,
            addresses: addresses.map_err(|error| format!("{error:#}")),
            is_from_rpc: node.is_some(),
            uses_bam: node.is_some_and(|node| node.uses_bam()),
        });
        self.problem = check(reading, routes).err().map(|error| error.to_string());
        if let (Ok(addresses), true) = (&reading.addresses, reading.is_from_rpc) {
            let is_daemon = |route: &&Route| addresses[route.service as usize] == route.daemon;
            self.advertises_daemon = match routes.iter().filter(is_daemon).count() {
                0 => Some(false),
                count => (count == routes.len()).then_some(true),
            };
        }
        Ok(())
    }

    /// Makes the validator advertise the daemon's addresses, or its own again. An address that the
    /// flags don't name is somebody else's doing, and stays.
    pub(crate) fn advertise(
        &mut self,
        admin: &Admin,
        flags: &ValidatorFlags,
        routes: &[Route],
        daemon: bool,
    ) -> anyhow::Result<()> {
        if self.advertises_daemon == Some(daemon) {
            return Ok(());
        }
        self.follow(admin, flags, routes, true)?;
        if daemon {
            self.ensure_fit()?;
        }
        let latest = self.latest.as_ref().expect("they have just been read");
        self.advertises_daemon = None;
        for route in routes {
            // If the addresses are unknown, assume the gossip address's IP, since a switch of
            // interface always shows there.
            let own = (latest.contact.gossip.ip(), route.validator.port()).into();
            let addresses = latest.addresses.as_ref();
            let present = addresses.map_or(own, |addresses| addresses[route.service as usize]);
            let wanted = if daemon {
                route.daemon
            } else {
                route.validator
            };
            let is_set = latest.is_from_rpc && present == wanted;
            if !is_set && [route.validator, route.daemon].contains(&present) {
                admin.advertise(route.service, wanted)?;
            }
        }
        self.advertises_daemon = Some(daemon);
        Ok(())
    }
}

/// `None` if the validator has no RPC, or one without `--full-rpc-api`.
fn from_rpc(admin: &Admin, identity: &str) -> anyhow::Result<Option<Node>> {
    let Some(url) = admin.rpc_url()? else {
        return Ok(None);
    };
    match Node::fetch(&Rpc::new(&url, RPC_TIMEOUT)?, identity) {
        Err(error) if matches!(error.downcast_ref(), Some(Refusal::NotServed(_))) => Ok(None),
        result => result.map(Some),
    }
}

fn advertised_by(node: &Node) -> anyhow::Result<[SocketAddr; 2]> {
    Ok([
        node.advertised(Service::Tpu)?,
        node.advertised(Service::Forwards)?,
    ])
}

fn without_rpc(
    pid: u32,
    contact: &ContactInfo,
    flags: &ValidatorFlags,
    routes: &[Route],
) -> anyhow::Result<[SocketAddr; 2]> {
    let [tpu, forwards] = ports::own_addresses(pid, contact)
        .context("cannot confirm the validator's TPU ports without its --full-rpc-api")?;
    let listed = contact
        .tpu_quic
        .filter(|&address| address != routes[0].daemon);
    Ok([
        listed
            .or(flags.value("--public-tpu-address"))
            .unwrap_or(tpu),
        flags
            .value("--public-tpu-forwards-address")
            .unwrap_or(forwards),
    ])
}

/// Fails if a route is not for the service that it claims.
fn check(reading: &Reading, routes: &[Route]) -> anyhow::Result<()> {
    ensure!(
        !reading.uses_bam,
        "the validator is connected to BAM, so it discards what comes to its TPU port"
    );
    let contact = &reading.contact;
    for (name, address) in [
        ("gossip", contact.gossip),
        ("TVU", contact.tvu),
        ("vote", contact.tpu_vote),
        ("repair", contact.serve_repair),
    ] {
        let port = address.port();
        ensure!(
            routes.iter().all(|route| route.validator.port() != port),
            "{port} is the validator's {name} port; run `sigverifyd setup` again with --replace"
        );
    }
    let addresses = reading
        .addresses
        .as_ref()
        .map_err(|error| anyhow!("{error}"))?;
    for route in routes {
        let advertised = addresses[route.service as usize];
        let fits = if route.is_redirect() {
            let is_this_host = advertised.ip() == contact.gossip.ip() || is_local(advertised.ip());
            is_this_host && advertised.port() == route.validator.port()
        } else {
            [route.validator, route.daemon].contains(&advertised)
        };
        if !fits {
            bail!(
                "the validator's {} address is {advertised}, which the guard's flags don't name. \
                 If that is its own and not a relayer's, run `sigverifyd setup` again with --replace",
                route.service
            );
        }
    }
    Ok(())
}
