//! The process that resets the connections of a daemon that is dead or frozen.
//!
//! It reads packets from anyone, so it cannot be the guard, which holds the validator's admin
//! socket. The guard starts it as a child, and it bars itself from all but a few system calls
//! before it reads the first packet. It can then open no file and no socket.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::process::{Signal, set_parent_process_death_signal};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::{Deserialize, Serialize};
use sigverify_host::EventFd;
use sigverify_quic::{ResetSecret, Sleep};

use super::args::Route;

/// What the guard writes to the child's standard input. The child answers with a line that has
/// its own port for each of the daemon's, or else the reason why it cannot work.
#[derive(Deserialize, Serialize)]
struct Request {
    secret: ResetSecret,
    daemon_ports: Vec<u16>,
}

type Reply = Result<Vec<u16>, String>;

/// The guard's handle on the child.
pub(crate) struct Resetter {
    daemon_ports: Vec<u16>,
    /// `None` until the daemon has answered a report.
    process: Option<anyhow::Result<Process>>,
}

struct Process {
    child: Child,
    secret: ResetSecret,
    ports: Vec<u16>,
}

impl Resetter {
    pub(crate) fn new(routes: &[Route]) -> Self {
        let redirects = routes.iter().filter(|route| route.is_redirect());
        Self {
            daemon_ports: redirects.map(|route| route.daemon.port()).collect(),
            process: None,
        }
    }

    /// The child's port for each route.
    pub(crate) fn ports(&self) -> Option<&[u16]> {
        Some(&self.process.as_ref()?.as_ref().ok()?.ports)
    }

    pub(crate) fn ensure_works(&self) -> anyhow::Result<()> {
        match &self.process {
            Some(Err(error)) => Err(anyhow!(
                "nothing could reset the connections of a dead daemon: {error:#}"
            )),
            _ => Ok(()),
        }
    }

    /// Starts the child, unless it is running with the daemon's present secret.
    pub(crate) fn follow(&mut self, secret: Option<ResetSecret>) {
        let is_current = match &mut self.process {
            Some(Ok(process)) => {
                Some(process.secret) == secret && matches!(process.child.try_wait(), Ok(None))
            }
            _ => self.daemon_ports.is_empty(),
        };
        if !is_current {
            let secret = secret.context("the daemon is not on this host");
            self.process =
                Some(secret.and_then(|secret| Process::spawn(secret, &self.daemon_ports)));
        }
    }
}

impl Process {
    fn spawn(secret: ResetSecret, daemon_ports: &[u16]) -> anyhow::Result<Self> {
        // This path is the running program even after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0("sigverifyd")
            .arg("resetter")
            // The child gets a process group of its own, so that Ctrl-C does not reach it. The
            // guard still needs the child while it stops.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut process = Self {
            child,
            secret,
            ports: Vec::new(),
        };
        let request = Request {
            secret,
            daemon_ports: daemon_ports.into(),
        };
        let stdin = process.child.stdin.take().expect("it is piped");
        serde_json::to_writer(stdin, &request)?;
        let mut line = String::new();
        BufReader::new(process.child.stdout.take().expect("it is piped")).read_line(&mut line)?;
        let reply: Reply = serde_json::from_str(&line).context("its process has ended")?;
        process.ports = reply.map_err(anyhow::Error::msg)?;
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if the child has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The child's side. It runs until the guard ends.
pub(crate) fn run() -> anyhow::Result<ExitCode> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let request = serde_json::from_reader(io::stdin()).context("only the guard runs this")?;
    let (event, mut resetters) = (EventFd::new()?, Vec::new());
    let reply: Reply = start(&request, &mut resetters).map_err(|error| format!("{error:#}"));
    // If the guard died before the parent-death signal was set, this write fails, and so ends the
    // process.
    writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
    if reply.is_err() {
        return Ok(ExitCode::FAILURE);
    }
    loop {
        // Only a packet gives this process anything to do, so the timeout does not matter.
        let mut sleep = Sleep::new(Duration::from_secs(3600));
        for resetter in &mut resetters {
            resetter.step(&mut sleep);
        }
        sleep.run(&event);
    }
}

/// Binds the sockets, installs the seccomp filter, and returns the sockets' ports.
fn start(
    request: &Request,
    resetters: &mut Vec<sigverify_quic::Resetter>,
) -> anyhow::Result<Vec<u16>> {
    let mut ports = Vec::new();
    for &daemon_port in &request.daemon_ports {
        let socket =
            UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).context("cannot bind a UDP port")?;
        ports.push(socket.local_addr()?.port());
        resetters.push(sigverify_quic::Resetter::new(
            socket,
            &request.secret,
            daemon_port,
        )?);
    }
    confine().context("cannot install its seccomp filter")?;
    Ok(ports)
}

/// Makes every system call of this thread fail, but those that serve sockets which are open.
fn confine() -> anyhow::Result<()> {
    let allowed = [
        libc::SYS_recvmmsg,
        libc::SYS_sendmsg,
        libc::SYS_ppoll,
        libc::SYS_timerfd_settime,
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_clock_gettime,
        libc::SYS_getrandom,
        libc::SYS_futex,
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_mremap,
        libc::SYS_munmap,
        libc::SYS_exit,
        libc::SYS_exit_group,
    ];
    let filter = SeccompFilter::new(
        allowed.into_iter().map(|call| (call, Vec::new())).collect(),
        SeccompAction::Errno(libc::EPERM as u32),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    );
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter?)?)?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn once_confined_it_can_open_no_socket_file_or_program() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("admin.rpc");
        let _admin = UnixListener::bind(&path).unwrap();
        let attempts = move || {
            [
                UnixStream::connect(&path).is_ok(),
                File::open("/proc/self/status").is_ok(),
                Command::new("true").status().is_ok(),
            ]
        };
        assert_eq!(attempts(), [true; 3]);
        let confined = std::thread::spawn(move || confine().map(|()| attempts()));
        assert_eq!(confined.join().unwrap().unwrap(), [false; 3]);
    }
}
