//! The guard's flags.

use std::fmt::Display;
use std::net::{SocketAddr, SocketAddrV4};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::commands::remote::node::Service;
use crate::config::PublicKey;

const NO_FLAGS: &str = "the guard needs --ledger, and --redirect-tpu or --advertise-tpu; \
    `sigverifyd setup --ledger FOLDER` writes them to /etc/sigverifyd/guard.env";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The validator's ledger folder, which holds its admin socket
    #[arg(long, value_name = "FOLDER")]
    ledger: Option<PathBuf>,
    /// Where the daemon serves its metrics
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9464")]
    pub metrics: String,

    /// On one host: steer new connections from the validator's QUIC TPU port to the daemon's,
    /// like 8009=9009
    #[arg(
        long,
        value_name = "PORT=DAEMON_PORT",
        conflicts_with = "advertise_tpu"
    )]
    redirect_tpu: Option<Pair<NonZeroU16>>,
    /// Likewise for its QUIC forwards port
    #[arg(
        long,
        value_name = "PORT=DAEMON_PORT",
        conflicts_with = "advertise_tpu"
    )]
    redirect_forwards: Option<Pair<NonZeroU16>>,
    /// Also cut off the senders that are connected to the validator, so that they reconnect
    /// through the daemon. Each loses up to 30 s of transactions
    #[arg(long, conflicts_with = "advertise_tpu")]
    pub redirect_connected: bool,

    /// On two hosts: advertise the daemon's public address in place of the validator's QUIC
    /// TPU address, like 203.0.113.2:8009=203.0.113.10:9009
    #[arg(long, value_name = "ADDRESS=DAEMON_ADDRESS")]
    advertise_tpu: Option<Pair<SocketAddrV4>>,
    /// Likewise for its QUIC forwards address
    #[arg(
        long,
        value_name = "ADDRESS=DAEMON_ADDRESS",
        conflicts_with = "redirect_tpu"
    )]
    advertise_forwards: Option<Pair<SocketAddrV4>>,

    /// Staked-nodes overrides of yours, to load besides those of the validator's own flag
    #[arg(long, value_name = "FILE")]
    pub overrides: Option<PathBuf>,
    /// A file to keep equal to your overrides, for a daemon that may not read the originals
    #[arg(long, value_name = "FILE")]
    pub copy_overrides_to: Option<PathBuf>,
    /// The daemon's stake [default: 0.4% of all stake]
    #[arg(long, value_name = "LAMPORTS")]
    pub stake: Option<u64>,
    /// Give stake to this identity only, instead of the one that the daemon reports
    #[arg(long, value_name = "PUBLIC_KEY")]
    pub daemon_key: Option<PublicKey>,
    /// Where the guard keeps its files. The validator must be able to read them
    #[arg(long, value_name = "FOLDER", default_value = "/run/sigverifyd-guard")]
    pub state_dir: PathBuf,
}

/// One of the validator's ports or addresses, and the daemon's that stands in for it.
#[derive(Clone, Copy)]
struct Pair<T> {
    validator: T,
    daemon: T,
}

impl<T: FromStr<Err: Display> + PartialEq> FromStr for Pair<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let halves = text.split_once('=');
        let (validator, daemon) = halves.ok_or("write the validator's, `=`, and the daemon's")?;
        let parse = |half: &str| half.parse().map_err(|error| format!("{error}"));
        let (validator, daemon) = (parse(validator)?, parse(daemon)?);
        if validator == daemon {
            Err("the validator's and the daemon's must differ".into())
        } else {
            Ok(Self { validator, daemon })
        }
    }
}

/// Where senders reach a service directly, and where they reach it through the daemon.
/// A redirect concerns ports only, so its IP addresses are unspecified.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub(crate) struct Route {
    pub service: Service,
    pub validator: SocketAddr,
    pub daemon: SocketAddr,
}

impl Route {
    pub(crate) fn is_redirect(&self) -> bool {
        self.daemon.ip().is_unspecified()
    }
}

impl Args {
    pub(crate) fn ledger(&self) -> anyhow::Result<&Path> {
        self.ledger.as_deref().context(NO_FLAGS)
    }

    /// The routes, with the TPU's first.
    pub(crate) fn routes(&self) -> anyhow::Result<Vec<Route>> {
        ensure!(
            self.redirect_tpu.is_some() || self.advertise_tpu.is_some(),
            NO_FLAGS
        );
        let mut routes = Vec::new();
        for (service, ports, addresses) in [
            (Service::Tpu, self.redirect_tpu, self.advertise_tpu),
            (
                Service::Forwards,
                self.redirect_forwards,
                self.advertise_forwards,
            ),
        ] {
            let anywhere = |port: NonZeroU16| SocketAddr::from(([0; 4], port.get()));
            let (validator, daemon) = match (ports, addresses) {
                (Some(pair), _) => (anywhere(pair.validator), anywhere(pair.daemon)),
                (_, Some(pair)) => (reachable(pair.validator)?, reachable(pair.daemon)?),
                _ => continue,
            };
            routes.push(Route {
                service,
                validator,
                daemon,
            });
        }
        if let [tpu, forwards] = routes[..] {
            let shared = |address| [forwards.validator, forwards.daemon].contains(&address);
            ensure!(
                !shared(tpu.validator) && !shared(tpu.daemon),
                "the TPU and forwards need ports of their own, at the validator and at the daemon"
            );
        }
        Ok(routes)
    }
}

fn reachable(address: SocketAddrV4) -> anyhow::Result<SocketAddr> {
    if address.ip().is_unspecified() || address.port() == 0 {
        Err(anyhow!(
            "nobody can send to {address}; give a public address and its port"
        ))
    } else {
        Ok(address.into())
    }
}
