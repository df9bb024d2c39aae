//! The addresses of listeners and destinations, and which feed which.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::{Context, bail, ensure};
use sigverify_pipeline::Listeners;

use super::config::Config;
use super::plan::Destination;
use crate::config::url::Url;

/// The addresses of the list called `key`.
pub fn resolve(
    key: &str,
    urls: &[Url],
    address: fn(&Url) -> anyhow::Result<SocketAddr>,
) -> anyhow::Result<Vec<SocketAddr>> {
    let most = Listeners::MAX;
    ensure!(
        (1..=most).contains(&urls.len()),
        "{key} must have from 1 to {most} addresses"
    );
    let mut addresses = Vec::new();
    for url in urls {
        let address = address(url).with_context(|| key.to_owned())?;
        ensure!(
            address.port() == 0 || !addresses.contains(&address),
            "{key} has {address} twice"
        );
        addresses.push(address);
    }
    Ok(addresses)
}

pub fn destinations(config: &Config, listen: &[SocketAddr]) -> anyhow::Result<Vec<Destination>> {
    for (index, route) in config.route.iter().enumerate() {
        let from = &route.listen;
        ensure!(
            config.listen.contains(from),
            "[[route]] for {from}: that is not in `listen`"
        );
        let repeated = config.route[..index]
            .iter()
            .any(|other| other.listen == *from);
        ensure!(
            !repeated,
            "there are two [[route]] tables for {from}; merge them"
        );
        ensure!(
            !route.forward.is_empty(),
            "[[route]] for {from}: it has no destination"
        );
        if let Some(to) = route.forward.iter().find(|to| !config.forward.contains(to)) {
            bail!("[[route]] for {from}: {to} is not in `forward`");
        }
    }
    let addresses = resolve("forward", &config.forward, Url::destination)?;
    let destination = |(url, address): (&Url, SocketAddr)| {
        let feeds = |listener: &usize| {
            let route = config
                .route
                .iter()
                .find(|route| route.listen == config.listen[*listener]);
            route.is_none_or(|route| route.forward.contains(url))
        };
        let listeners = (0..listen.len()).filter(feeds).collect();
        Destination {
            scheme: url.scheme(),
            address,
            listeners,
        }
    };
    let destinations = Vec::from_iter(config.forward.iter().zip(addresses).map(destination));
    refuse_loops(&destinations, listen)?;
    Ok(destinations)
}

pub fn refuse_loops(destinations: &[Destination], listen: &[SocketAddr]) -> anyhow::Result<()> {
    for to in destinations {
        if let Some(own) = listen.iter().find(|&&own| reaches(to.address, own)) {
            let url = Url::new(to.scheme, to.address);
            bail!(
                "the destination {url} is this daemon's own listener {own}, so packets would go round in a loop"
            );
        }
    }
    Ok(())
}

/// Whether a datagram sent to `destination` would arrive at a socket bound to `listener`.
fn reaches(destination: SocketAddr, listener: SocketAddr) -> bool {
    let to = match destination.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    };
    // Only to one of its own addresses does the kernel send from that same address.
    let is_local = || {
        let route = UdpSocket::bind((listener.ip(), 0))
            .and_then(|probe| probe.connect(destination).and_then(|()| probe.local_addr()));
        to.is_loopback() || route.is_ok_and(|from| from.ip().to_canonical() == to)
    };
    destination.port() == listener.port()
        && match listener.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => to.is_ipv4() && is_local(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => is_local(),
            bound => bound == to,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_found_under_any_spelling() {
        for (destination, listener, expected) in [
            ("127.0.0.1:5", "127.0.0.1:5", true),
            ("127.0.0.1:5", "127.0.0.1:6", false),
            ("127.0.0.2:5", "127.0.0.1:5", false),
            ("127.0.0.2:5", "0.0.0.0:5", true),
            ("0.0.0.0:5", "127.0.0.1:5", true),
            ("[::ffff:127.0.0.1]:5", "127.0.0.1:5", true),
            ("127.0.0.1:5", "[::]:5", true),
            ("[::1]:5", "0.0.0.0:5", false),
        ] {
            let found = reaches(destination.parse().unwrap(), listener.parse().unwrap());
            assert_eq!(found, expected, "{destination} to {listener}");
        }
    }
}
