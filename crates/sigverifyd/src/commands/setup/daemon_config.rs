//! The text of `sigverifyd.toml`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{self, Path};

use anyhow::{Context, ensure};
use sigverify_quic::Identity;

use super::args::UNIT_IDENTITY;
use super::{Args, Validator, cpus, warn};
use crate::commands::remote::node::is_local;
use crate::config::Config;
use crate::config::stakes::Overrides;

/// Beside a validator, the daemon gets a worker for this many free CPUs.
const CPUS_PER_WORKER: usize = 8;

pub fn text(args: &Args, validator: &Validator) -> anyhow::Result<String> {
    let [listen_tpu, listen_forwards] = args.daemon_ports();
    let [to_tpu, to_forwards] = validator.addresses.map(|to| destination(args, to));
    let threads = match validator.pid {
        Some(pid) => threads(pid)?,
        None => String::new(),
    };
    let after_scheme = validator.rpc_url.split_once("//").unwrap_or_default().1;
    if after_scheme.trim_end_matches('/').contains(['/', '?', '@']) {
        warn("if --rpc holds a token, hide the file from other users: docs/reference/security.md");
    }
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
        overrides = overrides(args, validator)?,
    );
    // The parser's error would quote the line, and so perhaps a token.
    let config = toml::from_str::<Config>(&text).ok();
    let config = config.context("a path or the URL has a character that TOML does not allow")?;
    config.validate()?;
    Ok(text)
}

/// Whether a file says anything but the defaults, as the package's own does not.
pub fn has_settings(text: &str) -> bool {
    let defaults = Config::default();
    !toml::from_str::<Config>(text).is_ok_and(|mut config| {
        config.forward.take_if(|urls| urls == defaults.forward());
        config == defaults
    })
}

/// Behind NAT, a packet to the host's public address would come back in from outside, and
/// be redirected to the daemon again.
fn destination(args: &Args, advertised: SocketAddr) -> SocketAddr {
    match args.is_one_host() && !is_local(advertised.ip()) {
        true => (Ipv4Addr::LOCALHOST, advertised.port()).into(),
        false => advertised,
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

fn threads(validator_pid: u32) -> anyhow::Result<String> {
    let free = cpus::free(validator_pid)?;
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

fn overrides(args: &Args, validator: &Validator) -> anyhow::Result<String> {
    let Some(file) = &validator.overrides else {
        return Ok(String::new());
    };
    Overrides::read(file)?;
    // The unit hides home folders and the ledger, and a file that it can't read stops the start.
    if !file.starts_with(path::absolute(&args.config_dir)?) {
        warn(format_args!(
            "the daemon may not be able to read {file:?}, so those peers get no stake from it; move \
             the file into {:?}, and give it as --overrides",
            args.config_dir
        ));
        return Ok(String::new());
    }
    Ok(format!("overrides = {}\n", quoted_path(file)?))
}

fn quoted_path(path: &Path) -> anyhow::Result<String> {
    let text = path.to_str().context(format!("{path:?} is not UTF-8"))?;
    Ok(quoted(text))
}

/// TOML's basic strings have JSON's escapes.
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
