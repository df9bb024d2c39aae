//! Whether what is sent to the validator's advertised addresses comes to the daemon.

use std::net::{Ipv4Addr, SocketAddr};

use super::connection::{Connection, Path};
use super::{Finding, SEE_GUARD};
use crate::commands::guard::PROBE_ADDRESS;
use crate::commands::remote::node::{Node, Service, is_local};
use crate::observe::status_page::StatusPage;

/// How a service's traffic reaches the daemon.
#[derive(Clone, Copy)]
struct Entrance {
    listener: usize,
    /// Whether the validator advertises the daemon's address. If not, the guard steers the traffic.
    is_advertised: bool,
    /// The path from this host that is most like an outside sender's.
    path: Path,
}

/// The entrance for each service, in the order of [`Service::ALL`].
pub(crate) struct Entrances([Option<Entrance>; 2]);

impl Entrances {
    pub(crate) fn find(daemon: &StatusPage, node: &Node) -> (Self, Vec<Finding>) {
        let results = Service::ALL.map(|service| match find(daemon, node, service) {
            Ok((entrance, text)) => (Some(entrance), prove(daemon, entrance.path, &text)),
            Err(finding) => (None, finding),
        });
        let entrances = Self(results.each_ref().map(|(entrance, _)| *entrance));
        (entrances, results.map(|(_, finding)| finding).into())
    }

    pub(crate) fn listener(&self, service: Service) -> Option<usize> {
        Some(self.0[service as usize]?.listener)
    }

    pub(crate) fn path(&self, service: Service) -> Option<Path> {
        Some(self.0[service as usize]?.path)
    }

    /// Whether gossip has the daemon's address, and so not the validator's own.
    pub(crate) fn is_advertised(&self, service: Service) -> bool {
        self.0[service as usize].is_some_and(|entrance| entrance.is_advertised)
    }

    pub(crate) fn has_any(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }
}

/// The way that the traffic should take, and a description of it.
fn find(daemon: &StatusPage, node: &Node, service: Service) -> Result<(Entrance, String), Finding> {
    let address = node.advertised(service).map_err(Finding::failure)?;
    // Behind NAT, the daemon's public address is not a local one. So any address other than the
    // validator's gossip address may be the daemon's too.
    let may_be_daemon = is_local(address.ip()) || node.is_elsewhere(address.ip());
    let is_destination = daemon.destinations.iter().any(|to| to.address == address);
    let advertised = daemon.quic_listener(address.port());
    if let Some(listener) = advertised.filter(|_| may_be_daemon && !is_destination) {
        let to = on_this_host(address, daemon.listeners[listener].address);
        let entrance = Entrance {
            listener,
            is_advertised: true,
            path: Path { from: None, to },
        };
        let text = format!("the validator advertises the daemon, {address}, as its {service} port");
        return Ok((entrance, text));
    }

    let guard = daemon.guard.as_ref().filter(|guard| guard.is_diverting());
    let mut steered = guard.iter().flat_map(|guard| &guard.report.steered_ports);
    let port = steered.find_map(|&(from, to)| (from == address.port()).then_some(to));
    if let Some((port, listener)) = port.zip(port.and_then(|port| daemon.quic_listener(port))) {
        let path = Path {
            from: Some(PROBE_ADDRESS.into()),
            to: on_this_host(address, (Ipv4Addr::UNSPECIFIED, address.port()).into()),
        };
        let entrance = Entrance {
            listener,
            is_advertised: false,
            path,
        };
        return Ok((
            entrance,
            format!("{service} traffic to {address} is redirected to port {port}"),
        ));
    }
    let text = format!("{service} traffic goes to {address}, and not through the daemon");
    Err(match daemon.listeners.len() {
        // An operator may leave the forwards port to the validator.
        1 if service == Service::Forwards => Finding::warning(text),
        _ => Finding::failure(text).fix(SEE_GUARD).for_now(),
    })
}

/// The `public` address if this host has it, and otherwise that of the socket behind it.
fn on_this_host(public: SocketAddr, socket: SocketAddr) -> SocketAddr {
    if is_local(public.ip()) {
        public
    } else if socket.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, socket.port()).into()
    } else {
        socket
    }
}

/// Makes a handshake along the path, which only the daemon can finish under its identity.
fn prove(daemon: &StatusPage, path: Path, text: &str) -> Finding {
    let problem = match Connection::identify(path) {
        Ok(key) if key == daemon.identity => {
            return Finding::ok(format!("{text}, and the daemon answers there"));
        }
        Ok(key) => format!("{key} answers there, and not the daemon"),
        Err(error) => format!("a handshake fails: {error:#}"),
    };
    Finding::failure(format!("{text}, but {problem}"))
        .fix(SEE_GUARD)
        .for_now()
}
