//! Ways in and ways out. A transport receives through an [`Ingress`], and sends through an [`Egress`].

mod egress;
mod ingress;
mod quic;
mod udp;
mod xdp;

use std::sync::Arc;

use sigverify_quic::ServerState;
use sigverify_udp::Listener;

pub(crate) use self::egress::{Egress, EgressStatus};
pub(crate) use self::ingress::Ingress;
use self::quic::QuicIngress;
use crate::{OpenListener, Placement, Scheme, Spec, Warning};

/// The listeners, and the state that a transport's threads share.
pub(crate) struct Transports {
    pub listeners: Vec<OpenListener>,
    /// Each QUIC listener's number and state.
    pub servers: Vec<(usize, Arc<ServerState>)>,
    pub xdp: Option<xdp::Xdp>,
}

impl Transports {
    pub(crate) fn open(spec: &Spec, warnings: &mut Vec<Warning>) -> anyhow::Result<Self> {
        let open = |listener| OpenListener::open(listener, spec);
        let listeners: Vec<_> = spec.listeners.iter().map(open).collect::<Result<_, _>>()?;
        // A small buffer has the same cause for every socket, so one warning is enough.
        let mut sockets = listeners.iter().flat_map(OpenListener::sockets);
        warnings.extend(sockets.find_map(Listener::buffer_warning));
        let xdp = (!spec.xdp.is_empty()).then(|| xdp::Xdp::open(spec, &listeners, warnings));
        let server = |number| {
            (
                number,
                ServerState::new(&spec.identity, spec.policy.packets.limits[number]),
            )
        };
        Ok(Self {
            xdp: xdp.transpose()?,
            servers: spec.listeners_of(Scheme::Quic).map(server).collect(),
            listeners,
        })
    }

    /// Makes a thread's ingress. This must be called on that thread.
    pub(crate) fn ingress(
        &self,
        spec: &Spec,
        placement: &Placement,
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Box<dyn Ingress>> {
        let listeners = &self.listeners;
        Ok(match placement.network {
            None => Box::new(QuicIngress::new(spec, listeners, &[], 0)?),
            Some((Scheme::Quic, number)) => {
                Box::new(QuicIngress::new(spec, listeners, &self.servers, number)?)
            }
            Some((Scheme::Udp, number)) => {
                let sockets =
                    udp::UdpIngress::new(spec, listeners, number, placement.is_worker(), warnings)?;
                match self.xdp.as_ref().map(|xdp| xdp.take_queues(number)) {
                    Some(queues) => {
                        Box::new(xdp::XdpIngress::new(spec, listeners, queues, sockets))
                    }
                    None => Box::new(sockets),
                }
            }
        })
    }
}
