//! The built daemon, as a child process.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use sigverify_agave_quic::harness::{Metrics, http_get};
use sigverify_host::CpuSet;

use crate::report::Row;

/// The daemon's start-up line.
#[derive(Clone, Deserialize)]
pub struct Started {
    listen: String,
    metrics: String,
    pub backend: String,
    pub io: String,
    pub layout: String,
}

/// Part of the daemon's last line.
#[derive(Deserialize)]
pub struct Totals {
    pub malformed: u64,
    pub duplicate: u64,
}

impl Row {
    pub fn daemon(self, started: &Started) -> Self {
        self.fact("backend", &*started.backend)
            .fact("io", &*started.io)
            .fact("layout", &*started.layout)
    }
}

pub struct Daemon {
    child: Guard,
    /// Reads the log to its end, and gives the last line.
    log: JoinHandle<Option<String>>,
    pub started: Started,
    pub address: SocketAddr,
}

struct Guard(Child);

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `binary` confined to `cpus`.
pub fn taskset(cpus: &CpuSet, binary: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &cpus.to_string()]).arg(binary);
    command
}

impl Daemon {
    /// Starts it with default settings, apart from free ports and `flags`.
    pub fn start(
        binary: &Path,
        cpus: &CpuSet,
        forward: SocketAddr,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self::start_at(listen, binary, cpus, forward, flags)
    }

    pub fn start_at(
        listen: SocketAddr,
        binary: &Path,
        cpus: &CpuSet,
        forward: SocketAddr,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        let child = taskset(cpus, binary)
            .args(["run", "--log-format=json"])
            .args([&format!("--listen={listen}"), "--metrics=127.0.0.1:0"])
            .arg(format!("--forward={forward}"))
            .args(flags)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = Guard(child.context("cannot run taskset")?);
        let mut log = BufReader::new(child.0.stderr.take().context("no pipe")?);
        let mut said = String::new();
        let started: Started = loop {
            let line_start = said.len();
            if log.read_line(&mut said)? == 0 {
                bail!("the daemon did not start:\n{said}");
            }
            if let Ok(started) = serde_json::from_str(&said[line_start..]) {
                break started;
            }
        };
        Ok(Self {
            log: thread::spawn(move || log.lines().map_while(Result::ok).last()),
            address: started.listen.trim_start_matches("udp://").parse()?,
            started,
            child,
        })
    }

    pub fn metrics(&self) -> anyhow::Result<Metrics> {
        let page = http_get(&self.started.metrics, "/metrics", "1.0");
        Ok(Metrics::parse(&page.context("the daemon has died")?.body))
    }

    /// A memory figure from `/proc/PID/status`, in MiB.
    pub fn memory(&self, field: &str) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kibibytes = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok());
        Ok(kibibytes.context("the daemon has died")? / 1024.0)
    }

    /// The CPU time of all its threads so far. Call it when the daemon has nothing left to do.
    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        // The kernel's figure for a thread lags until that thread sleeps.
        thread::sleep(Duration::from_millis(3));
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.0.id()))? {
            let schedstat = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += schedstat.split(' ').next().unwrap_or("").parse::<u64>()?;
        }
        Ok(nanos as f64 / 1e9)
    }

    pub fn stop(self) -> anyhow::Result<Started> {
        Ok(self.stop_with_totals()?.0)
    }

    pub fn stop_with_totals(mut self) -> anyhow::Result<(Started, Totals)> {
        kill_process(Pid::from_child(&self.child.0), Signal::TERM)?;
        let status = self.child.0.wait()?;
        ensure!(status.success(), "the daemon ended with {status}");
        let last = self.log.join().ok().flatten().unwrap_or_default();
        let totals = serde_json::from_str(&last).with_context(|| format!("no totals in {last}"))?;
        Ok((self.started, totals))
    }
}
