//! The bound on the daemon's memory.

use sigverify_quic::listener_memory;

use crate::{Scheme, Spec};

const MIB: usize = 1 << 20;

/// The program, its stacks, the log and the metrics.
const BASE_MEMORY: usize = 24 * MIB;

/// A verifier's stack and scratch space, and its thread's sending buffers.
const VERIFIER_MEMORY: usize = 2 * MIB;

/// The tables of the base point, which each NUMA node has beside its hot keys.
const NODE_MEMORY: usize = 3 * MIB;

/// The copy that a reader makes of one ledger's senders.
const READER_MEMORY: usize = 2 * MIB;

/// A thread that receives has a mebibyte of buffers for each UDP listener, and at least this many.
const LEAST_BUFFERS: usize = 8;

impl Spec {
    /// The most memory that the daemon will hold, in bytes.
    pub fn max_memory(&self) -> usize {
        let (pipeline, policy) = (&self.pipeline, &self.policy);
        let [udp_threads, quic_threads] =
            Scheme::ALL.map(|scheme| self.layout.ingest_threads(scheme));
        let udp_buffers = self.listeners_of(Scheme::Udp).count().max(LEAST_BUFFERS);
        let listener =
            |number: usize| listener_memory(&policy.packets.limits[number], quic_threads);
        let pools = policy
            .destinations
            .iter()
            .filter(|to| to.endpoint.scheme == Scheme::Quic);
        BASE_MEMORY
            + pipeline.memory_bound(policy.destinations.len())
            + usize::from(self.chain_rules) * pipeline.chain_memory_bound()
            + (pipeline.workers + pipeline.helpers) * VERIFIER_MEMORY
            + self.layout.nodes() * (NODE_MEMORY + self.hot_key_memory)
            + pipeline.roles() * READER_MEMORY
            + (udp_threads * udp_buffers + quic_threads * LEAST_BUFFERS) * MIB
            + self.listeners_of(Scheme::Quic).map(listener).sum::<usize>()
            + pools.count() * self.client_options.max_memory()
            + self.xdp_memory()
    }

    /// The bytes that the AF_XDP sockets lock at the start.
    pub fn xdp_memory(&self) -> usize {
        let queues = self
            .xdp
            .iter()
            .flat_map(|interface| self.xdp_options.queues(interface));
        queues.count() * self.xdp_options.memory()
    }
}
