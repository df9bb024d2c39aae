//! The CPU time and the memory that control groups allow this process.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

/// How many CPUs' worth of time this process may use, if a cgroup limits it.
///
/// This is the tightest quota on its own group and the visible ancestors, under
/// cgroup v1 or v2. `root` is `/` for this machine.
pub fn cpu_limit(root: &Path) -> Option<f64> {
    let quota = |(version, folder): (Version, PathBuf)| {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let text = match version {
            Version::V1 => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
            Version::V2 => read("cpu.max")?,
        };
        // A group without a limit has the quota -1 or `max`, neither of which parses as a `u64`.
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
        let (quota, period) = (numbers.next()??, numbers.next()??);
        (period > 0).then(|| quota as f64 / period as f64)
    };
    groups(root, "cpu")
        .into_iter()
        .filter_map(quota)
        .min_by(f64::total_cmp)
}

/// How many bytes of memory this process may use, found as [`cpu_limit`] is.
/// Without a limit, cgroup v1 gives a number far beyond any machine's memory.
pub fn memory_limit(root: &Path) -> Option<u64> {
    let limit = |(version, folder): (Version, PathBuf)| {
        let name = match version {
            Version::V1 => "memory.limit_in_bytes",
            Version::V2 => "memory.max",
        };
        fs::read_to_string(folder.join(name))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    groups(root, "memory").into_iter().filter_map(limit).min()
}

/// The folders of this process's group and its visible ancestors, in each hierarchy
/// that may have `controller`.
fn groups(root: &Path, controller: &str) -> Vec<(Version, PathBuf)> {
    let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let (memberships, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
    let mut folders = Vec::new();
    for mount in mounts
        .lines()
        .filter_map(|line| Mount::parse(line, controller))
    {
        let own = mount.own_group(&memberships, controller);
        let groups = own.into_iter().flat_map(Path::ancestors);
        folders.extend(groups.map(|group| (mount.version, root.join(&mount.point).join(group))));
    }
    folders
}

/// A mounted hierarchy.
struct Mount {
    version: Version,
    /// The group that appears at the mount point.
    group: PathBuf,
    point: PathBuf,
}

impl Mount {
    /// Parses a line of `mountinfo`; see proc_pid_mountinfo(5).
    fn parse(line: &str, controller: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let version = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => Version::V2,
            ["cgroup", _, options] if lists(options, controller) => Version::V1,
            _ => return None,
        };
        let unescape = |path: &str| path.replace("\\040", " ").replace("\\134", "\\");
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self {
            version,
            group: paths.next()?.into(),
            point: paths.next()?.trim_start_matches('/').into(),
        })
    }

    /// This process's group, relative to the mount point.
    fn own_group<'a>(&self, memberships: &'a str, controller: &str) -> Option<&'a Path> {
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let matches = match self.version {
                Version::V1 => lists(controllers, controller),
                Version::V2 => controllers.is_empty(),
            };
            matches.then_some(Path::new(path))
        })?;
        own.strip_prefix(&self.group).ok()
    }
}

fn lists(controllers: &str, wanted: &str) -> bool {
    controllers
        .split(',')
        .any(|controller| controller == wanted)
}
