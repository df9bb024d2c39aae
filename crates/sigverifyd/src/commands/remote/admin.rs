//! Agave's admin socket: JSON-RPC 2.0 over a Unix stream, with a line for each reply.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use socket2::{Domain, SockAddr, Socket, Type};

use super::node::Service;

const TIMEOUT: Duration = Duration::from_secs(1);

/// The longest reply that is asked for is under 1 KiB.
const MAX_REPLY: usize = 64 << 10;

pub(crate) struct Admin {
    path: PathBuf,
    address: SockAddr,
}

/// The part of `contactInfo` that can be relied on.
#[derive(Deserialize, PartialEq)]
pub(crate) struct ContactInfo {
    pub id: String,
    pub gossip: SocketAddr,
    pub tvu: SocketAddr,
    /// The advertised TPU address, from Agave 4.4 on.
    pub tpu_quic: Option<SocketAddr>,
    pub tpu_vote: SocketAddr,
    pub serve_repair: SocketAddr,
}

impl Admin {
    pub(crate) fn new(ledger: &Path) -> anyhow::Result<Self> {
        let path = ledger.join("admin.rpc");
        let address = SockAddr::unix(&path).with_context(|| {
            format!("cannot use {path:?} as a socket; give --ledger a shorter path, or a symlink")
        })?;
        Ok(Self { path, address })
    }

    /// A value that is different after each start of the validator.
    pub(crate) fn start_time(&self) -> anyhow::Result<Value> {
        self.call("startTime", json!([]))
    }

    pub(crate) fn has_started(&self) -> anyhow::Result<bool> {
        Ok(self.call::<Value>("startProgress", json!([]))? == "Running")
    }

    pub(crate) fn pid(&self) -> anyhow::Result<u32> {
        self.call("pid", json!([]))
    }

    pub(crate) fn contact_info(&self) -> anyhow::Result<ContactInfo> {
        self.call("contactInfo", json!([]))
    }

    /// Where this host reaches the validator's RPC, if it serves one.
    pub(crate) fn rpc_url(&self) -> anyhow::Result<Option<String>> {
        let address: Option<SocketAddr> = self.call("rpcAddress", json!([]))?;
        Ok(address.map(|mut address| {
            if address.ip().is_unspecified() {
                address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            format!("http://{address}")
        }))
    }

    /// Replaces all of the validator's overrides with those in `file`.
    pub(crate) fn load_overrides(&self, file: &Path) -> anyhow::Result<()> {
        let loaded = self.call("setStakedNodesOverrides", json!([file.to_string_lossy()]));
        loaded.with_context(|| {
            format!("the validator did not load {file:?}, which it must be able to read")
        })
    }

    pub(crate) fn advertise(&self, service: Service, address: SocketAddr) -> anyhow::Result<()> {
        let method = match service {
            Service::Tpu => "setPublicTpuAddress",
            Service::Forwards => "setPublicTpuForwardsAddress",
        };
        // Gossip may ignore a change that has the same millisecond as the last one.
        std::thread::sleep(Duration::from_millis(2));
        self.call(method, json!([address]))
    }

    /// Fails if every user may open the socket. It has no authentication, so its mode is all that
    /// keeps the daemon's user out.
    pub(crate) fn ensure_private(&self) -> anyhow::Result<()> {
        let writable = |file: fs::Metadata| file.permissions().mode() & 0o002 != 0;
        ensure!(
            !fs::metadata(&self.path).is_ok_and(writable),
            "every user can open {:?}, and so can the daemon; run `chmod o-w` on it",
            self.path
        );
        Ok(())
    }

    /// Whether no process listens on the socket.
    pub(crate) fn is_closed(&self) -> bool {
        let kind = self.connect().err().map(|error| error.kind());
        matches!(
            kind,
            Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused)
        )
    }

    fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> anyhow::Result<T> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let line = self
            .exchange(format!("{request}\n").as_bytes())
            .map_err(|error| {
                let advice = match error.kind() {
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                        "; is the validator running, and is --ledger its ledger?"
                    }
                    ErrorKind::PermissionDenied => "; run this as root or as the validator's user",
                    ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                        "; the validator is not answering"
                    }
                    _ => "",
                };
                anyhow!("cannot use {:?}: {error}{advice}", self.path)
            })?;
        let mut reply: serde_json::Map<_, _> = serde_json::from_slice(&line).unwrap_or_default();
        if let Some(error) = reply.get("error") {
            bail!("{method} failed: {:.200}", error["message"].to_string());
        }
        let result = reply
            .remove("result")
            .and_then(|result| T::deserialize(result).ok());
        result.with_context(|| format!("the reply to {method} is not Agave's"))
    }

    fn connect(&self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This also bounds connect(2), which blocks while the validator's backlog is full.
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.connect(&self.address)?;
        Ok(socket)
    }

    fn exchange(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let deadline = Instant::now() + TIMEOUT;
        let mut socket = self.connect()?;
        socket.write_all(request)?;
        let (mut reply, mut chunk) = (Vec::new(), [0; 4096]);
        while !reply.ends_with(b"\n") && reply.len() < MAX_REPLY {
            let left = deadline.saturating_duration_since(Instant::now());
            // A timeout that rounds to zero would mean no timeout at all.
            if left < Duration::from_millis(1) {
                return Err(ErrorKind::TimedOut.into());
            }
            socket.set_read_timeout(Some(left))?;
            match socket.read(&mut chunk) {
                Ok(0) => break,
                Ok(count) => reply.extend(&chunk[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(reply)
    }
}
