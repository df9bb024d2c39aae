//! Choosing the daemon's CPUs on the validator's host.

use std::fs;
use std::path::Path;

use sigverify_host::{CpuSet, Topology};

/// The CPUs of this host that the validator does not keep for one thread. It may be empty.
pub(crate) fn free(validator_pid: u32, poh: usize) -> anyhow::Result<CpuSet> {
    let root = Path::new("/");
    let (topology, allowed) = (Topology::read(root)?, sigverify_host::affinity()?);
    let reserved = pinned(root, validator_pid).iter().chain([poh]).collect();
    Ok(without(&reserved, &allowed, &topology))
}

/// The CPUs that a thread of the process has as its only one, such as XDP's.
fn pinned(root: &Path, pid: u32) -> CpuSet {
    let only_cpu = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        let mut lines = status.lines();
        let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
        list.trim().parse::<usize>().ok()
    };
    let threads = fs::read_dir(root.join(format!("proc/{pid}/task")));
    threads
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(only_cpu)
        .collect()
}

/// The allowed CPUs without the pinned ones. An SMT sibling would slow a pinned thread down too, so
/// whole cores are left out.
fn without(pinned: &CpuSet, allowed: &CpuSet, topology: &Topology) -> CpuSet {
    let core = |id| topology.cpu(id).map_or(id, |cpu| cpu.core);
    let busy_cores: CpuSet = pinned.iter().map(core).collect();
    let is_free = |&id: &usize| !busy_cores.contains(core(id));
    allowed.iter().filter(is_free).collect()
}

#[cfg(test)]
mod tests {
    use sigverify_host::Cpu;

    use super::*;

    #[test]
    fn pinned_threads_keep_their_whole_cores() {
        let root = tempfile::tempdir().unwrap();
        for (thread, list) in [(7, "0-7"), (8, "2"), (9, "7"), (10, "0,4")] {
            let folder = root.path().join(format!("proc/7/task/{thread}"));
            fs::create_dir_all(&folder).unwrap();
            let status = format!("Name:\tsol\nCpus_allowed_list:\t{list}\n");
            fs::write(folder.join("status"), status).unwrap();
        }
        let cpu = |id| Cpu {
            id,
            core: id % 4,
            node: 0,
        };
        let topology = Topology {
            cpus: (0..8).map(cpu).collect(),
        };
        let free = |pid| without(&pinned(root.path(), pid), &topology.online(), &topology);
        assert_eq!(free(7).to_string(), "0-1,4-5");
        assert_eq!(free(99).to_string(), "0-7");
    }
}
