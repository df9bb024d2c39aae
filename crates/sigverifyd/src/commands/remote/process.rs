//! What /proc says about the validator's process. It is out of sight if that is in a container.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The file of its `--staked-nodes-overrides` flag.
pub fn startup_overrides(pid: u32) -> Option<PathBuf> {
    let file = flag(pid, "--staked-nodes-overrides")?;
    let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
    Some(folder.join(file))
}

/// The CPU for proof of history, which is the first unless a flag names another.
pub fn poh_cpu(pid: u32) -> usize {
    let names = [
        "--poh-pinned-cpu-core",
        "--experimental-poh-pinned-cpu-core",
    ];
    let cpu = |name| flag(pid, name)?.to_str()?.parse().ok();
    names.into_iter().find_map(cpu).unwrap_or(0)
}

fn flag(pid: u32, name: &str) -> Option<OsString> {
    let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = command.split(|&byte| byte == 0);
    let value = match words.find_map(|word| word.strip_prefix(name.as_bytes()))? {
        [b'=', value @ ..] => value,
        _ => words.next().unwrap_or_default(),
    };
    Some(OsStr::from_bytes(value).into())
}
