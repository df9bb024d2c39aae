//! The addresses that a validator advertises in gossip, from `getClusterNodes`.

use std::fmt;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sigverify_stakes::Rpc;

use crate::config::{AgaveVersion, PublicKey};

/// The validator's two QUIC services for ordinary transactions.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Service {
    Tpu,
    Forwards,
}

impl Service {
    pub(crate) const ALL: [Self; 2] = [Self::Tpu, Self::Forwards];
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tpu => "TPU",
            Self::Forwards => "forwards",
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Node {
    pubkey: String,
    pub gossip: Option<SocketAddr>,
    tvu: Option<SocketAddr>,
    tpu_quic: Option<SocketAddr>,
    tpu_forwards_quic: Option<SocketAddr>,
    /// The UDP vote address. The QUIC vote port is not in the reply.
    pub tpu_vote: Option<SocketAddr>,
    serve_repair: Option<SocketAddr>,
    /// The name of its software, such as `Agave`. It is text from outside.
    pub client_id: Option<String>,
    version: Option<String>,
}

impl Node {
    /// Looks a validator up with `getClusterNodes`. Agave serves that only with `--full-rpc-api`,
    /// but any node of the cluster can answer.
    pub(crate) fn fetch(rpc: &Rpc, identity: &str) -> anyhow::Result<Self> {
        let nodes: Vec<Self> = rpc.call("getClusterNodes", json!([]))?;
        let node = nodes.into_iter().find(|node| node.pubkey == identity);
        node.context("it does not list the validator; is that running, and in the same cluster?")
    }

    pub(crate) fn advertised(&self, service: Service) -> anyhow::Result<SocketAddr> {
        let address = match service {
            Service::Tpu => self.tpu_quic,
            Service::Forwards => self.tpu_forwards_quic,
        };
        address.with_context(|| format!("the validator advertises no {service} address"))
    }

    pub(crate) fn version(&self) -> Option<AgaveVersion> {
        AgaveVersion::parse(self.version.as_ref()?)
    }

    /// Whether its name says that it takes its transactions from BAM, and so discards its TPU's.
    pub(crate) fn uses_bam(&self) -> bool {
        let name = self.client_id.as_deref().unwrap_or_default();
        name.to_ascii_lowercase().contains("bam")
    }

    /// The name of the service on `port`, if it is one that takes no ordinary transactions.
    pub(crate) fn other_service(&self, port: u16) -> Option<&'static str> {
        let others = [
            ("gossip", self.gossip),
            ("TVU", self.tvu),
            ("vote", self.tpu_vote),
            ("repair", self.serve_repair),
        ];
        let mut others = others.into_iter();
        let found = others.find(|(_, address)| address.is_some_and(|at| at.port() == port));
        found.map(|(name, _)| name)
    }

    /// Whether `ip` differs from the address that the validator gossips from.
    pub(crate) fn is_elsewhere(&self, ip: IpAddr) -> bool {
        self.gossip.is_some_and(|gossip| gossip.ip() != ip)
    }
}

/// The identity of the node that serves `rpc`.
pub(crate) fn identity(rpc: &Rpc) -> anyhow::Result<PublicKey> {
    #[derive(Deserialize)]
    struct Reply {
        identity: String,
    }

    let reply: Reply = rpc.call("getIdentity", json!([]))?;
    reply
        .identity
        .parse()
        .ok()
        .context("the reply to getIdentity has a malformed key")
}

/// Whether `ip` is one of this host's addresses.
pub(crate) fn is_local(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}
