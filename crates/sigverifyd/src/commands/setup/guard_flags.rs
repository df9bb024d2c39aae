//! The text of `guard.env`.

use std::path::{self, Path};

use anyhow::Context;
use sigverify_quic::Identity;

use super::{Args, Validator};
use crate::commands::remote::scraper::Scraper;
use crate::config::PublicKey;
use crate::config::stakes::Overrides;

pub fn text(args: &Args, ledger: &Path, validator: &Validator) -> anyhow::Result<String> {
    let mut flags = format!("--ledger {} --metrics {}", word(ledger)?, args.metrics);
    let routes = validator.addresses.iter().zip(args.daemon_ports());
    for (service, (own, port)) in ["tpu", "forwards"].iter().zip(routes) {
        flags += &match args.advertise {
            Some(daemon) => format!(" --advertise-{service} {own}={daemon}:{port}"),
            None => format!(" --redirect-{service} {}={port}", own.port()),
        };
    }
    if let Some(key) = daemon_key(args)? {
        flags += &format!(" --daemon-key {key}");
    }
    if let Some(file) = &validator.overrides {
        Overrides::read(file)?;
        flags += &format!(" --overrides {}", word(file)?);
    }
    Ok(format!(
        "# Written by `sigverifyd setup`. `sigverifyd guard --help` explains the flags.\n\
         GUARD_ARGS=\"{flags}\"\n"
    ))
}

/// Whether a file has anything but comments, as the package's own does not.
pub fn has_settings(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim);
    lines.any(|line| !line.is_empty() && !line.starts_with('#'))
}

/// With the key in its flags, the guard gives no stake to another host that answers in the
/// daemon's place. On one host there is no key before the daemon's first start.
fn daemon_key(args: &Args) -> anyhow::Result<Option<PublicKey>> {
    if args.is_one_host() {
        let identity = Identity::read(&args.identity).ok();
        return Ok(identity.map(|identity| PublicKey(identity.public_key())));
    }
    let page = Scraper::new(&args.metrics.to_string())?.read();
    let key = page.and_then(|page| page.identity()).with_context(|| {
        format!(
            "cannot ask the daemon at {} for its identity, so set up and start that first, and \
             let this host reach its metrics",
            args.metrics
        )
    })?;
    Ok(Some(key))
}

/// systemd splits the variable at spaces, and interprets quotes and backslashes.
fn word(path: &Path) -> anyhow::Result<String> {
    let path = path::absolute(path)?;
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+,:@=".contains(c);
    let text = path.to_str().filter(|text| text.chars().all(is_plain));
    text.map(String::from).with_context(|| {
        format!("guard.env cannot hold the path {path:?}; give a symlink with a plainer name")
    })
}
