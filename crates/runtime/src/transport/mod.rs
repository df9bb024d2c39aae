//! Ways in and ways out. A transport receives through an [`Ingress`], and sends through an [`Egress`].

mod egress;
mod ingress;
mod quic;
mod udp;
mod xdp;

use std::sync::Arc;

use sigverify_udp::Listener;

pub(crate) use self::egress::{Egress, EgressStatus};
pub(crate) use self::ingress::Ingress;
use crate::{OpenListener, Placement, Scheme, Spec, Warning};

/// The listeners, and the state that a transport's threads share.
pub(crate) struct Transports {
    spec: Arc<Spec>,
    pub listeners: Vec<OpenListener>,
    pub quic: quic::Quic,
    pub xdp: Option<xdp::Xdp>,
}

impl Transports {
    pub(crate) fn open(spec: Arc<Spec>, warnings: &mut Vec<Warning>) -> anyhow::Result<Self> {
        let open = |listener| OpenListener::open(listener, &spec);
        let listeners: Vec<_> = spec.listeners.iter().map(open).collect::<Result<_, _>>()?;
        // The cause is the same for every socket.
        let mut sockets = listeners.iter().flat_map(OpenListener::sockets);
        warnings.extend(sockets.find_map(Listener::buffer_warning));
        let xdp = (!spec.xdp.is_empty()).then(|| xdp::Xdp::open(&spec, &listeners, warnings));
        Ok(Self {
            xdp: xdp.transpose()?,
            quic: quic::Quic::new(&spec),
            listeners,
            spec,
        })
    }

    /// Must be called on the thread that will use it.
    pub(crate) fn ingress(
        &self,
        placement: &Placement,
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Box<dyn Ingress>> {
        let (spec, listeners) = (&*self.spec, &self.listeners[..]);
        Ok(match placement.network {
            None => Box::new(quic::QuicIngress::new([], false)?),
            Some((Scheme::Udp, number)) => {
                let has_worker = placement.worker.is_some();
                let sockets = udp::UdpIngress::new(spec, listeners, number, has_worker, warnings)?;
                match self.xdp.as_ref().map(|xdp| xdp.take_queues(number)) {
                    Some(queues) => {
                        Box::new(xdp::XdpIngress::new(spec, listeners, queues, sockets))
                    }
                    None => Box::new(sockets),
                }
            }
            Some((Scheme::Quic, number)) => Box::new(self.quic.ingress(spec, listeners, number)?),
        })
    }
}

/// The most that the transports will hold, in bytes.
pub(crate) fn max_memory(spec: &Spec) -> usize {
    udp::max_memory(spec) + quic::max_memory(spec) + spec.xdp_memory()
}
