//! A validator's own QUIC ports, on its host, when no RPC lists them.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use anyhow::Context;
use procfs_core::net::UdpNetEntries;
use procfs_core::{ExplicitSystemInfo, FromReadSI};

use super::admin::ContactInfo;

/// The validator's TPU and forwards addresses. Agave binds the first free ports of its range in the
/// order TVU, TPU, forwards and votes, and its admin socket names the first and the last of those.
pub(crate) fn own_addresses(pid: u32, contact: &ContactInfo) -> anyhow::Result<[SocketAddr; 2]> {
    let process = fs::metadata(format!("/proc/{pid}"));
    let user = process.context("its process is out of sight")?.uid();
    let system = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 0,
        page_size: 0,
        is_little_endian: cfg!(target_endian = "little"),
    };
    let sockets = UdpNetEntries::from_file(format!("/proc/{pid}/net/udp"), &system)?.0;
    let is_between = |port: &u16| {
        contact.tvu.port() < *port
            && *port < contact.tpu_vote.port()
            && *port != contact.gossip.port()
    };
    let owned = sockets.iter().filter(|socket| socket.uid == user);
    let ports = owned.map(|socket| socket.local_address.port());
    let ports: BTreeSet<u16> = ports.filter(is_between).collect();
    let ports = <[u16; 2]>::try_from(ports.into_iter().collect::<Vec<_>>());
    let ports = ports
        .ok()
        .context("it does not have just two sockets between its TVU and vote ports")?;
    Ok(ports.map(|port| (contact.gossip.ip(), port).into()))
}
