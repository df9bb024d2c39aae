//! Addresses as users write them.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
pub(crate) use sigverify_runtime::Scheme;

/// `udp://HOST:PORT`, `quic://HOST:PORT`, or a bare `HOST:PORT`, which means UDP.
///
/// Parsing checks only the form; a host name is looked up when an address is needed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Url {
    scheme: Scheme,
    host_port: HostPort,
}

impl Url {
    pub(crate) fn new(scheme: Scheme, address: SocketAddr) -> Self {
        let host_port = HostPort::Address(address);
        Self { scheme, host_port }
    }

    pub(crate) fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The address to bind.
    pub(crate) fn listen_addr(&self) -> anyhow::Result<SocketAddr> {
        self.host_port.resolve()
    }

    /// The address to send to.
    pub(crate) fn destination(&self) -> anyhow::Result<SocketAddr> {
        let address = self.listen_addr()?;
        ensure!(
            address.port() != 0,
            "{self}: nothing can be sent to port 0; give the port that the destination listens on"
        );
        Ok(address)
    }
}

/// Resolves a `HOST:PORT` that has no scheme.
pub(crate) fn resolve_host_port(text: &str) -> anyhow::Result<SocketAddr> {
    ensure!(
        !text.contains("://"),
        "it should be a plain HOST:PORT, without a scheme"
    );
    text.trim().parse::<HostPort>()?.resolve()
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        let (name, rest) = text.split_once("://").unwrap_or(("udp", text));
        let scheme = Scheme::ALL
            .iter()
            .copied()
            .find(|scheme| name.eq_ignore_ascii_case(scheme.label()))
            .ok_or_else(|| anyhow!("unknown scheme {name:?}; use udp:// or quic://"))?;
        let host_port = rest.strip_suffix('/').unwrap_or(rest).parse()?;
        Ok(Self { scheme, host_port })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.scheme.label();
        match &self.host_port {
            HostPort::Address(address) => write!(f, "{scheme}://{address}"),
            HostPort::Name { host, port } => write!(f, "{scheme}://{host}:{port}"),
        }
    }
}

impl From<SocketAddr> for Url {
    fn from(address: SocketAddr) -> Self {
        Self::new(Scheme::Udp, address)
    }
}

impl TryFrom<String> for Url {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<Url> for String {
    fn from(url: Url) -> Self {
        url.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum HostPort {
    Address(SocketAddr),
    Name { host: String, port: u16 },
}

impl HostPort {
    fn resolve(&self) -> anyhow::Result<SocketAddr> {
        match self {
            Self::Address(address) => Ok(*address),
            // IPv4 is preferred, because validators listen on it, and over UDP we could not tell
            // that an IPv6 address went unheard.
            Self::Name { host, port } => (host.as_str(), *port)
                .to_socket_addrs()
                .with_context(|| format!("cannot resolve the host name {host}"))?
                .min_by_key(SocketAddr::is_ipv6)
                .with_context(|| format!("the host name {host} has no address")),
        }
    }
}

impl FromStr for HostPort {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address));
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            bail!("{text:?} needs both a host and a port, as in 127.0.0.1:9001");
        };
        ensure!(
            text.parse::<Ipv6Addr>().is_err() && host.parse::<Ipv6Addr>().is_err(),
            "{text:?} needs brackets around the IPv6 address and then a port, as in [::1]:9001"
        );
        let Ok(port) = port.parse() else {
            bail!("the port in {text:?} is not a number from 0 to 65535");
        };
        ensure!(
            !host.is_empty(),
            "{text:?} has no host; use 127.0.0.1:{port} for this machine alone, \
             or 0.0.0.0:{port} to listen on every interface"
        );
        if let Ok(address) = host.parse::<Ipv4Addr>() {
            return Ok(Self::Address((address, port).into()));
        }
        ensure!(
            is_host_name(host),
            "{host:?} is neither an IP address nor a host name"
        );
        let host = host.to_ascii_lowercase();
        Ok(Self::Name { host, port })
    }
}

/// Digits and dots alone are a mistyped address: the resolver would read 10.0.1 as 10.0.0.1.
fn is_host_name(host: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    host.chars().all(allowed) && host.contains(|c: char| c.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn every_form_is_read_and_written_back_in_full() {
        for (text, written) in [
            ("127.0.0.1:9001", "udp://127.0.0.1:9001"),
            (" UDP://0.0.0.0:0/ ", "udp://0.0.0.0:0"),
            ("[::1]:9001", "udp://[::1]:9001"),
            ("udp://[fe80::1%2]:1", "udp://[fe80::1%2]:1"),
            ("quic://Node-1.example:9007", "quic://node-1.example:9007"),
        ] {
            assert_eq!(url(text).to_string(), written);
            let json = serde_json::to_string(&url(text)).unwrap();
            assert_eq!(json, format!("{written:?}"));
            assert_eq!(serde_json::from_str::<Url>(&json).unwrap(), url(text));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("tcp://127.0.0.1:1", "unknown scheme \"tcp\""),
            ("", "needs both a host and a port"),
            ("9001", "needs both a host and a port"),
            ("udp://[::1]", "needs both a host and a port"),
            ("::1:9001", "needs brackets"),
            ("::1", "needs brackets"),
            (":9001", "has no host"),
            ("127.0.0.1:65536", "not a number from 0 to 65535"),
            ("localhost:1/path", "not a number from 0 to 65535"),
            ("10.0.1:1", "neither an IP address nor a host name"),
            ("[::g]:1", "neither an IP address nor a host name"),
            ("a\x1b[2J:1", r#""a\u{1b}[2J" is neither"#),
        ] {
            let error = text.parse::<Url>().unwrap_err().to_string();
            assert!(error.contains(message), "{text:?}: {error}");
        }
    }

    #[test]
    fn addresses_are_checked_for_their_use() {
        let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 9001));
        assert_eq!(url("localhost:9001").destination().unwrap(), loopback);
        assert_eq!(resolve_host_port("localhost:9001").unwrap(), loopback);
        assert_eq!(Url::from(loopback).listen_addr().unwrap(), loopback);

        let message = |result: anyhow::Result<SocketAddr>| result.unwrap_err().to_string();
        assert!(message(url("127.0.0.1:0").destination()).contains("port 0"));
        assert!(message(resolve_host_port("http://localhost:1")).contains("without a scheme"));
    }
}
