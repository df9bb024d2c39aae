//! The text of `sigverifyd.toml`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{self, Path};

use anyhow::{Context, ensure};
use sigverify_quic::Identity;

use super::args::UNIT_IDENTITY;
use super::{Args, Validator, cpus, warn};
use crate::commands::remote::node::{Service, is_local};
use crate::config::stakes::SAVED_STAKES;
use crate::config::{AgaveVersion, Config};

/// Beside a validator, the daemon gets a worker for this many free CPUs.
const CPUS_PER_WORKER: usize = 8;

pub(crate) fn text(args: &Args, validator: &Validator) -> anyhow::Result<String> {
    let [listen_tpu, listen_forwards] = args.daemon_ports();
    let [to_tpu, to_forwards] = validator.addresses.map(|to| destination(args, to));
    let threads = match validator.pid {
        Some(pid) => threads(pid, validator.flags.poh_cpu())?,
        None => String::new(),
    };
    let [tpu, forwards] = Service::ALL.map(|service| validator.limits(service));
    let forward_unstaked = if validator.flags.passes_staked_traffic_on() {
        format!(
            "# The validator passes on to the next leaders what staked peers send to its TPU port,\n\
             # and the daemon is such a peer. It passes on nothing from its forwards port.\n\
             forward_unstaked = [\"quic://{to_forwards}\"]\n"
        )
    } else {
        String::new()
    };
    let overrides = match &validator.overrides {
        Some(overrides) => format!("overrides = {}\n", quoted_path(&overrides.for_daemon)?),
        None => String::new(),
    };
    let text = format!(
        include_str!("sigverifyd.toml.in"),
        validator = validator.identity,
        listen_tpu = format!("quic://0.0.0.0:{listen_tpu}"),
        listen_forwards = format!("quic://0.0.0.0:{listen_forwards}"),
        to_tpu = format!("quic://{to_tpu}"),
        to_forwards = format!("quic://{to_forwards}"),
        metrics = args.metrics,
        identity = identity(&args.identity, validator)?,
        threads = threads,
        rpc = quoted(&validator.rpc_url),
        save = quoted_path(&path::absolute(&args.identity)?.with_file_name(SAVED_STAKES))?,
        threshold = validator.flags.stake_threshold(),
        overrides = overrides,
        chain_rpc = chain_rpc(validator),
        unstaked_rate = unstaked_rate(validator),
        staked_connections = tpu.staked_connections,
        unstaked_connections = tpu.unstaked_connections,
        per_staked_peer = tpu.connections_per_staked_peer,
        per_unstaked_peer = tpu.connections_per_unstaked_peer,
        per_minute = tpu.connections_per_minute,
        forwards_staked_connections = forwards.staked_connections,
        forwards_unstaked_connections = forwards.unstaked_connections,
        forward_unstaked = forward_unstaked,
    );
    // The parser's error is dropped, since it would quote the line, and so perhaps a token.
    let config = toml::from_str::<Config>(&text).ok();
    let config = config.context("a path or the URL has a character that TOML does not allow")?;
    config.validate()?;
    Ok(text)
}

/// The line for `chain.rpc`. Only the validator's own node is chosen without asking, since the
/// rules make many calls, which may cost money.
fn chain_rpc(validator: &Validator) -> String {
    match &validator.own_rpc_url {
        Some(url) => format!("rpc = {}", quoted(url)),
        None => {
            "# They are off, since no RPC of the validator's own was found. Any node will do.\n\
                 #rpc = \"http://127.0.0.1:8899\""
                .into()
        }
    }
}

/// The line for `quic.unstaked_rate`. If it is unset, the rate follows the version of `stakes.rpc`,
/// and so the validator's upgrades.
fn unstaked_rate(validator: &Validator) -> String {
    match validator.version.map(AgaveVersion::unstaked_rate) {
        Some(rate) if !validator.serves_rpc => format!("unstaked_rate = {rate}"),
        Some(rate) => {
            format!("# Unset, this follows the validator's version.\n#unstaked_rate = {rate}")
        }
        None => "# unstaked_rate follows the version of stakes.rpc.".into(),
    }
}

/// Providers put tokens in any part of a URL, even in the host's name, so only a bare IP address
/// and port is safe.
pub(crate) fn may_hold_token(url: &str) -> bool {
    let after_scheme = url.split_once("//").unwrap_or_default().1;
    after_scheme
        .trim_end_matches('/')
        .parse::<SocketAddr>()
        .is_err()
}

/// Whether a file says anything but the defaults, as the package's own does not.
pub(crate) fn has_settings(text: &str) -> bool {
    let defaults = Config::default();
    !toml::from_str::<Config>(text).is_ok_and(|mut config| {
        config.forward.take_if(|urls| urls == defaults.forward());
        config == defaults
    })
}

/// Where the daemon forwards to, which is loopback if this host lacks the advertised address.
/// Behind NAT, a packet to the host's public address would come back in from outside, and be
/// redirected to the daemon again.
fn destination(args: &Args, advertised: SocketAddr) -> SocketAddr {
    if args.is_one_host() && !is_local(advertised.ip()) {
        (Ipv4Addr::LOCALHOST, advertised.port()).into()
    } else {
        advertised
    }
}

fn identity(file: &Path, validator: &Validator) -> anyhow::Result<String> {
    match Identity::read(file) {
        Ok(identity) => ensure!(
            identity.public_key() != validator.identity.0,
            "{file:?} is the validator's own key, which a public-facing daemon must not hold; \
             leave out --identity"
        ),
        Err(_) if file == Path::new(UNIT_IDENTITY) => {}
        Err(error) => warn(format_args!("{error}; `sigverifyd identity new` makes one")),
    }
    quoted_path(&path::absolute(file)?)
}

fn threads(validator_pid: u32, poh_cpu: usize) -> anyhow::Result<String> {
    let free = cpus::free(validator_pid, poh_cpu)?;
    let mut table = String::from(
        "\n# The validator's threads share these CPUs, so the daemon's are not pinned. The cores\n\
         # that it has pinned threads to, proof of history's among them, are left out.\n\
         [threads]\npin = false\n",
    );
    if free.is_empty() {
        warn("this host has no core to spare, so the daemon may slow proof of history down");
    } else {
        table += &format!("cores = \"{free}\"\n");
    }
    let workers = free.len().div_ceil(CPUS_PER_WORKER).max(1);
    Ok(table + &format!("workers = {workers}\n"))
}

fn quoted_path(path: &Path) -> anyhow::Result<String> {
    let text = path.to_str().context(format!("{path:?} is not UTF-8"))?;
    Ok(quoted(text))
}

/// Quotes a string for TOML, whose basic strings have JSON's escapes.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_packaged_file_counts_as_unedited() {
        let packaged = include_str!("../../../../../config/sigverifyd.toml");
        assert!(!has_settings(packaged));
        assert!(has_settings(&packaged.replace("pin = true", "pin = false")));
        assert!(has_settings("half a lin"));
    }
}
