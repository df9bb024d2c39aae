//! The text of `guard.env`.

use std::path::{self, Path};

use anyhow::{Context, ensure};
use sigverify_quic::Identity;

use super::{Args, Validator};
use crate::commands::output::printable;
use crate::commands::remote::node::Service;
use crate::commands::remote::scraper::Scraper;
use crate::config::PublicKey;
use crate::observe::status_page::StatusPage;

pub(crate) fn text(args: &Args, ledger: &Path, validator: &Validator) -> anyhow::Result<String> {
    let mut flags = format!("--ledger {} --metrics {}", word(ledger)?, args.metrics);
    let routes = validator.addresses.iter().zip(args.daemon_ports());
    for (service, (own, port)) in ["tpu", "forwards"].iter().zip(routes) {
        flags += &match args.advertise {
            Some(daemon) => format!(" --advertise-{service} {own}={daemon}:{port}"),
            None => format!(" --redirect-{service} {}={port}", own.port()),
        };
    }
    if let Some(key) = daemon_key(args, validator)? {
        flags += &format!(" --daemon-key {key}");
    }
    if let Some(overrides) = &validator.overrides {
        if let Some(file) = &overrides.for_guard {
            flags += &format!(" --overrides {}", word(file)?);
        }
        if overrides.copy.is_some() && args.is_one_host() {
            flags += &format!(" --copy-overrides-to {}", word(&overrides.for_daemon)?);
        }
    }
    Ok(format!(
        "# Written by `sigverifyd setup`. `sigverifyd guard --help` explains the flags.\n\
         GUARD_ARGS=\"{flags}\"\n"
    ))
}

/// Whether a file has anything but comments, as the package's own does not.
pub(crate) fn has_settings(text: &str) -> bool {
    let mut lines = text.split(['\n', '\r']).map(str::trim);
    lines.any(|line| !line.is_empty() && !line.starts_with('#'))
}

/// With the key in its flags, the guard gives no stake to another host that answers in the
/// daemon's place. On one host there is no key before the daemon's first start.
fn daemon_key(args: &Args, validator: &Validator) -> anyhow::Result<Option<PublicKey>> {
    if args.is_one_host() {
        let identity = Identity::read(&args.identity).ok();
        return Ok(identity.map(|identity| PublicKey(identity.public_key())));
    }
    let page = Scraper::new(&args.metrics.to_string())?.status();
    let page = page.with_context(|| {
        format!(
            "cannot ask the daemon at {} for its identity, so set up and start that first, and \
             let this host reach its metrics",
            args.metrics
        )
    })?;
    ensure_same_treatment(args, validator, &page)?;
    Ok(Some(page.identity))
}

/// Fails if the daemon would treat senders worse than the validator does. When `setup` ran on the
/// daemon's host, it could not see the validator's flags.
fn ensure_same_treatment(
    args: &Args,
    validator: &Validator,
    daemon: &StatusPage,
) -> anyhow::Result<()> {
    let flags = validator.flags.for_senders();
    let mut fits = daemon.stakes.threshold == validator.flags.stake_threshold();
    for (service, port) in Service::ALL.into_iter().zip(args.daemon_ports()) {
        let Some(listener) = daemon.quic_listener(port) else {
            continue;
        };
        let limits = daemon.listeners[listener].limits;
        fits &= limits.allow_as_many_connections_as(&validator.limits(service));
        if service == Service::Tpu && validator.flags.passes_staked_traffic_on() {
            let tpu = validator.addresses[0].port();
            let mut destinations = daemon
                .destinations
                .iter()
                .filter(|to| to.address.port() == tpu);
            fits &= !destinations.any(|to| to.unstaked_from.contains(&listener));
        }
    }
    ensure!(
        fits || flags.is_empty(),
        "the daemon would not treat senders as this validator does. On the daemon's host, run \
         `setup` again with `--replace -- {}` at the end, and restart the daemon",
        printable(&flags.join(" "))
    );
    Ok(())
}

/// A path as one word of `GUARD_ARGS`. systemd splits that variable at spaces, and interprets
/// quotes and backslashes, so only plain paths are allowed.
fn word(path: &Path) -> anyhow::Result<String> {
    let path = path::absolute(path)?;
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+,:@=".contains(c);
    let text = path.to_str().filter(|text| text.chars().all(is_plain));
    text.map(String::from).with_context(|| {
        format!("guard.env cannot hold the path {path:?}; give a symlink with a plainer name")
    })
}
