//! Telling the service manager how the daemon is, as sd_notify(3) does.
//!
//! The sd-notify crate is not used, because its send blocks while the manager is not reading.

use std::env;
use std::ffi::OsStr;
use std::future::pending;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};
use sigverify_pipeline::Clock;
use sigverify_runtime::Monitor;
use tokio::time::{sleep, timeout};
use tracing::warn;

/// The watchdog is notified this often in its period, so that one or two can be missed.
const NOTIFICATIONS_PER_PERIOD: u32 = 4;

/// How long a message waits for a manager that is not reading.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct ServiceManager {
    socket: Option<(UnixDatagram, SocketAddr)>,
    watchdog: Option<Duration>,
}

impl ServiceManager {
    pub(crate) fn from_env() -> anyhow::Result<Self> {
        let name = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        let socket = name.map(|name| {
            connect(&name).with_context(|| {
                format!("cannot use NOTIFY_SOCKET {name:?}; the unit must allow AF_UNIX")
            })
        });
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let period = number("WATCHDOG_USEC").filter(|&micros| micros > 0 && is_ours);
        Ok(Self {
            socket: socket.transpose()?,
            watchdog: period.map(Duration::from_micros),
        })
    }

    pub(crate) async fn ready(&self, status: &str) {
        self.announce(&format!("READY=1\nSTATUS={status}")).await;
    }

    pub(crate) async fn reloading(&self) {
        let now = clock_gettime(ClockId::Monotonic);
        let micros = now.tv_sec * 1_000_000 + now.tv_nsec / 1_000;
        let message = format!("RELOADING=1\nMONOTONIC_USEC={micros}");
        self.announce(&message).await;
    }

    /// This never waits for the manager, because draining the queues comes first.
    pub(crate) fn stopping(&self) {
        let _ = self.send("STOPPING=1\nSTATUS=Draining");
    }

    /// Feeds the watchdog whenever every packet thread has made progress since it was last fed.
    /// Never returns.
    pub(crate) async fn feed_watchdog(&self, monitor: &Monitor) {
        let Some(period) = self.watchdog else {
            return pending().await;
        };
        let mut fed = 0;
        loop {
            let now = monitor.clock().now();
            if monitor.oldest_heartbeat() > fed && self.send("WATCHDOG=1").is_ok() {
                fed = now;
            }
            sleep(period / NOTIFICATIONS_PER_PERIOD).await;
        }
    }

    async fn announce(&self, message: &str) {
        let send = async {
            loop {
                match self.send(message) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    result => return result,
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        let result = timeout(SEND_TIMEOUT, send).await;
        if let Err(error) = result.unwrap_or_else(|late| Err(late.into())) {
            warn!(%error, "cannot reach the service manager at NOTIFY_SOCKET");
        }
    }

    fn send(&self, message: &str) -> io::Result<()> {
        match &self.socket {
            Some((socket, address)) => socket.send_to_addr(message.as_bytes(), address).map(drop),
            None => Ok(()),
        }
    }
}

fn connect(name: &OsStr) -> io::Result<(UnixDatagram, SocketAddr)> {
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(name),
    }?;
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    Ok((socket, address))
}
