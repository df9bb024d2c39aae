//! Ways in and ways out. A transport is a module that implements [`Ingress`] or
//! [`Egress`], and a line for each in [`Transports`].

mod none;
mod quic;
mod udp;
mod xdp;

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use sigverify_pipeline::{Destination, Intake};
use sigverify_udp::Listener;

use crate::{DestinationStats, Endpoint, OpenListener, Placement, Scheme, Spec, Warning};

/// One thread's way in, which is also what the thread sleeps on.
pub(crate) trait Ingress {
    /// The thread's one waker. It ends the current [`Self::wait`], or else the next.
    fn waker(&self) -> Waker;

    /// The kernel interface in use, for `sigverify_build_info`.
    fn io(&self) -> Option<&'static str>;

    /// Gives `intake` a bounded amount of what has arrived, and has it dispatch. Never blocks.
    /// Unless this returns 0, the thread calls it again without waiting.
    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize>;

    /// Sleeps until something arrives, the waker is woken or `timeout` has passed.
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;

    /// Takes nothing new from the network. What was taken already goes to `intake`,
    /// here or through [`Self::receive`].
    fn close(&mut self, intake: Option<&mut Intake>, clock: Instant) -> io::Result<()>;

    /// After [`Self::close`], whether the thread may end.
    fn is_finished(&self) -> bool {
        true
    }
}

/// The way out to one destination, which all workers share.
pub(crate) trait Egress: Send + Sync {
    /// What the worker with this number sends its batches through.
    fn sender(&self, worker: usize) -> Box<dyn Destination + Send>;

    /// Whether, as far as the transport can tell, a packet sent now would arrive.
    fn is_up(&self) -> bool;

    /// Has the connections that were begun before `time` replaced, if the transport has any.
    fn redial_older_than(&self, _time: Instant) {}

    /// Fills in the transport's own figures.
    fn add_stats(&self, stats: &mut DestinationStats);

    /// The latest thing to go wrong since this was last called, safe to print.
    fn take_error(&self) -> Option<String>;
}

/// The listeners, and the state that a transport's threads share.
pub(crate) struct Transports {
    spec: Arc<Spec>,
    pub listeners: Vec<OpenListener>,
    pub quic: quic::Quic,
    pub xdp: Option<xdp::Xdp>,
}

impl Transports {
    pub fn open(spec: Arc<Spec>, warnings: &mut Vec<Warning>) -> anyhow::Result<Self> {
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
    pub fn ingress(
        &self,
        placement: &Placement,
        warnings: &mut Vec<Warning>,
    ) -> anyhow::Result<Box<dyn Ingress>> {
        let (spec, listeners) = (&*self.spec, &self.listeners[..]);
        Ok(match placement.network {
            None => Box::new(none::NoIngress::new()?),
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

    pub fn egress(&self, to: Endpoint) -> anyhow::Result<Arc<dyn Egress>> {
        Ok(match to.scheme {
            Scheme::Udp => Arc::new(udp::UdpEgress::new(&self.spec, to.address)?),
            Scheme::Quic => Arc::new(self.quic.egress(&self.spec, to.address)),
        })
    }
}

/// The most that the transports will hold, in bytes.
pub(crate) fn max_memory(spec: &Spec) -> usize {
    udp::max_memory(spec) + quic::max_memory(spec) + spec.xdp_memory()
}
