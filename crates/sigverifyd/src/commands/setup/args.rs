//! The flags of `setup`.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use anyhow::ensure;

use super::warn;
use crate::config::PublicKey;

/// The systemd unit makes this file at its first start.
pub(crate) const UNIT_IDENTITY: &str = "/var/lib/sigverifyd/identity.json";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The validator's ledger folder. Give it on the validator's host, and only there
    #[arg(long, value_name = "FOLDER", required_unless_present = "advertise")]
    pub ledger: Option<PathBuf>,
    /// The RPC to ask for ports and stakes [default: the validator's own]
    ///
    /// If the validator has none, give any full RPC node of its cluster.
    #[arg(long, value_name = "URL", required_unless_present = "ledger")]
    pub rpc: Option<String>,
    /// The validator's identity, if --rpc is another node's and there is no --ledger
    #[arg(long, value_name = "PUBLIC_KEY", conflicts_with = "ledger")]
    pub validator: Option<PublicKey>,

    /// For two hosts: the public address of the daemon's host
    #[arg(long, value_name = "IP", requires = "metrics")]
    pub advertise: Option<Ipv4Addr>,
    /// Where the daemon serves its metrics. For two hosts, a private address that the
    /// validator's host can reach
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9464")]
    pub metrics: SocketAddr,
    /// The daemon's TPU port. Its forwards port is the next one
    #[arg(long, default_value_t = 9009, value_parser = clap::value_parser!(u16).range(1..65535))]
    port: u16,

    /// The validator's own QUIC TPU address, if it advertises another at present
    #[arg(long, value_name = "IP:PORT", requires = "tpu_forwards")]
    pub tpu: Option<SocketAddrV4>,
    /// Likewise its own QUIC forwards address
    #[arg(long, value_name = "IP:PORT", requires = "tpu")]
    pub tpu_forwards: Option<SocketAddrV4>,

    /// Staked-nodes overrides of yours, for the guard to keep and the daemon to honour. Those
    /// of the validator's own flag are found by themselves on its host
    #[arg(long, value_name = "FILE")]
    pub overrides: Option<PathBuf>,
    /// The daemon's own keypair file. The systemd unit makes the default one
    #[arg(long, value_name = "FILE", default_value = UNIT_IDENTITY)]
    pub identity: PathBuf,

    /// Where to write sigverifyd.toml and guard.env
    #[arg(long, value_name = "FOLDER", default_value = "/etc/sigverifyd")]
    pub config_dir: PathBuf,
    /// Replace files that already have settings. The old ones are kept beside them
    #[arg(long)]
    pub replace: bool,
    /// Print the files instead of writing them
    #[arg(long, conflicts_with = "replace")]
    pub print: bool,

    /// Without --ledger: the validator's --tpu-max-* and --staked-nodes-overrides flags, after `--`
    #[arg(last = true, value_name = "VALIDATOR_FLAGS", conflicts_with = "ledger")]
    pub validator_flags: Vec<OsString>,
}

impl Args {
    /// Refuses addresses that would leave the validator unreachable, or the guard blind.
    pub(crate) fn check_addresses(&self) -> anyhow::Result<()> {
        let (host, port) = (self.metrics.ip(), self.metrics.port());
        ensure!(
            !host.is_unspecified() && port != 0,
            "the guard cannot connect to --metrics {}; give one address and a fixed port",
            self.metrics
        );
        if let Some(ip) = self.advertise {
            ensure!(
                !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast()),
                "nobody can send to --advertise {ip}; give the public address of the daemon's host"
            );
        }
        if matches!(host, IpAddr::V4(ip) if !ip.is_private() && !ip.is_loopback()) {
            warn("--metrics is not a private address; let only the validator's host reach it");
        }
        Ok(())
    }

    pub(crate) fn is_one_host(&self) -> bool {
        self.advertise.is_none()
    }

    /// Whether the daemon is to run on this host.
    pub(crate) fn runs_daemon(&self) -> bool {
        self.is_one_host() || self.ledger.is_none()
    }

    /// Its TPU port and its forwards port.
    pub(crate) fn daemon_ports(&self) -> [u16; 2] {
        [self.port, self.port + 1]
    }

    /// Where the daemon gets overrides whose own files it may not read. The guard's unit
    /// names this file too.
    pub(crate) fn overrides_copy(&self) -> PathBuf {
        self.config_dir.join("overrides-copy.yml")
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.config_dir.join("sigverifyd.toml")
    }
}
