//! Asking a daemon to reload and hearing how that went, which a signal cannot report.
//!
//! The daemon listens on an abstract Unix socket that is named after its process. A
//! connection is the request. The reply is `ok`, or else the cause of the failure.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::net::sockopt::socket_peercred;
use tokio::net::{UnixListener, UnixStream};

const OK: &str = "ok";

/// How long `reload` waits for the reply. This is shorter than the 90 seconds that systemd gives a
/// reload.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

fn address(pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("sigverifyd/{pid}/reload"))
}

/// The daemon's end.
pub(super) struct ReloadSocket(UnixListener);

/// Somebody who waits to hear how a reload went.
pub(super) struct ReloadRequest(UnixStream);

impl ReloadSocket {
    pub(crate) fn bind() -> io::Result<Self> {
        let listener = net::UnixListener::bind_addr(&address(std::process::id())?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    /// Waits for a request from a user who could also have sent SIGHUP.
    pub(crate) async fn request(&self) -> ReloadRequest {
        let allowed = [0, rustix::process::geteuid().as_raw()];
        loop {
            match self.0.accept().await {
                Ok((stream, _))
                    if stream
                        .peer_cred()
                        .is_ok_and(|peer| allowed.contains(&peer.uid())) =>
                {
                    return ReloadRequest(stream);
                }
                Ok((stream, _)) => {
                    ReloadRequest(stream)
                        .reply(Err("only root and the daemon's own user may reload it"))
                        .await
                }
                // There are probably no file descriptors left, so wait for some to be freed.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl ReloadRequest {
    pub(crate) async fn reply(self, result: Result<(), &str>) {
        // One write is enough, since a new socket has room for the reply. An error is ignored,
        // since a client that has left needs no reply.
        if self.0.writable().await.is_ok() {
            let _ = self.0.try_write(result.err().unwrap_or(OK).as_bytes());
        }
    }
}

/// Asks the daemon with this process ID to reload. The inner error is the daemon's reason for
/// refusing.
pub(crate) fn request_reload(pid: u32) -> anyhow::Result<Result<(), String>> {
    let stream = net::UnixStream::connect_addr(&address(pid)?).with_context(|| {
        format!("process {pid} is not a running sigverifyd in this network namespace")
    })?;
    ensure!(
        socket_peercred(&stream)?.pid.as_raw_pid().cast_unsigned() == pid,
        "another process holds the daemon's socket; send it SIGHUP instead"
    );
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    let mut reply = String::new();
    (&stream)
        .read_to_string(&mut reply)
        .context("the daemon did not reply; see its log")?;
    ensure!(!reply.is_empty(), "the daemon stopped before it replied");
    Ok(if reply == OK { Ok(()) } else { Err(reply) })
}
