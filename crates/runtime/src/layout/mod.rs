//! Which packet threads there are, and where each runs.

mod placing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::Context;
use sigverify_host::{CpuSet, Topology};
use sigverify_pipeline::Config;

use crate::{Endpoint, Scheme};
use placing::{Host, fit};

/// What to fit a [`Layout`] to. Whatever is `None` follows the host.
#[derive(Clone, Debug, Default)]
pub struct ThreadOptions {
    /// The CPUs to use, in place of the inherited affinity mask.
    pub cores: Option<CpuSet>,
    /// Threads that receive, for each transport in use.
    pub ingest: Option<NonZeroU16>,
    /// Threads that verify and forward.
    pub workers: Option<NonZeroU16>,
    /// Lets every thread run on any of the CPUs.
    pub unpinned: bool,
}

/// One packet thread.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The transport that it drives, and its number among that transport's threads.
    pub(crate) network: Option<(Scheme, usize)>,
    /// Whether the thread has an intake. A QUIC thread that only drives destinations has none.
    pub(crate) has_intake: bool,
    /// Its number among the workers and helpers, if it verifies.
    pub(crate) verifier: Option<usize>,
    /// Whether the thread is a helper, which verifies only when its own intake has a small batch.
    pub(crate) is_helper: bool,
    /// The transports whose destinations it may own, and how many it has at the start.
    pub(crate) owns: Vec<Scheme>,
    pub(crate) destinations: usize,
    pub(crate) cpus: CpuSet,
    /// The NUMA node of the CPU that was chosen for it.
    pub(crate) node: usize,
}

impl Placement {
    /// Where it may run.
    pub fn cpus(&self) -> &CpuSet {
        &self.cpus
    }

    /// The transport that it drives, if it is more than a worker.
    pub fn scheme(&self) -> Option<Scheme> {
        self.network.map(|(scheme, _)| scheme)
    }

    pub(crate) fn is_worker(&self) -> bool {
        self.verifier.is_some() && !self.is_helper
    }

    pub(crate) fn name(&self) -> String {
        let network = self.network.map(|(scheme, number)| match scheme {
            Scheme::Udp => format!("ingest{number}"),
            Scheme::Quic => format!("quic{number}"),
        });
        let worker = self.verifier.filter(|_| self.is_worker());
        let worker = worker.map(|number| format!("worker{number}"));
        network
            .into_iter()
            .chain(worker)
            .collect::<Vec<_>>()
            .join("+")
    }
}

/// The packet threads. It prints as each one's name and CPUs.
#[derive(Clone, Debug)]
pub struct Layout {
    threads: Vec<Placement>,
    /// If nothing uses QUIC, this spare thread waits for an update to add a QUIC destination. A
    /// thread that was started only then would inherit the priority of the update's caller.
    standby: Option<Placement>,
}

impl Layout {
    /// The most workers, and the most ingest threads.
    pub const MAX_THREADS: usize = 1024;

    /// The threads for these listeners and destinations.
    pub fn for_this_host(
        options: &ThreadOptions,
        listen: &[Endpoint],
        forward: &[Endpoint],
    ) -> anyhow::Result<Self> {
        let root = Path::new("/");
        let host = Host {
            mask: sigverify_host::affinity().context("cannot read the CPU affinity mask")?,
            // A sandbox may hide /sys; the mask alone is enough to run.
            topology: Topology::read(root).ok(),
            cpu_limit: sigverify_host::cpu_limit(root),
        };
        Self::for_host(options, &host, listen, forward)
    }

    fn for_host(
        options: &ThreadOptions,
        host: &Host,
        listen: &[Endpoint],
        forward: &[Endpoint],
    ) -> anyhow::Result<Self> {
        let count = |all: &[Endpoint], scheme| all.iter().filter(|at| at.scheme == scheme).count();
        let [has_udp, has_quic] = Scheme::ALL.map(|scheme| count(listen, scheme) > 0);
        let scheme = if has_udp { Scheme::Udp } else { Scheme::Quic };
        let (mut threads, spare) = fit(options, host, scheme)?;
        let wanted = if has_quic {
            usize::MAX
        } else {
            count(forward, Scheme::Quic)
        };
        if has_udp {
            // Each UDP ingest thread gets a QUIC thread, on a spare CPU or else on the ingest
            // thread's CPU.
            let mut spare = spare.into_iter().map(|cpu| CpuSet::from_iter([cpu]));
            let ingest = threads.iter().filter(|thread| thread.has_intake);
            let beside = |(number, thread): (usize, &Placement)| Placement {
                network: Some((Scheme::Quic, number)),
                has_intake: has_quic,
                verifier: None,
                cpus: spare.next().unwrap_or_else(|| thread.cpus.clone()),
                ..thread.clone()
            };
            let quic: Vec<_> = ingest.enumerate().take(wanted.max(1)).map(beside).collect();
            threads.extend(quic);
        }
        let is_quic = |thread: &Placement| thread.scheme() == Some(Scheme::Quic);
        let workers = threads.iter().filter(|thread| thread.is_worker()).count();
        let helpers = threads
            .iter_mut()
            .filter(|thread| is_quic(thread) && thread.has_intake && !thread.is_worker());
        for (thread, number) in helpers.zip(workers..) {
            (thread.verifier, thread.is_helper) = (Some(number), true);
        }
        for (scheme, may_own) in [
            (Scheme::Udp, Placement::is_worker as fn(&_) -> _),
            (Scheme::Quic, is_quic),
        ] {
            // Workers without an intake become owners first. They are also woken first, so a lone
            // packet is verified and sent by one thread.
            let mut candidates: Vec<_> = threads
                .iter_mut()
                .filter(|thread| may_own(thread))
                .collect();
            candidates.sort_by_key(|thread| thread.has_intake);
            let destinations = count(forward, scheme);
            let owners = destinations.clamp(1, candidates.len());
            for thread in candidates.into_iter().take(owners) {
                thread.owns.push(scheme);
                thread.destinations += destinations.div_ceil(owners);
            }
        }
        let standby = threads.pop_if(|_| wanted == 0);
        Ok(Self { threads, standby })
    }

    /// `config`, with this layout's numbers of threads.
    pub fn fit(&self, config: Config) -> Config {
        let count = |test: fn(&Placement) -> bool| {
            self.with_standby().filter(|thread| test(thread)).count()
        };
        Config {
            intakes: count(|thread| thread.has_intake),
            stream_intakes: self.ingest_threads(Scheme::Quic),
            workers: count(Placement::is_worker),
            helpers: count(|thread| thread.is_helper),
            owners: count(|thread| !thread.owns.is_empty()),
            ..config
        }
    }

    /// The threads that have work to do. The workers are in the order of their numbers.
    pub fn threads(&self) -> &[Placement] {
        &self.threads
    }

    pub(crate) fn with_standby(&self) -> impl Iterator<Item = &Placement> {
        self.threads.iter().chain(&self.standby)
    }

    /// How many NUMA nodes have a thread that verifies.
    pub fn nodes(&self) -> usize {
        let verifiers = self
            .threads
            .iter()
            .filter(|thread| thread.verifier.is_some());
        verifiers
            .map(|thread| thread.node)
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// How many threads serve the listeners of this transport.
    pub fn ingest_threads(&self, scheme: Scheme) -> usize {
        let serves = |thread: &&Placement| thread.has_intake && thread.scheme() == Some(scheme);
        self.threads.iter().filter(serves).count()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let threads = self
            .threads
            .iter()
            .map(|thread| format!("{}@{}", thread.name(), thread.cpus));
        f.write_str(&threads.collect::<Vec<_>>().join(" "))
    }
}
