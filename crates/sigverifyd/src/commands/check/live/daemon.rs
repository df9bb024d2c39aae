//! What the running daemon's status says.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use sigverify_runtime::{Endpoint, Spec};

use super::{Finding, SEE_GUARD};
use crate::commands::output::counted;
use crate::commands::remote::node::Service;
use crate::commands::remote::scraper::Scraper;
use crate::config::AgaveVersion;
use crate::observe::status_page::{DestinationStatus, StatusPage};

/// The time between the two readings.
const INTERVAL: Duration = Duration::from_millis(500);

/// The time between the two readings if there is a guard, which reads its counters only once a
/// second.
const INTERVAL_WITH_GUARD: Duration = Duration::from_millis(1500);

/// The daemon reads the stakes once a minute by default, and they change once an epoch.
const OLD_STAKES: Duration = Duration::from_secs(600);

/// Two readings, so that a connection that is closed at once doesn't count as up.
pub(crate) struct Readings {
    pub first: StatusPage,
    pub last: StatusPage,
    interval: Duration,
}

impl Readings {
    /// Fails unless the daemon runs with the addresses in `spec`.
    pub(crate) fn take(scraper: &Scraper, spec: &Spec) -> Result<(Self, Finding), Finding> {
        let name = scraper.name();
        let read = || {
            scraper.status().map_err(|error| {
                Finding::failure(format!("no metrics at {name}: {error:#}"))
                    .fix("give the daemon's --config; `journalctl -u sigverifyd` has its log")
            })
        };
        let first = read()?;
        let interval = first
            .guard
            .as_ref()
            .map_or(INTERVAL, |_| INTERVAL_WITH_GUARD);
        thread::sleep(interval);
        let last = read()?;

        let running: HashSet<_> = last.destinations.iter().map(|to| to.endpoint()).collect();
        let configured = spec.policy.destinations.iter().map(|to| to.endpoint);
        // Listeners are compared by port alone, since a socket unit may have chosen another address
        // for a port.
        let is_open = |port| {
            last.listeners
                .iter()
                .any(|open| open.address.port() == port)
        };
        let mut ports = spec
            .listeners
            .iter()
            .map(|listener| listener.endpoint.address.port());
        if running != configured.collect() || !ports.all(is_open) {
            return Err(Finding::failure(format!(
                "the one at {name} has other listeners or destinations than these settings"
            ))
            .fix("give the daemon's --config, or restart it if that has changed"));
        }
        if last.figures.stalled_threads > 0 {
            return Err(Finding::failure("it has stalled").fix("restart it"));
        }
        let finding = Finding::ok(format!("runs with these addresses; metrics at {name}"));
        Ok((
            Self {
                first,
                last,
                interval,
            },
            finding,
        ))
    }

    /// Whether the daemon knows which senders are staked.
    pub(crate) fn stakes(&self) -> Finding {
        const FIX: &str = "correct stakes.rpc; `journalctl -u sigverifyd` has the error";
        let stakes = &self.last.stakes;
        match stakes.age {
            _ if !stakes.has_rpc => {
                Finding::warning("the daemon has no RPC, so it takes staked senders for unstaked")
                    .fix("set stakes.rpc")
            }
            None => Finding::failure("the daemon has not been able to read them")
                .fix(FIX)
                .for_now(),
            Some(age) if age > OLD_STAKES => {
                Finding::warning(format!("the daemon last read them {} s ago", age.as_secs()))
                    .fix(FIX)
            }
            Some(_) => Finding::ok(format!(
                "the daemon knows {}",
                counted(stakes.peers, "staked node")
            )),
        }
    }

    /// A warning if the listener gives unstaked senders less than the validator would.
    pub(crate) fn unstaked_rate(&self, listener: usize, version: AgaveVersion) -> Option<Finding> {
        let (rate, agave) = (
            self.last.listeners[listener].limits.unstaked_rate?,
            version.unstaked_rate(),
        );
        (rate < agave).then(|| {
            let text =
                format!("each unstaked one gets {rate} a second, and {agave} from Agave {version}");
            Finding::warning(text).fix(format!("set quic.unstaked_rate = {agave}"))
        })
    }

    /// The destination in the first reading, and in the last.
    fn destination(&self, to: Endpoint) -> Option<(&DestinationStatus, &DestinationStatus)> {
        let [first, last] = [&self.first, &self.last].map(|page| {
            page.destinations
                .iter()
                .find(|other| other.endpoint() == to)
        });
        first.zip(last)
    }

    fn is_connected(&self, to: Endpoint) -> bool {
        self.destination(to).is_some_and(|(first, last)| {
            first.is_up && last.is_up && first.connection_failures == last.connection_failures
        })
    }

    /// Whether the daemon reaches the TPU port.
    pub(crate) fn connections(&self, services: &[(Endpoint, Service)]) -> Vec<Finding> {
        let judge = |to| {
            if self.is_connected(to) {
                return Finding::ok(format!("the daemon is connected to {to}"));
            }
            Finding::failure(format!("the daemon has no lasting connection to {to}"))
                .fix("let it through the validator's firewall; the daemon's log has the error")
                .for_now()
        };
        with(services, Service::Tpu).map(judge).collect()
    }

    /// Whether the daemon has stake at the validator. Agave can't be asked for its overrides, but
    /// its forwards port closes unstaked peers.
    pub(crate) fn stake(&self, services: &[(Endpoint, Service)]) -> Vec<Finding> {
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
        let is_throttling = |&to: &Endpoint| {
            self.destination(to).is_some_and(|(first, last)| {
                last.throttled.saturating_sub(first.throttled) > self.interval / 2
            })
        };
        findings.extend(with(services, Service::Tpu).find(is_throttling).map(|to| {
            Finding::warning(format!(
                "{to} throttles the daemon; it is overloaded, or the connection is older than the stake"
            ))
        }));
        findings
    }

    /// Whether any transaction has come. A count of connections would not show that, since this
    /// check makes some itself.
    pub(crate) fn senders(&self) -> Finding {
        match self.last.figures.received {
            0 => Finding::warning("none has sent anything yet; most do only near a leader slot")
                .fix("if that lasts through one, make sure that the firewall allows UDP to the advertised ports"),
            received => Finding::ok(format!(
                "{} since the daemon started",
                counted(received, "transaction")
            )),
        }
    }
}

fn with(services: &[(Endpoint, Service)], wanted: Service) -> impl Iterator<Item = Endpoint> {
    let all = services.iter();
    all.filter_map(move |&(to, service)| (service == wanted).then_some(to))
}
