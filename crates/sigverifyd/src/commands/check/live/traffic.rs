//! Whether what is sent to the validator's advertised addresses comes to the daemon.

use std::net::SocketAddr;

use sigverify_runtime::{Scheme, Spec};

use super::{Finding, SEE_GUARD};
use crate::commands::guard;
use crate::commands::remote::node::{Node, Service, is_local};

/// How a service's traffic reaches the listener with this number.
#[derive(Clone, Copy)]
enum Entrance {
    Advertised(usize),
    Redirected(usize),
}

/// For each service, in the order of [`Service::ALL`].
pub struct Entrances([Option<Entrance>; 2]);

impl Entrances {
    pub fn find(spec: &Spec, node: &Node) -> (Self, Vec<Finding>) {
        let results = Service::ALL.map(|service| find(spec, node, service));
        let entrances = Self(results.each_ref().map(|(entrance, _)| *entrance));
        (entrances, results.map(|(_, finding)| finding).into())
    }

    pub fn listener(&self, service: Service) -> Option<usize> {
        let (Entrance::Advertised(number) | Entrance::Redirected(number)) =
            self.0[service as usize]?;
        Some(number)
    }

    /// Whether gossip has the daemon's address, and so not the validator's own.
    pub fn is_advertised(&self, service: Service) -> bool {
        matches!(self.0[service as usize], Some(Entrance::Advertised(_)))
    }

    pub fn has_any(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }
}

fn find(spec: &Spec, node: &Node, service: Service) -> (Option<Entrance>, Finding) {
    let address = match node.advertised(service) {
        Ok(address) => address,
        Err(error) => return (None, Finding::failure(error)),
    };
    let mut destinations = spec
        .policy
        .destinations
        .iter()
        .map(|to| to.endpoint.address);
    // Behind NAT, the daemon's public address is not one of its host's.
    let may_be_daemon = is_local(address.ip()) || node.is_elsewhere(address.ip());
    if let Some(number) = listener(spec, address.port()).filter(|_| may_be_daemon)
        && destinations.clone().all(|to| to != address)
    {
        let text = format!("the validator advertises the daemon, {address}, as its {service} port");
        return (Some(Entrance::Advertised(number)), Finding::ok(text));
    }

    let is_one_host = destinations.any(|to| is_local(to.ip()));
    let redirect = match node.advertised(Service::Tpu) {
        Ok(tpu) if is_one_host => guard::redirected_port(tpu.port(), address.port()),
        _ => Ok(None),
    };
    match redirect {
        Ok(Some(port)) => redirected(spec, service, address, port),
        Ok(None) => {
            let text = format!("{service} traffic goes to {address}, and not through the daemon");
            let finding = match spec.listeners.len() {
                // An operator may leave the forwards port to the validator.
                1 if service == Service::Forwards => Finding::warning(text),
                _ => Finding::failure(text).fix(SEE_GUARD).for_now(),
            };
            (None, finding)
        }
        Err(error) => {
            let text = format!("cannot see whether {address} is redirected: {error:#}");
            (None, Finding::failure(text).fix("run this check with sudo"))
        }
    }
}

fn redirected(
    spec: &Spec,
    service: Service,
    from: SocketAddr,
    port: u16,
) -> (Option<Entrance>, Finding) {
    let text = format!("{service} traffic to {from} is redirected to port {port}");
    match listener(spec, port) {
        Some(number) => (Some(Entrance::Redirected(number)), Finding::ok(text)),
        None => {
            let finding = Finding::failure(format!("{text}, where this daemon has no listener"));
            (None, finding.fix("correct the guard's flags"))
        }
    }
}

fn listener(spec: &Spec, port: u16) -> Option<usize> {
    let mut endpoints = spec.listeners.iter().map(|own| own.endpoint);
    endpoints.position(|own| own.scheme == Scheme::Quic && own.address.port() == port)
}
