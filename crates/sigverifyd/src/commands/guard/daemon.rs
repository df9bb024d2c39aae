//! Asking the daemon how it is, and judging whether senders would lose by it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use sigverify_quic::{ResetSecret, boot_id, ping};

use super::args::{Args, Route};
use super::policy::Health;
use super::validator::Validator;
use crate::commands::remote::scraper::Scraper;
use crate::config::PublicKey;
use crate::config::stakes::StakeMap;
use crate::config::url::resolve_host_port;
use crate::observe::guard::{GuardReport, GuardRequest};
use crate::observe::status_page::{DestinationStatus, StatusPage};

/// A daemon that doesn't answer, or whose packet threads stand still, for this long is frozen.
/// A sender that hears nothing probes at doubling intervals, so it may take as long again until
/// its connection is reset.
const FROZEN: Duration = Duration::from_millis(1500);

/// An advertised address must have answered a ping this recently.
const UNREACHABLE: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_millis(250);

const RUN_SETUP: &str = "run `sigverifyd setup` again with --replace, and restart the daemon";

/// The daemon that was last found fit.
pub(crate) struct KnownDaemon {
    pub key: PublicKey,
    /// The cluster's stakes, as the daemon has them.
    pub cluster: StakeMap,
    total: u64,
}

pub(crate) struct Daemon {
    address: SocketAddr,
    client: Scraper,
    /// Each route, with the time at which its advertised address last answered.
    routes: Vec<(Route, Option<Instant>)>,
    required_key: Option<PublicKey>,
    known: Option<KnownDaemon>,
}

