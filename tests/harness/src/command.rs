//! Commands that end by themselves, and what they printed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use sigverify_testkit::have_program;

use crate::binary;

/// The built binary with `words` as its arguments, and with its output piped.
pub fn sigverifyd(words: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(words.split_whitespace());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// A command that has ended.
pub struct Ran {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    /// Runs `command` to its end.
    pub fn new(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// The same, with `input` as its standard input. Its output must be piped.
    pub fn with_input(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // A command may refuse its input before the end.
            scope.spawn(move || drop(stdin.write_all(input)));
            Self::wait(child)
        })
    }

    pub fn wait(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        let stdout = String::from_utf8_lossy(&self.stdout);
        assert_eq!(self.status, status, "{stdout:.4000}{}", self.stderr);
        self
    }

    /// Asserts that standard error has `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} in {}", self.stderr);
        self
    }

    /// Asserts that `check` has a finding with all of `words`, in its own line or its fix's.
    #[track_caller]
    pub fn has(self, level: &str, topic: &str, words: &[&str]) -> Self {
        let findings = self.text().replace("\n ", " ");
        let found = findings.lines().any(|line| {
            line.starts_with(&format!("{level:6}{topic}"))
                && words.iter().all(|word| line.contains(word))
        });
        assert!(found, "{level} {topic} {words:?} in\n{}", self.text());
        self
    }

    /// Standard output.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn lines(&self) -> Vec<&str> {
        self.text().lines().collect()
    }

    /// The second column of `verify`, after checking the first.
    pub fn verdicts(&self) -> Vec<&str> {
        let verdict = |(number, line): (u64, _)| {
            let mut columns = str::split(line, '\t');
            assert_eq!(columns.next(), Some(&*number.to_string()));
            columns.next().unwrap()
        };
        (1..).zip(self.lines()).map(verdict).collect()
    }
}

/// A running `sigverifyd sink`.
pub struct Sink {
    pub child: Child,
    pub address: SocketAddr,
    stderr: BufReader<ChildStderr>,
}

impl Sink {
    /// `scheme` is `udp` or `quic`. The sink ends by itself if the test fails.
    pub fn start(scheme: &str, flags: &[&str]) -> Self {
        let words = format!("sink --listen {scheme}://127.0.0.1:0 --json --duration 60s");
        let mut child = sigverifyd(&words).args(flags).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut line = String::new();
        stderr.read_line(&mut line).unwrap();
        let address = line.strip_prefix(&format!("listening on {scheme}://"));
        Self {
            address: address.expect(&line).trim().parse().unwrap(),
            child,
            stderr,
        }
    }

    pub fn finish(mut self) -> Ran {
        let mut ran = Ran::wait(self.child);
        self.stderr.read_to_string(&mut ran.stderr).unwrap();
        ran
    }
}

/// Asserts that Prometheus's own linter accepts a metrics page.
#[track_caller]
pub fn assert_promtool_accepts(page: &str) {
    if have_program("promtool") {
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]);
        promtool.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ran::with_input(&mut promtool, page.as_bytes()).exits(0);
    }
}
