//! QUIC: the TPU's protocol, with one transaction in each stream.

mod ingress;

use std::sync::Arc;

use sigverify_quic::ServerState;
use sigverify_udp::Listener;

pub(super) use self::ingress::QuicIngress;
use crate::{OpenListener, Scheme, Spec};

/// A listening thread's receive buffers.
const BUFFER_MEMORY: usize = 8 << 20;

/// What the QUIC threads share.
pub(crate) struct Quic {
    /// Each with its listener's number.
    servers: Vec<(usize, Arc<ServerState>)>,
}

impl Quic {
    pub(super) fn new(spec: &Spec) -> Self {
        let state = |n: usize| ServerState::new(&spec.identity, spec.policy.limits[n].quic);
        let listeners = spec.listeners_of(Scheme::Quic);
        Self {
            servers: listeners.map(|number| (number, state(number))).collect(),
        }
    }

    /// Each QUIC listener's number and state.
    pub(crate) fn servers(&self) -> impl Iterator<Item = (usize, &Arc<ServerState>)> {
        self.servers.iter().map(|(number, state)| (*number, state))
    }

    pub(super) fn ingress(
        &self,
        spec: &Spec,
        listeners: &[OpenListener],
        thread: usize,
    ) -> anyhow::Result<QuicIngress> {
        let threads = spec.layout.ingest_threads(Scheme::Quic);
        let sockets = self.servers().flat_map(|(number, state)| {
            let sockets = share(listeners[number].sockets(), number, thread, threads);
            sockets.map(move |socket| (number, socket, Arc::clone(state)))
        });
        // With UDP listeners too, the metrics name the interface that `--io` chose for those.
        let names_io = spec.layout.ingest_threads(Scheme::Udp) == 0;
        QuicIngress::new(sockets, names_io)
    }
}

/// The sockets for one of `threads`. A connection lives on one thread, so no two share a socket.
fn share(
    sockets: &[Listener],
    listener: usize,
    thread: usize,
    threads: usize,
) -> impl Iterator<Item = &Listener> {
    // Listeners with a single inherited socket each would otherwise all go to the first thread.
    let numbered = sockets.iter().zip(listener..);
    numbered.filter_map(move |(socket, number)| (number % threads == thread).then_some(socket))
}

pub(super) fn max_memory(spec: &Spec) -> usize {
    let threads = spec.layout.ingest_threads(Scheme::Quic);
    let listener = |number: usize| spec.policy.limits[number].quic.max_memory(threads);
    let destinations = spec.policy.destinations.iter();
    let destinations = destinations.filter(|to| to.endpoint.scheme == Scheme::Quic);
    threads * BUFFER_MEMORY
        + spec.listeners_of(Scheme::Quic).map(listener).sum::<usize>()
        + destinations.count() * spec.client_options.max_memory()
}
