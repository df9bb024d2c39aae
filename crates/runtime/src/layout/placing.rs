//! Choosing how many workers and ingest threads there are, and a CPU for each.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::num::NonZeroU16;

use anyhow::{Context, ensure};
use sigverify_host::{Cpu, CpuSet, Topology};

use super::{Layout, Placement, ThreadOptions};
use crate::Scheme;

/// Receiving a packet costs about a third of verifying and forwarding it.
const CPUS_PER_INGEST_THREAD: usize = 4;

/// What a layout must fit.
pub(super) struct Host {
    pub mask: CpuSet,
    pub topology: Option<Topology>,
    pub cpu_limit: Option<f64>,
}

/// The workers and the ingest threads for `scheme`, and the allowed CPUs that they leave, the best first.
pub(super) fn fit(
    options: &ThreadOptions,
    host: &Host,
    scheme: Scheme,
) -> anyhow::Result<(Vec<Placement>, Vec<usize>)> {
    let allowed = options.cores.as_ref().unwrap_or(&host.mask);
    ensure!(!allowed.is_empty(), "the list of cores is empty");
    let describe = |id| match &host.topology {
        Some(topology) => topology.cpu(id).cloned().with_context(|| {
            format!(
                "CPU {id} does not exist or is offline; this host has {}",
                topology.online()
            )
        }),
        None => Ok(Cpu {
            id,
            core: id,
            node: 0,
        }),
    };
    let mut cpus = best_first(allowed.iter().map(describe).collect::<Result<_, _>>()?);
    let count = |setting: Option<NonZeroU16>| setting.map(|count| usize::from(count.get()));
    let (ingest, workers) = (count(options.ingest), count(options.workers));
    if let (None, Some(limit)) = (&options.cores, host.cpu_limit) {
        // The quota is rounded down, since a thread that the cgroup throttles stops for tens of
        // milliseconds.
        cpus.truncate((limit as usize).max(workers.unwrap_or(1)));
    }

    let ingest_threads = ingest.unwrap_or_else(|| {
        let wanted = workers.map_or(cpus.len() / CPUS_PER_INGEST_THREAD, |workers| {
            let spare = cpus.len().saturating_sub(workers);
            spare.min(workers / (CPUS_PER_INGEST_THREAD - 1))
        });
        wanted.max(1)
    });
    let workers = workers.unwrap_or(match (ingest_threads, cpus.len()) {
        // With few CPUs, a UDP ingest thread is a worker too. QUIC costs more than verifying does,
        // so a QUIC thread keeps a CPU to itself.
        (1, few @ ..CPUS_PER_INGEST_THREAD) if scheme == Scheme::Udp => few,
        (_, all) => all.saturating_sub(ingest_threads).max(1),
    });
    ensure!(
        ingest_threads.max(workers) <= Layout::MAX_THREADS,
        "there can be at most {} workers, and as many ingest threads",
        Layout::MAX_THREADS
    );
    let mut threads = place(&cpus, scheme, ingest_threads, workers);
    if options.unpinned {
        threads
            .iter_mut()
            .for_each(|thread| thread.cpus = allowed.clone());
    }
    let is_free = |&id: &usize| !threads.iter().any(|thread| thread.cpus.contains(id));
    let spare = cpus.iter().map(|cpu| cpu.id).filter(is_free).collect();
    Ok((threads, spare))
}

/// Orders the CPUs by preference. SMT siblings share their vector units, so one CPU of each core
/// comes before any sibling. Within that order, each NUMA node's CPUs stay together, with the
/// largest node first.
fn best_first(cpus: Vec<Cpu>) -> Vec<Cpu> {
    let mut sorted = cpus.clone();
    sorted.sort_by_cached_key(|cpu| {
        let earlier_siblings = cpus
            .iter()
            .filter(|other| other.core == cpu.core && other.id < cpu.id);
        let neighbours = cpus.iter().filter(|other| other.node == cpu.node);
        (
            earlier_siblings.count(),
            Reverse(neighbours.count()),
            cpu.node,
        )
    });
    sorted
}

fn place(cpus: &[Cpu], scheme: Scheme, ingest_threads: usize, workers: usize) -> Vec<Placement> {
    let on = |cpu: &Cpu, ingest: Option<usize>, worker| Placement {
        network: ingest.map(|number| (scheme, number)),
        has_intake: ingest.is_some(),
        verifier: worker,
        is_helper: false,
        owns: Vec::new(),
        destinations: 0,
        cpus: CpuSet::from_iter([cpu.id]),
        node: cpu.node,
    };
    let mut threads = Vec::new();
    let mut cpus = cpus.to_vec();
    if ingest_threads + workers <= cpus.len() {
        // Ingest threads take the worst of the CPUs in use, from each node in turn.
        cpus.truncate(ingest_threads + workers);
        let nodes: BTreeSet<_> = cpus.iter().map(|cpu| cpu.node).collect();
        for (node, number) in nodes.iter().cycle().zip(0..ingest_threads) {
            let worst = cpus.iter().rposition(|cpu| cpu.node == *node);
            let cpu = cpus.remove(worst.unwrap_or(cpus.len() - 1));
            threads.push(on(&cpu, Some(number), None));
        }
    } else if ingest_threads > 1 {
        let worst_first = cpus.iter().rev().cycle().zip(0..ingest_threads);
        threads.extend(worst_first.map(|(cpu, number)| on(cpu, Some(number), None)));
    }
    // A lone ingest thread without a CPU of its own takes turns as a worker,
    // which beats two threads that wake each other.
    let mut shared = threads.is_empty().then_some(0);
    let best_first = cpus.iter().cycle().zip(0..workers);
    threads.extend(best_first.map(|(cpu, number)| on(cpu, shared.take(), Some(number))));
    threads
}
