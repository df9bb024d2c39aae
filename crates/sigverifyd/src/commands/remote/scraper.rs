//! Asking the daemon's HTTP port, in bounded time and memory.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use ureq::http::{Response, Uri};
use ureq::{Agent, Body, Error};

use crate::config::stakes::StakeMap;
use crate::observe::guard::{GuardReply, GuardRequest};
use crate::observe::status_page::StatusPage;

const TIMEOUT: Duration = Duration::from_secs(3);

/// More than the status of a daemon with every listener, destination and worker that it can
/// have, and than the stakes of 25,000 nodes.
const MAX_PAGE: u64 = 2 << 20;

pub(crate) struct Scraper {
    uri: Uri,
    agent: Agent,
}

impl Scraper {
    pub(crate) fn new(address: &str) -> anyhow::Result<Self> {
        Self::with_timeout(address, TIMEOUT)
    }

    pub(crate) fn with_timeout(address: &str, timeout: Duration) -> anyhow::Result<Self> {
        let rest = address.strip_prefix("http://").unwrap_or(address);
        let url = match rest.trim_end_matches('/') {
            whole if whole.contains('/') => format!("http://{whole}"),
            host => format!("http://{host}/metrics"),
        };
        let uri = url.parse::<Uri>().ok().filter(|uri| {
            let has_host = uri.host().is_some_and(|host| !host.is_empty());
            has_host && uri.port().is_some()
        });
        let uri = uri.context("--metrics must be HOST:PORT, or http://HOST:PORT/PATH")?;
        let agent = agent(timeout);
        Ok(Self { uri, agent })
    }

    /// The host and port, without any password.
    pub(crate) fn name(&self) -> String {
        let (host, port) = (self.uri.host(), self.uri.port_u16());
        format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default())
    }

    /// The body of the route called `name`, which is beside the metrics.
    pub(crate) fn read_beside(&self, name: &str) -> anyhow::Result<Vec<u8>> {
        body(self.agent.get(self.beside(name)?).call())
    }

    pub(crate) fn status(&self) -> anyhow::Result<StatusPage> {
        parse(&self.read_beside("status")?)
    }

    /// The cluster's stakes, as the daemon has them.
    pub(crate) fn stakes(&self) -> anyhow::Result<StakeMap> {
        parse(&self.read_beside("stakes")?)
    }

    pub(crate) fn report(&self, request: &GuardRequest) -> anyhow::Result<GuardReply> {
        let post = self.agent.post(self.beside("guard")?);
        parse(&body(post.send(serde_json::to_vec(request)?))?)
    }

    fn beside(&self, name: &str) -> anyhow::Result<Uri> {
        let folder = self.uri.path().rsplit_once('/').unwrap_or_default().0;
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query = Some(format!("{folder}/{name}").parse()?);
        Ok(Uri::from_parts(parts)?)
    }
}

fn body(response: Result<Response<Body>, Error>) -> anyhow::Result<Vec<u8>> {
    let mut response = response.map_err(describe)?;
    let status = response.status();
    ensure!(status.is_success(), "HTTP status {status}");
    let body = response.body_mut().with_config().limit(MAX_PAGE);
    body.read_to_vec().map_err(describe)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> anyhow::Result<T> {
    let parsed = serde_json::from_slice(body).ok();
    parsed.context("its answer is not that of this release of sigverifyd")
}

/// An HTTP client that talks to the address that it is given, and to no other.
fn agent(timeout: Duration) -> Agent {
    let config = Agent::config_builder()
        .timeout_global(Some(timeout))
        .proxy(None)
        .max_redirects(0)
        .max_idle_connections(0)
        .http_status_as_error(false);
    config.build().into()
}

fn describe(error: Error) -> anyhow::Error {
    match error {
        Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
            anyhow!("nothing listens; start it, or give its --metrics")
        }
        Error::Io(error) => error.into(),
        Error::Timeout(_) => anyhow!("no answer in time"),
        Error::HostNotFound => anyhow!("its host name has no address"),
        Error::BodyExceedsLimit(_) => anyhow!("its page is over {} MiB", MAX_PAGE >> 20),
        _ => anyhow!("its answer is not HTTP"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_or_a_url_is_taken() {
        for (given, url) in [
            ("localhost:1", "http://localhost:1/metrics"),
            ("http://[::1]:1/", "http://[::1]:1/metrics"),
            ("http://proxy:80/a/metrics", "http://proxy:80/a/metrics"),
        ] {
            assert_eq!(Scraper::new(given).unwrap().uri, url);
        }
        for bad in ["", "9464", ":1", "a:65536", "https://a:1", "a\x1b:1"] {
            assert!(Scraper::new(bad).is_err(), "{bad:?}");
        }
    }
}