impl Daemon {
    pub(crate) fn new(args: &Args, routes: &[Route]) -> anyhow::Result<Self> {
        let address = resolve_host_port(&args.metrics).context("--metrics")?;
        Ok(Self {
            address,
            client: Scraper::with_timeout(&address.to_string(), FROZEN)?,
            routes: routes.iter().map(|&route| (route, None)).collect(),
            required_key: args.daemon_key,
            known: None,
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn known(&self) -> Option<&KnownDaemon> {
        self.known.as_ref()
    }

    /// For how long `validator` has given this daemon's new connections their stake.
    pub(crate) fn staked_for(&self, validator: &Validator) -> Option<Duration> {
        validator.stake.counted_for(self.known.as_ref()?.key)
    }

    /// The daemon's health, and the reason if an operator should hear of one.
    pub(crate) fn look(&mut self, validator: Option<&Validator>) -> (Health, anyhow::Result<()>) {
        let (health, result) = match self.client.status() {
            Err(error) => (Health::Gone, Err(error)),
            Ok(page) if page.is_stopping => (Health::Stopping, Ok(())),
            Ok(page) if page.since_progress >= FROZEN => {
                (Health::Gone, Err(anyhow!("a packet thread has stalled")))
            }
            Ok(page) => match self.ensure_fit(&page, validator) {
                Ok(()) => self.readiness(&page, validator),
                Err(error) => (Health::Unfit, Err(error)),
            },
        };
        let context = || format!("the daemon at {}", self.address);
        (health, result.with_context(context))
    }

    /// Sends the daemon a report. Returns the secret for resetting the daemon's connections, if it
    /// is on this host.
    pub(crate) fn report(&self, report: GuardReport) -> anyhow::Result<Option<ResetSecret>> {
        let is_local = self.routes[0].0.is_redirect();
        let boot_id = is_local.then(boot_id).transpose()?;
        let reply = self.client.report(&GuardRequest { report, boot_id });
        Ok(reply.context("cannot report to the daemon")?.reset_secret)
    }

    fn ensure_fit(
        &mut self,
        page: &StatusPage,
        validator: Option<&Validator>,
    ) -> anyhow::Result<()> {
        let key = page.identity;
        if let Some(required) = self.required_key {
            ensure!(
                key == required,
                "its identity is {key}, but --daemon-key is {required}"
            );
        }
        for (route, answered) in &mut self.routes {
            destination(page, route)?;
            if !route.is_redirect() {
                ensure_reachable(route.daemon, answered)?;
            }
        }
        if validator.is_some_and(|validator| validator.flags.passes_staked_traffic_on()) {
            let (listener, tpu) = destination(page, &self.routes[0].0)?;
            ensure!(
                !tpu.unstaked_from.contains(&listener),
                "the validator has --staked-nodes-overrides, so it would pass the traffic of \
                 unstaked senders on to other leaders; {RUN_SETUP}"
            );
        }

        ensure!(
            page.stakes.has_rpc,
            "it would take staked senders for unstaked; set its stakes.rpc"
        );
        let total = page.stakes.total;
        ensure!(total > 0, "it has not read the cluster's stakes yet");
        let is_known = |known: &KnownDaemon| (known.key, known.total) == (key, total);
        if !self.known.as_ref().is_some_and(is_known) {
            let cluster = self.client.stakes()?;
            self.known = Some(KnownDaemon {
                key,
                cluster,
                total,
            });
        }
        Ok(())
    }

    fn readiness(
        &self,
        page: &StatusPage,
        validator: Option<&Validator>,
    ) -> (Health, anyhow::Result<()>) {
        let routes = self.routes.iter();
        let destinations = routes.filter_map(|(route, _)| Some(destination(page, route).ok()?.1));
        let destinations: Vec<_> = destinations.collect();
        let staked_for = validator.and_then(|validator| self.staked_for(validator));
        if let Some(index) = destinations.iter().position(|to| !to.is_up) {
            let problem = anyhow!("it has no connection to {}", destinations[index].endpoint());
            return match index {
                0 => (Health::Ready, Err(problem)),
                // Until the stake counts, the forwards port is expected to refuse the daemon.
                _ => (
                    Health::Connected,
                    staked_for.map_or(Ok(()), |_| Err(problem)),
                ),
            };
        }
        let expected = validator.map_or(0, |validator| validator.overrides.peers(page.identity));
        if page.stakes.overrides < expected {
            let problem = anyhow!("it lacks some of the validator's overrides; {RUN_SETUP}");
            return (Health::Forwarding, Err(problem));
        }
        let is_staked = |to: &&DestinationStatus| {
            let ages = to.oldest_connection.zip(staked_for);
            ages.is_some_and(|(connection, stake)| connection <= stake)
        };
        if destinations.iter().all(is_staked) {
            (Health::Proven, Ok(()))
        } else {
            (Health::Forwarding, Ok(()))
        }
    }
}

/// The number of the route's listener, and its destination at the validator.
fn destination<'a>(
    page: &'a StatusPage,
    route: &Route,
) -> anyhow::Result<(usize, &'a DestinationStatus)> {
    let port = route.daemon.port();
    // A steered packet keeps its destination address, which may be any of the host's, so the
    // listener must be bound to all of them.
    let fits = |&number: &usize| {
        !route.is_redirect() || page.listeners[number].address.ip().is_unspecified()
    };
    let host = if route.is_redirect() {
        "0.0.0.0"
    } else {
        "ADDRESS"
    };
    let listener = page.quic_listener(port).filter(fits);
    let listener =
        listener.with_context(|| format!("it does not listen on quic://{host}:{port}"))?;

    // Forwarding over UDP, or to the QUIC vote port, looks healthy and lands nothing.
    let port = route.validator.port();
    let found = page
        .destinations
        .iter()
        .find(|to| to.is_quic && to.address.port() == port && to.staked_from.contains(&listener));
    let found = found.with_context(|| format!("it does not forward to quic://VALIDATOR:{port}"))?;
    Ok((listener, found))
}

/// Pings the daemon's advertised address. This host is outside the daemon's firewall, so the ping
/// shows what senders would find.
fn ensure_reachable(address: SocketAddr, answered: &mut Option<Instant>) -> anyhow::Result<()> {
    if ping(address, PING_TIMEOUT).is_ok() {
        *answered = Some(Instant::now());
    }
    ensure!(
        answered.is_some_and(|time| time.elapsed() < UNREACHABLE),
        "it does not answer on {address}; allow UDP to that port in its host's firewall"
    );
    Ok(())
}
