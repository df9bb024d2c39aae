//! What the running daemon's metrics say.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use sigverify_runtime::{Endpoint, Spec};

use super::{Finding, SEE_GUARD};
use crate::commands::output::counted;
use crate::commands::remote::node::Service;
use crate::commands::remote::scrape::Scrape;
use crate::commands::remote::scraper::Scraper;

/// The time between the two readings.
const INTERVAL: Duration = Duration::from_millis(500);

/// The daemon reads the stakes once a minute by default, and they change once an epoch.
const OLD_STAKES_SECONDS: f64 = 600.0;

/// Two readings, so that a connection that is closed at once doesn't count as up.
pub struct Readings {
    first: Scrape,
    last: Scrape,
    increase: Scrape,
}

impl Readings {
    /// Fails unless the daemon runs with the addresses in `spec`.
    pub fn take(scraper: &Scraper, spec: &Spec) -> Result<(Self, Finding), Finding> {
        let name = scraper.name();
        let read = || {
            scraper.read().map_err(|error| {
                Finding::failure(format!("no metrics at {name}: {error:#}"))
                    .fix("give the daemon's --config; `journalctl -u sigverifyd` has its log")
            })
        };
        let first = read()?;
        thread::sleep(INTERVAL);
        let last = read()?;

        let running = last.by("destination_packets_total", "destination");
        let configured = spec.policy.destinations.iter();
        let configured = BTreeSet::from_iter(configured.map(|to| to.endpoint.to_string()));
        let listeners = last.by("socket_buffer_bytes", "listener");
        // A socket unit may have chosen another address for a port.
        let is_open = |port| {
            listeners
                .keys()
                .any(|url| url.ends_with(&format!(":{port}")))
        };
        if !running.keys().eq(&configured)
            || !(spec.listeners.iter()).all(|own| is_open(own.endpoint.address.port()))
        {
            return Err(Finding::failure(format!(
                "the one at {name} has other listeners or destinations than these settings"
            ))
            .fix("give the daemon's --config, or restart it if that has changed"));
        }
        if last.sum("stalled_threads") > 0.0 {
            return Err(Finding::failure("it has stalled").fix("restart it"));
        }
        let readings = Self {
            increase: last.since(&first),
            first,
            last,
        };
        let finding = Finding::ok(format!("runs with these addresses; metrics at {name}"));
        Ok((readings, finding))
    }

    /// Whether it knows which senders are staked.
    pub fn stakes(&self) -> Finding {
        const FIX: &str = "correct stakes.rpc; `journalctl -u sigverifyd` has the error";
        let sources = self.last.by("stake_refreshes_total", "source");
        let ages = self.last.by("stake_age_seconds", "source");
        match ages.0.get("rpc") {
            _ if !sources.0.contains_key("rpc") => {
                Finding::warning("the daemon has no RPC, so it takes staked senders for unstaked")
                    .fix("set stakes.rpc")
            }
            None => Finding::failure("the daemon has not been able to read them")
                .fix(FIX)
                .for_now(),
            Some(&age) if age > OLD_STAKES_SECONDS => {
                Finding::warning(format!("the daemon last read them {age:.0} s ago")).fix(FIX)
            }
            Some(_) => {
                let peers = self.last.sum("staked_peers") as u64;
                Finding::ok(format!(
                    "the daemon knows {}",
                    counted(peers, "staked node")
                ))
            }
        }
    }

    fn is_connected(&self, to: Endpoint) -> bool {
        let of = |page: &Scrape, name| page.by(name, "destination").of(&to.to_string());
        of(&self.first, "destination_connections") > 0.0
            && of(&self.last, "destination_connections") > 0.0
            && of(&self.increase, "destination_connection_failures_total") == 0.0
    }

    /// Whether the daemon reaches the TPU port.
    pub fn connections(&self, services: &[(Endpoint, Service)]) -> Vec<Finding> {
        let judge = |to| match self.is_connected(to) {
            true => Finding::ok(format!("the daemon is connected to {to}")),
            false => Finding::failure(format!("the daemon has no lasting connection to {to}"))
                .fix("let it through the validator's firewall; the daemon's log has the error")
                .for_now(),
        };
        with(services, Service::Tpu).map(judge).collect()
    }

    /// Agave can't be asked for its overrides, but its forwards port closes unstaked peers.
    pub fn stake(&self, services: &[(Endpoint, Service)]) -> Vec<Finding> {
        let mut findings = vec![match with(services, Service::Forwards).next() {
            Some(to) if self.is_connected(to) => {
                Finding::ok("the daemon seems staked: the forwards port admitted it")
            }
            Some(_) => Finding::failure(
                "the forwards port does not admit the daemon, so it seems unstaked",
            )
            .fix(SEE_GUARD)
            .for_now(),
            None => Finding::warning("unknown, since only the forwards port shows it"),
        }];
        let throttled = self
            .increase
            .by("destination_throttled_seconds_total", "destination");
        let is_throttling =
            |to: &Endpoint| throttled.of(&to.to_string()) > INTERVAL.as_secs_f64() / 2.0;
        findings.extend(with(services, Service::Tpu).find(is_throttling).map(|to| {
            Finding::warning(format!(
                "{to} throttles the daemon; it is overloaded, or the connection is older than the stake"
            ))
        }));
        findings
    }

    /// Whether anything has come through the firewall.
    pub fn senders(&self) -> Finding {
        let admitted = self.last.sum("quic_admissions_total") as u64;
        let received = self.last.sum("packets_received_total") as u64;
        if admitted == 0 {
            return Finding::warning("none has connected yet; most do only near a leader slot")
                .fix("make sure that the firewall allows UDP to the daemon's ports");
        }
        Finding::ok(format!(
            "{} and {} since the daemon started",
            counted(admitted, "connection"),
            counted(received, "transaction")
        ))
    }
}

fn with(services: &[(Endpoint, Service)], wanted: Service) -> impl Iterator<Item = Endpoint> {
    let all = services.iter();
    all.filter_map(move |&(to, service)| (service == wanted).then_some(to))
}
