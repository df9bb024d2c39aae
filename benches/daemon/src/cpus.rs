//! Who runs where.

use std::path::Path;

use anyhow::ensure;
use sigverify_host::{CpuSet, Topology};

#[derive(Clone)]
pub struct Cpus {
    /// Every CPU that we may use.
    pub all: CpuSet,
    /// One CPU of each physical core.
    cores: Vec<usize>,
}

/// The CPUs of the daemon, and those of the thread that sends and receives.
pub struct Placement {
    pub daemon: CpuSet,
    pub load: CpuSet,
    /// Whether there were too few to keep the two apart.
    pub shared: bool,
}

impl Cpus {
    pub fn choose() -> anyhow::Result<Self> {
        let all = sigverify_host::affinity()?;
        let mut cpus = Topology::read(Path::new("/"))?.cpus;
        cpus.retain(|cpu| all.contains(cpu.id));
        ensure!(cpus.len() >= 2, "the benchmark needs two CPUs");
        let mut cores = cpus.clone();
        cores.sort_by_key(|cpu| (cpu.node, cpu.core));
        cores.dedup_by_key(|cpu| cpu.core);
        if cores.len() < 2 {
            eprintln!("warning: the daemon and its load share one physical core");
            cores = cpus;
        }
        let cores = cores.iter().map(|cpu| cpu.id).collect();
        Ok(Self { all, cores })
    }

    /// Where a daemon with one core runs, and the baseline too.
    pub fn daemon(&self) -> usize {
        self.cores[0]
    }

    /// Where its load runs.
    pub fn load(&self) -> usize {
        self.cores[1]
    }

    /// Gives the daemon up to `cores` cores, and the load the next if there is one.
    pub fn place(&self, cores: usize) -> Placement {
        let daemon: CpuSet = self.cores.iter().copied().take(cores).collect();
        let spare = self.cores.get(cores);
        Placement {
            load: spare.map_or(daemon.clone(), |&cpu| CpuSet::from_iter([cpu])),
            shared: spare.is_none(),
            daemon,
        }
    }
}
