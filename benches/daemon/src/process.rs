//! What the kernel knows of a running process.

use std::fs;

use anyhow::Context;

/// The CPU time so far, in microseconds, of a process's threads whose names start with `name`.
pub fn cpu_micros(process: u32, name: &str) -> anyhow::Result<f64> {
    let mut nanos = 0.0;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let thread = thread?.path();
        // A thread may have ended since it was listed.
        let read = |file| fs::read_to_string(thread.join(file)).unwrap_or_default();
        if read("comm").starts_with(name)
            && let Some((running, _)) = read("schedstat").split_once(' ')
        {
            nanos += running.parse::<f64>()?;
        }
    }
    Ok(nanos / 1e3)
}

/// A memory figure of `/proc/PID/status`, such as `VmRSS`.
pub fn mebibytes(process: u32, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1));
    Ok(kibibytes.context("the daemon has died")?.parse::<f64>()? / 1024.0)
}
