//! What the host offers and allows.

use std::path::Path;
use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit};
use sigverify_runtime::{Scheme, Spec};
use sigverify_udp::UringUnavailable;

use super::{Plan, Problem, Topic, size};

/// The address space that a thread reserves for its stack and its glibc malloc arena.
const THREAD_ADDRESS_SPACE: usize = 66 << 20;

/// The log, the control threads and the standby QUIC thread.
const OTHER_THREADS: usize = 4;

/// The standard streams, tokio's own, and the files that are being read or written.
const OTHER_FILES: usize = 24;

const USE_LESS: &str = "use fewer workers, a smaller hot_keys.memory, or fewer QUIC connections";

/// Keeps the result of probing io_uring, so that a reload need not repeat the probe beside the
/// running threads.
#[derive(Default)]
pub(crate) struct Host {
    uring: OnceLock<Result<(), UringUnavailable>>,
}

impl Host {
    pub(super) fn uring(&self) -> &Result<(), UringUnavailable> {
        self.uring.get_or_init(sigverify_udp::probe_uring)
    }
}

/// The worst way in which the host's limits on memory fall short of the plan.
pub(super) fn memory_problem(plan: &Plan) -> Option<Problem> {
    let (spec, most) = (&plan.spec, plan.max_memory());
    let pipeline = spec.pipeline;
    let resident = pipeline.intakes * pipeline.queue_memory
        + pipeline.workers * pipeline.repeat_memory
        + spec.xdp_memory();
    let reserved = spec.layout.nodes() * spec.hot_key_memory;
    let threads = (spec.layout.threads().len() + OTHER_THREADS) * THREAD_ADDRESS_SPACE;

    let host = rustix::system::sysinfo();
    let installed = host.totalram * u64::from(host.mem_unit);
    // Each limit, with what the daemon takes of it at the start and at most.
    let limits = [
        ("the host has", Some(installed), most, most),
        (
            "its cgroup (MemoryMax=, or the container's limit) allows",
            sigverify_host::memory_limit(Path::new("/")),
            resident,
            most,
        ),
        (
            "the limit on address space (ulimit -v, or LimitAS=) allows",
            getrlimit(Resource::As).current,
            resident + reserved + threads,
            most + threads,
        ),
    ];
    let problems = limits.into_iter().filter_map(|(name, limit, least, most)| {
        let limit = usize::try_from(limit?).ok().filter(|&limit| limit < most)?;
        Some(Problem {
            topic: Topic::Memory,
            is_fatal: limit < least,
            text: format!(
                "these settings need up to {} of memory, and {name} {}; raise that, or {USE_LESS}",
                size(most),
                size(limit)
            ),
        })
    });
    problems.min_by_key(|problem| !problem.is_fatal)
}

/// About how many file descriptors the daemon needs without any HTTP connection, and
/// how many it may have.
pub(crate) fn open_files(spec: &Spec) -> (usize, usize) {
    let sending = spec
        .policy
        .destinations
        .iter()
        .map(|to| match to.endpoint.scheme {
            Scheme::Quic => 2 * usize::from(spec.client_options.connections.get()),
            _ => spec.pipeline.workers,
        });
    // A QUIC thread has a second descriptor for each of its sockets.
    let listening = spec
        .listeners
        .iter()
        .map(|listener| 2 * spec.layout.ingest_threads(listener.endpoint.scheme));
    // An interface has a socket for each queue, a link and its maps.
    let xdp = spec.xdp.iter().map(|interface| interface.queues() + 5);
    // A thread has an eventfd, and may have a ring.
    let needed = sending.chain(listening).chain(xdp).sum::<usize>()
        + 2 * spec.layout.threads().len()
        + OTHER_FILES;
    let limit = getrlimit(Resource::Nofile).current;
    (needed, limit.map_or(usize::MAX, |limit| limit as usize))
}
