//! Whether each destination is the port of the validator that it should be.

use std::collections::HashMap;

use sigverify_runtime::Endpoint;

use super::connection::{Connection, Path};
use super::{Entrances, Finding};
use crate::commands::remote::node::{Node, Service};
use crate::observe::status_page::{DestinationStatus, StatusPage};

const RUN_SETUP: &str = "correct `forward` and the routes; `sigverifyd setup --print` shows them";

/// Remembers which ports admit an unstaked client. Each is tried only once, since Agave allows an
/// address few connections.
#[derive(Default)]
pub(crate) struct Destinations(HashMap<Endpoint, bool>);

impl Destinations {
    /// Judges each destination, and also returns the service behind each one that is right.
    pub(crate) fn judge(
        &mut self,
        daemon: &StatusPage,
        node: &Node,
        entrances: &Entrances,
    ) -> (Vec<(Endpoint, Service)>, Vec<Finding>) {
        let (mut services, mut findings) = (Vec::new(), Vec::new());
        for destination in &daemon.destinations {
            let to = destination.endpoint();
            findings.push(match self.identify(destination, node, entrances) {
                Ok(Some((service, verb))) => {
                    services.push((to, service));
                    Finding::ok(format!("{to} {verb} the validator's {service} port"))
                }
                Ok(None) => Finding::warning(format!(
                    "{to} is no TPU port of the validator; fine for a mirror"
                )),
                Err(problem) => Finding::failure(format!("{to} {problem}")).fix(RUN_SETUP),
            });
        }
        for service in Service::ALL {
            let is_needed = service == Service::Tpu || entrances.listener(service).is_some();
            let serves = |to: &DestinationStatus| {
                let listener = entrances.listener(service);
                services.contains(&(to.endpoint(), service))
                    && listener.is_none_or(|number| to.staked_from.contains(&number))
            };
            if is_needed && !daemon.destinations.iter().any(serves) {
                let text = format!("no route leads {service} traffic to the {service} port");
                let fix =
                    format!("{RUN_SETUP}. If the validator above is not yours, give --validator");
                findings.push(Finding::failure(text).fix(fix));
            }
        }
        (services, findings)
    }

    /// The service behind a destination, and a verb for how certain that is. `None` means no port
    /// of the validator's.
    fn identify(
        &mut self,
        destination: &DestinationStatus,
        node: &Node,
        entrances: &Entrances,
    ) -> Result<Option<(Service, &'static str)>, String> {
        let to = destination.endpoint();
        let port = to.address.port();
        // Only staked senders show which service a destination is meant for, since the TPU port's
        // unstaked ones may rightly be sent to the forwards port.
        let gets = |service| {
            let listener = entrances.listener(service);
            listener.is_some_and(|number| destination.staked_from.contains(&number))
        };
        // The daemon may reach the validator by a private address, so ports are what is compared.
        let listed = Service::ALL.into_iter().find(|&service| {
            let address = node.advertised(service).ok();
            !entrances.is_advertised(service) && address.is_some_and(|at| at.port() == port)
        });
        let hidden = Service::ALL
            .into_iter()
            .find(|&service| entrances.is_advertised(service) && gets(service));
        if let Some(name) = node.other_service(port) {
            return Err(format!(
                "is the validator's {name} port, where no transaction lands"
            ));
        }
        // Agave takes the first free ports of its range in this order: TPU, forwards, UDP
        // votes, QUIC votes. The RPC never lists the last.
        let past_votes = node
            .tpu_vote
            .and_then(|votes| port.checked_sub(votes.port()));
        let (service, verb) = match (listed, hidden, past_votes) {
            (Some(_), ..) | (None, Some(_), None) if !destination.is_quic => {
                return Err("is UDP, and Agave takes transactions only over quic://".into());
            }
            (Some(service), ..) => (service, "is"),
            (None, _, Some(1)) => {
                return Err("seems to be the QUIC vote port, where no transaction lands".into());
            }
            (None, None, _) | (None, _, Some(_)) => return Ok(None),
            (None, Some(Service::Tpu), None) if !self.admits_strangers(to) => {
                return Err("does not admit an unstaked client, as the TPU port would".into());
            }
            (None, Some(service), None) => (service, "seems to be"),
        };
        let mut all = Service::ALL.into_iter();
        match all.find(|&other| other != service && gets(other)) {
            Some(other) => Err(format!(
                "{verb} the {service} port, but gets {other} traffic"
            )),
            None => Ok(Some((service, verb))),
        }
    }

    fn admits_strangers(&mut self, to: Endpoint) -> bool {
        let admits = || {
            Connection::open(Path {
                from: None,
                to: to.address,
            })
            .is_ok()
        };
        *self.0.entry(to).or_insert_with(admits)
    }
}
