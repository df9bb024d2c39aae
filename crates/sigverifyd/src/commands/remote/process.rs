//! What /proc says about the validator's process. It is out of sight if that is in a container.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The file of its `--staked-nodes-overrides` flag.
pub fn startup_overrides(pid: u32) -> Option<PathBuf> {
    let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = command.split(|&byte| byte == 0);
    let file = match words.find_map(|word| word.strip_prefix(b"--staked-nodes-overrides"))? {
        [b'=', file @ ..] => file,
        _ => words.next().unwrap_or_default(),
    };
    let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
    Some(folder.join(OsStr::from_bytes(file)))
}
