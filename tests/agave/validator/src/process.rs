//! One of Agave's programs, as a child process with a log file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use crate::Network;

/// The folder with Agave's programs.
pub fn programs() -> PathBuf {
    let folder = env::var_os("SIGVERIFYD_AGAVE_PROGRAMS");
    folder
        .expect("run these tests with .ci/check-validator")
        .into()
}

/// The sum of a counter over the datapoints with this `name` in a validator's log.
pub fn reported(log: &str, name: &str, counter: &str) -> u64 {
    let (name, counter) = (format!("datapoint: {name} "), format!(" {counter}="));
    let count = |line: &str| {
        let (_, rest) = line.split_once(&counter)?;
        rest.split_once('i')?.0.parse::<u64>().ok()
    };
    let reports = log.lines().filter(|line| line.contains(&name));
    reports.filter_map(count).sum()
}

/// One of those programs, and the variables that it gets.
#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    pub variables: &'static [(&'static str, &'static str)],
}

impl Program {
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            variables: &[],
        }
    }
}

/// It is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs a command line in `folder`, on the validator's host.
    pub fn spawn(network: &Network, folder: &Path, program: Program, flags: &str) -> Self {
        let log = folder.join("agave.log");
        let wrapper = network.on_host();
        let mut words = wrapper.split(' ');
        let child = Command::new(words.next().unwrap())
            .args(words)
            .arg(programs().join(program.name))
            .args(flags.split_whitespace())
            .current_dir(folder)
            // Without SOLANA_METRICS_CONFIG it reports its metrics to the log alone.
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", folder)
            .envs(program.variables.iter().copied())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn();
        Self {
            child: child.unwrap(),
            log,
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "Agave has ended");
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log
                .lines()
                .filter(|line| {
                    line.contains(" WARN ") || line.contains(" ERROR ") || line.contains("panicked")
                })
                .collect();
            let last = &lines[lines.len().saturating_sub(10)..];
            eprintln!("Agave's last warnings:\n{}", last.join("\n"));
        }
    }
}
