//! The daemon's command line and configuration file.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::{Daemon, Peer, binary};

/// Timeouts so long that a slow machine never reaches them.
const LONG_TIMEOUTS: &str = "
    repeats.window = '1h'
    queue.max_wait = '5m'
    destinations.max_wait = '5m'
    quic.handshake_timeout = '1m'
    quic.stream_timeout = '1m'
    quic.forward_timeout = '30s'
    threads.stall_timeout = '1m'";

/// A daemon that is yet to be started.
pub struct Launch {
    wrapper: Vec<String>,
    binary: String,
    args: Vec<String>,
    settings: Vec<String>,
}

impl Launch {
    pub fn to(destinations: &[&Peer]) -> Self {
        let forward = destinations
            .iter()
            .map(|peer| format!("--forward={}", peer.address()));
        Self {
            wrapper: Vec::new(),
            binary: binary().into(),
            args: forward.collect(),
            settings: LONG_TIMEOUTS
                .lines()
                .map(|line| line.trim().to_owned())
                .collect(),
        }
    }

    /// Without the time limits that tests need.
    pub fn with_defaults() -> Self {
        Self {
            settings: Vec::new(),
            ..Self::to(&[])
        }
    }

    /// Flags, separated by spaces.
    pub fn args(mut self, args: &str) -> Self {
        self.args.extend(args.split_whitespace().map(String::from));
        self
    }

    /// A line of the configuration file, with a dotted key.
    pub fn set(mut self, line: &str) -> Self {
        let key = line.split(' ').next();
        self.settings.retain(|other| other.split(' ').next() != key);
        self.settings.push(line.into());
        self
    }

    /// Another build to run.
    pub fn binary(mut self, path: &Path) -> Self {
        self.binary = path.display().to_string();
        self
    }

    /// A command that runs the binary.
    pub fn under(mut self, wrapper: &str) -> Self {
        self.wrapper
            .extend(wrapper.split_whitespace().map(String::from));
        self
    }

    /// The file must outlive the start.
    pub fn command(&self) -> (Command, NamedTempFile) {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(self.settings.join("\n").as_bytes()).unwrap();
        let mut words = self
            .wrapper
            .iter()
            .map(String::as_str)
            .chain([&*self.binary, "run"]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(&self.args)
            .arg("--config")
            .arg(file.path());
        let lacks = |flag: &str| !self.args.iter().any(|arg| arg.starts_with(flag));
        for flag in ["--listen", "--metrics"]
            .into_iter()
            .filter(|flag| lacks(flag))
        {
            command.args([flag, "127.0.0.1:0"]);
        }
        // A large machine would otherwise give every test a worker on every CPU.
        if lacks("--workers") {
            command.args(["--workers", "1"]);
        }
        command.args(["--log-format", "json"]);
        (command, file)
    }

    pub fn start(&self) -> Daemon {
        let (command, _file) = self.command();
        Daemon::spawn(command)
    }

    /// Asserts that the start fails with status 2 and a message that has all of `words`.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        let (command, _file) = self.command();
        let mut daemon = Daemon::spawn_unready(command);
        let status = daemon.wait();
        let log = daemon.log().join("\n");
        let error = log.split_once("error: ").map_or("", |(_, error)| error);
        assert_eq!(status.code(), Some(2), "{log}");
        assert!(
            words.iter().all(|word| error.contains(word)),
            "{words:?} in {log}"
        );
    }
}
