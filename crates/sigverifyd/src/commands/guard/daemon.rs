//! Asking the daemon how it is, over its metrics port.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ureq::Agent;

use super::args::Route;
use super::policy::Health;
use crate::commands::output::printable;
use crate::commands::remote::scrape::Scrape;
use crate::commands::remote::scraper::{MAX_PAGE, agent};
use crate::config::PublicKey;
use crate::config::url::resolve_host_port;

/// The time for all the requests of one look.
const TIMEOUT: Duration = Duration::from_secs(2);

/// How often the metrics are read while the daemon forwards.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Report {
    pub health: Health,
    /// Why it is not forwarding.
    pub reason: String,
}

/// The daemon, as its metrics port shows it.
pub struct Daemon {
    address: SocketAddr,
    agent: Agent,
    routes: Vec<Route>,
    required_key: Option<PublicKey>,
    /// The daemon's identity, as last reported.
    pub key: Option<PublicKey>,
    /// When the metrics last showed the daemon that the flags describe.
    recognised: Option<Instant>,
}

impl Daemon {
    pub fn new(
        address: &str,
        routes: &[Route],
        required_key: Option<PublicKey>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            address: resolve_host_port(address).context("--metrics")?,
            agent: agent(TIMEOUT),
            routes: routes.to_vec(),
            required_key,
            key: None,
            recognised: None,
        })
    }

    pub fn look(&mut self) -> Report {
        self.ask(Instant::now() + TIMEOUT).unwrap_or_else(|error| {
            self.recognised = None;
            let health = match error.downcast_ref() {
                Some(ureq::Error::Timeout(_)) => Health::Silent,
                _ => Health::Down,
            };
            let reason = format!(
                "the daemon at {}: {}",
                self.address,
                printable(&format!("{error:#}"))
            );
            Report { health, reason }
        })
    }

    fn ask(&mut self, deadline: Instant) -> anyhow::Result<Report> {
        let (status, reason) = self.get("forwardingz", deadline)?;
        let reason = format!("{:.200}", reason.lines().next().unwrap_or_default());
        let health = match status {
            200 => {
                if self
                    .recognised
                    .is_none_or(|time| time.elapsed() >= SCRAPE_INTERVAL)
                {
                    self.scrape(deadline)?;
                }
                Health::Forwarding
            }
            503 => {
                ensure!(
                    self.get("readyz", deadline)?.0 == 200,
                    "it is not ready: {reason}"
                );
                let page = self.scrape(deadline)?;
                match page.sum("destination_connections") > 0.0 {
                    true => Health::Connected,
                    false => Health::Ready,
                }
            }
            _ => bail!(
                "/forwardingz has status {status}; is it an older release, or another program?"
            ),
        };
        let reason = format!("the daemon is not forwarding: {}", printable(&reason));
        Ok(Report { health, reason })
    }

    /// Reads the metrics, and checks that the daemon's identity and ports fit the flags.
    fn scrape(&mut self, deadline: Instant) -> anyhow::Result<Scrape> {
        let (_, page) = self.get("metrics", deadline)?;
        let page = Scrape::parse(&page)?;
        let key = page.identity()?;
        if let Some(required) = self.required_key {
            ensure!(
                key == required,
                "its identity is {key}, but --daemon-key is {required}"
            );
        }
        for route in &self.routes {
            let (port, is_redirect) = (route.daemon.port(), route.daemon.ip().is_unspecified());
            // A redirected packet keeps its destination address, which may be any of the host's.
            let fits =
                |at: SocketAddr| at.port() == port && (!is_redirect || at.ip().is_unspecified());
            let host = if is_redirect { "0.0.0.0" } else { "ADDRESS" };
            ensure!(
                page.quic_listeners().any(fits),
                "it does not listen on quic://{host}:{port}"
            );
            // Forwarding over UDP, or to the QUIC vote port, looks healthy and lands nothing.
            let destinations = page.by("destination_connections", "destination");
            let port = format!(":{}", route.validator.port());
            ensure!(
                destinations.keys().any(|url| url.ends_with(&port)),
                "it does not forward to quic://VALIDATOR{port}"
            );
        }
        (self.key, self.recognised) = (Some(key), Some(Instant::now()));
        Ok(page)
    }

    fn get(&self, path: &str, deadline: Instant) -> Result<(u16, String), ureq::Error> {
        let left = deadline.saturating_duration_since(Instant::now());
        let request = self.agent.get(format!("http://{}/{path}", self.address));
        let mut response = request.config().timeout_global(Some(left)).build().call()?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_PAGE)
            .read_to_string()?;
        Ok((response.status().as_u16(), body))
    }
}
