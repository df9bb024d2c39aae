//! What a service manager does to a daemon: reloading it, and handing it sockets.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Daemon, Launch, wait_for};

/// A running daemon, with the configuration file that it reads again.
pub struct Service {
    pub daemon: Daemon,
    file: NamedTempFile,
}

impl Service {
    pub fn start(launch: &Launch) -> Self {
        Self::spawn(launch.command())
    }

    pub fn spawn((command, file): (Command, NamedTempFile)) -> Self {
        let daemon = Daemon::spawn(command);
        Self { daemon, file }
    }

    pub fn file(&self) -> &std::path::Path {
        self.file.path()
    }

    /// Reloads with the file of `launch`; the flags stay as they were.
    #[track_caller]
    pub fn reload(&self, launch: &Launch) {
        self.hang_up(launch, "reloaded");
    }

    /// Asserts that the reload fails, and returns the cause.
    #[track_caller]
    pub fn fail_to_reload(&self, launch: &Launch) -> String {
        let entry = self.hang_up(launch, "cannot reload");
        entry["cause"].as_str().unwrap().to_owned()
    }

    /// Asks for a reload, and doesn't wait for it.
    pub fn begin_reload(&self, launch: &Launch) {
        fs::copy(launch.command().1.path(), self.file.path()).unwrap();
        self.daemon.signal(Signal::HUP);
    }

    #[track_caller]
    fn hang_up(&self, launch: &Launch, expected: &str) -> Value {
        let before = self.daemon.entries("reload").len();
        self.begin_reload(launch);
        let entry = wait_for("the reload", || {
            self.daemon.entries("reload").get(before).cloned()
        });
        assert!(
            entry["message"].as_str().unwrap().contains(expected),
            "{entry}"
        );
        entry
    }
}

/// The line that sets `forward`, which a flag would override.
pub fn forward(urls: &[&dyn ToString]) -> String {
    let urls: Vec<_> = urls.iter().map(|url| url.to_string()).collect();
    format!("forward = {urls:?}")
}

/// The command of `launch`, with one or two sockets as descriptors 3 and 4.
pub fn inheriting(launch: &Launch, sockets: &[&dyn AsFd]) -> (Command, NamedTempFile) {
    let (inner, file) = launch.command();
    let pass = |socket: BorrowedFd| Stdio::from(socket.try_clone_to_owned().unwrap());
    // Safe Rust can set only the standard descriptors, so a shell moves them up.
    let script = r#"export LISTEN_PID=$$; exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#;
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .arg(inner.get_program())
        .args(inner.get_args())
        .env("LISTEN_FDS", sockets.len().to_string())
        .stdin(pass(sockets[0].as_fd()))
        .stdout(
            sockets
                .get(1)
                .map_or(Stdio::null(), |socket| pass(socket.as_fd())),
        );
    (command, file)
}
