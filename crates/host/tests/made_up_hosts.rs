//! Topology and cgroup limits, read from made-up `/sys` and `/proc` trees.

use std::fs;
use std::path::Path;

use sigverify_host::{Topology, affinity, cpu_limit, memory_limit};
use tempfile::TempDir;

fn tree(folder: &str, files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (path, text) in files {
        let path = root.path().join(folder).join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}

fn topology(files: &[(&str, &str)]) -> Vec<(usize, usize, usize)> {
    let topology = Topology::read(tree("sys/devices/system", files).path()).unwrap();
    let cpus = topology.cpus.iter();
    cpus.map(|cpu| (cpu.id, cpu.core, cpu.node)).collect()
}

fn limit(files: &[(&str, &str)]) -> Option<f64> {
    cpu_limit(tree("", files).path())
}

#[test]
fn siblings_nodes_and_offline_cpus() {
    let cpus = topology(&[
        ("cpu/online", "0-1,4-5"),
        ("cpu/cpu0/topology/thread_siblings_list", "0,4"),
        ("cpu/cpu1/topology/thread_siblings_list", "1,5"),
        ("cpu/cpu4/topology/thread_siblings_list", "0,4"),
        ("cpu/cpu5/topology/thread_siblings_list", "1,5"),
        ("node/online", "0,2-3"),
        ("node/node0/cpulist", "0,4"),
        ("node/node2/cpulist", "1,5"),
        ("node/node3/cpulist", ""),
    ]);
    let expected = [(0, 0, 0), (1, 1, 2), (4, 0, 0), (5, 1, 2)];
    assert_eq!(cpus, expected);
}

#[test]
fn a_sandbox_that_shows_only_the_online_list() {
    let cpus = topology(&[("cpu/online", "0-1")]);
    assert_eq!(cpus, [(0, 0, 0), (1, 1, 0)]);

    let error = Topology::read(tree("", &[]).path()).unwrap_err();
    assert!(error.to_string().contains("cpu/online"), "{error}");
}

#[test]
fn this_machine_has_the_cpus_that_we_run_on() {
    let online = Topology::read(Path::new("/")).unwrap().online();
    assert!(affinity().unwrap().iter().all(|cpu| online.contains(cpu)));
}

const V2_MOUNT: (&str, &str) = (
    "proc/self/mountinfo",
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
     30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate",
);

#[test]
fn v2_takes_the_tightest_ancestor() {
    let limit = limit(&[
        V2_MOUNT,
        ("proc/self/cgroup", "0::/a/b/c"),
        ("sys/fs/cgroup/a/cpu.max", "150000 100000"),
        ("sys/fs/cgroup/a/b/cpu.max", "max 100000"),
        ("sys/fs/cgroup/a/b/c/cpu.max", "400000 100000"),
        ("sys/fs/cgroup/other/cpu.max", "1000 100000"),
    ]);
    assert_eq!(limit, Some(1.5));
}

#[test]
fn v2_inside_a_cgroup_namespace() {
    let with = |max| {
        let group = ("proc/self/cgroup", "0::/");
        limit(&[V2_MOUNT, group, ("sys/fs/cgroup/cpu.max", max)])
    };
    assert_eq!(with("50000 100000"), Some(0.5));
    assert_eq!(with("max 100000"), None);
    assert_eq!(with("50000 0"), None);
    assert_eq!(limit(&[]), None);
}

#[test]
fn v1_in_a_container_that_mounts_only_its_own_group() {
    let with = |quota| {
        limit(&[
            (
                "proc/self/mountinfo",
                "31 30 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n\
                 32 30 0:28 /docker/f00 /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct",
            ),
            (
                "proc/self/cgroup",
                "5:cpuset:/other\n4:cpu,cpuacct:/docker/f00\n0::/",
            ),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"),
        ])
    };
    assert_eq!(with("250000"), Some(2.5));
    assert_eq!(with("-1"), None);
}

#[test]
fn memory_is_limited_by_the_tightest_ancestor_in_either_version() {
    let v2 = [
        V2_MOUNT,
        ("proc/self/cgroup", "0::/a/b"),
        ("sys/fs/cgroup/a/memory.max", "1000"),
        ("sys/fs/cgroup/a/b/memory.max", "max"),
    ];
    let v1 = [
        (
            "proc/self/mountinfo",
            "31 30 0:27 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
        ),
        ("proc/self/cgroup", "5:memory:/a\n0::/"),
        (
            "sys/fs/cgroup/memory/memory.limit_in_bytes",
            "9223372036854771712",
        ),
        ("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "1000"),
    ];
    for files in [v2, v1] {
        assert_eq!(memory_limit(tree("", &files).path()), Some(1000));
    }
    assert_eq!(memory_limit(tree("", &[V2_MOUNT]).path()), None);
}
