//! An address with its transport.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use sigverify_base::labelled;
use sigverify_udp::route_source;

labelled! {
    /// A transport, as a URL names it.
    Scheme {
        /// One transaction in each datagram.
        Udp = "udp",
        /// The TPU's protocol: one transaction in each stream.
        Quic = "quic",
    }
}

/// Where a listener or a destination is. It prints as a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// Its transport.
    pub scheme: Scheme,
    /// Its address.
    pub address: SocketAddr,
}

impl Endpoint {
    /// The endpoint with this transport and address.
    pub fn new(scheme: Scheme, address: SocketAddr) -> Self {
        Self { scheme, address }
    }

    /// Whether a datagram sent here would arrive at a local socket that is bound to `listener`.
    pub(crate) fn reaches(self, listener: SocketAddr) -> bool {
        let to = match self.address.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            other => other,
        };
        // An address is this host's own if the kernel would also pick it as the source.
        let is_local = || {
            let source = route_source(None, self.address);
            to.is_loopback() || source.is_ok_and(|from| from.to_canonical() == to)
        };
        self.address.port() == listener.port()
            && match listener.ip().to_canonical() {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => to.is_ipv4() && is_local(),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => is_local(),
                bound => bound == to,
            }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.scheme.label(), self.address)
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
            let endpoint = Endpoint::new(Scheme::Udp, destination.parse().unwrap());
            let found = endpoint.reaches(listener.parse().unwrap());
            assert_eq!(found, expected, "{destination} to {listener}");
        }
    }
}
