//! UDP: one transaction in each datagram.

mod ingress;

use crate::{Scheme, Spec};
pub(super) use ingress::{BURST, UdpIngress};

/// An ingest thread's receive buffers take this much for each listener.
const BUFFER_MEMORY: usize = 1 << 20;

/// With fewer listeners than this, the rest is the allowance for the ring itself.
const MIN_BUFFERS: usize = 8;

pub(super) fn max_memory(spec: &Spec) -> usize {
    let buffers = spec.listeners_of(Scheme::Udp).count().max(MIN_BUFFERS);
    spec.layout.ingest_threads(Scheme::Udp) * buffers * BUFFER_MEMORY
}
