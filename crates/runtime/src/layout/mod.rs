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

use crate::{Endpoint, Scheme};
use placing::{Host, fit};

/// What to fit a [`Layout`] to. Whatever is `None` follows the host.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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
    /// A QUIC thread that only drives destinations has none.
    pub(crate) has_intake: bool,
    pub(crate) worker: Option<usize>,
    /// The transport whose destinations it owns, and how many of those there are at the start.
    pub(crate) owns: Option<(Scheme, usize)>,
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

    pub(crate) fn name(&self) -> String {
        let network = self.network.map(|(scheme, number)| match scheme {
            Scheme::Udp => format!("ingest{number}"),
            Scheme::Quic => format!("quic{number}"),
        });
        let worker = self.worker.map(|number| format!("worker{number}"));
        Vec::from_iter(network.into_iter().chain(worker)).join("+")
    }
}

/// The packet threads. It prints as each one's name and CPUs.
#[derive(Clone, Debug)]
pub struct Layout {
    threads: Vec<Placement>,
    /// Without QUIC, a thread that waits for an update to add such a destination.
    /// If it were started only then, it would inherit the caller's priority.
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
        let (threads, spare) = fit(options, &host)?;
        Ok(Self::with_transports(threads, &spare, listen, forward))
    }

    /// Gives each UDP ingest thread of `threads` a QUIC thread, as far as those are needed.
    /// Without UDP listeners it takes that thread's place. With them it takes a `spare`
    /// CPU, or else shares that thread's.
    fn with_transports(
        mut threads: Vec<Placement>,
        spare: &[usize],
        listen: &[Endpoint],
        forward: &[Endpoint],
    ) -> Self {
        let count = |all: &[Endpoint], scheme| all.iter().filter(|at| at.scheme == scheme).count();
        let (has_udp, has_quic) = (
            count(listen, Scheme::Udp) > 0,
            count(listen, Scheme::Quic) > 0,
        );
        let wanted = if has_quic {
            usize::MAX
        } else {
            count(forward, Scheme::Quic)
        };
        let mut spare = spare
            .iter()
            .filter(|_| has_udp)
            .map(|&cpu| CpuSet::from_iter([cpu]));
        let ingest = threads
            .iter()
            .filter(|thread| thread.has_intake)
            .enumerate();
        let mut quic =
            Vec::from_iter(
                ingest
                    .take(wanted.max(1))
                    .map(|(number, thread)| Placement {
                        network: Some((Scheme::Quic, number)),
                        has_intake: has_quic,
                        worker: None,
                        owns: None,
                        node: thread.node,
                        cpus: spare.next().unwrap_or_else(|| thread.cpus.clone()),
                    }),
            );
        if !has_udp {
            threads.retain(|thread| thread.worker.is_some());
            for thread in &mut threads {
                (thread.network, thread.has_intake) = (None, false);
            }
        }
        // A worker with a thread to itself is woken first, so a lone packet stays on its thread.
        let mut workers: Vec<_> = threads
            .iter_mut()
            .filter(|thread| thread.worker.is_some())
            .collect();
        workers.sort_by_key(|thread| thread.has_intake);
        let candidates = [
            (Scheme::Udp, workers),
            (Scheme::Quic, quic.iter_mut().collect()),
        ];
        for (scheme, threads) in candidates {
            let destinations = count(forward, scheme);
            let owners = destinations.clamp(1, threads.len());
            for thread in threads.into_iter().take(owners) {
                thread.owns = Some((scheme, destinations.div_ceil(owners)));
            }
        }
        let standby = quic.pop_if(|_| wanted == 0);
        threads.extend(quic);
        Self { threads, standby }
    }

    /// The threads that have work to do. The workers are in the order of their numbers.
    pub fn threads(&self) -> &[Placement] {
        &self.threads
    }

    pub(crate) fn standby(&self) -> Option<&Placement> {
        self.standby.as_ref()
    }

    /// For each thread that can own destinations, how many it has at the start.
    pub(crate) fn owners(&self) -> impl Iterator<Item = usize> {
        let threads = self.threads.iter().chain(&self.standby);
        threads.filter_map(|thread| Some(thread.owns?.1))
    }

    /// How many threads verify.
    pub fn workers(&self) -> usize {
        self.threads
            .iter()
            .filter_map(|thread| thread.worker)
            .count()
    }

    /// How many NUMA nodes have a worker.
    pub fn nodes(&self) -> usize {
        let workers = self.threads.iter().filter(|thread| thread.worker.is_some());
        BTreeSet::from_iter(workers.map(|thread| thread.node)).len()
    }

    /// How many threads serve the listeners of this transport.
    pub fn ingest_threads(&self, scheme: Scheme) -> usize {
        let serves = |thread: &&Placement| thread.has_intake && thread.scheme() == Some(scheme);
        self.threads.iter().filter(serves).count()
    }

    pub(crate) fn intakes(&self) -> usize {
        self.threads
            .iter()
            .filter(|thread| thread.has_intake)
            .count()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let threads = self
            .threads
            .iter()
            .map(|thread| format!("{}@{}", thread.name(), thread.cpus));
        f.write_str(&Vec::from_iter(threads).join(" "))
    }
}
