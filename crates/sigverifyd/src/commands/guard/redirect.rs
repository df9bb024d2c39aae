//! The nftables redirect for one host, which lapses unless it is renewed.

use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::args::Route;
use crate::commands::output::printable;

/// The kernel ends the redirect this long after its last renewal, as when the guard has died.
const LEASE_SECONDS: u32 = 5;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Redirect {
    table: String,
    ruleset: String,
    /// The commands that end the lease, and those that then start a new one.
    flush: String,
    lease: String,
    renewed: Option<Instant>,
}

impl Redirect {
    /// Loads the rules, which redirect nothing yet. A lease of an earlier guard runs on.
    pub fn install(routes: &[Route], redirect_connected: bool) -> anyhow::Result<Self> {
        let list = |item: &dyn Fn(u16, u16) -> String| {
            let items = routes
                .iter()
                .map(|route| item(route.validator.port(), route.daemon.port()));
            Vec::from_iter(items).join(", ")
        };
        let table = table(routes[0].validator.port());
        let rules = include_str!("redirect.nft").lines();
        let rules = rules.filter(|rule| !(redirect_connected && rule.contains("@connected")));
        let ruleset = String::from_iter(rules.flat_map(|rule| [rule, "\n"]))
            .replace("$TABLE", &table)
            .replace("$PORTS", &list(&|port, _| port.to_string()))
            .replace("$DAEMON_PORTS", &list(&|_, port| port.to_string()));
        nft(&ruleset)
            .context("cannot set up the redirect, which needs nftables and CAP_NET_ADMIN")?;

        let element = |from, to| format!("{from} timeout {LEASE_SECONDS}s : {to}");
        let (inward, outward) = (list(&element), list(&|port, daemon| element(daemon, port)));
        Ok(Self {
            flush: format!("flush map ip {table} to_daemon\nflush map ip {table} from_daemon\n"),
            lease: format!(
                "add element ip {table} to_daemon {{ {inward} }}\n\
                 add element ip {table} from_daemon {{ {outward} }}\n"
            ),
            renewed: None,
            ruleset,
            table,
        })
    }

    /// Starts or renews the lease, if that is due.
    pub fn renew(&mut self) -> anyhow::Result<()> {
        if self
            .renewed
            .is_none_or(|time| time.elapsed() >= RENEWAL_INTERVAL)
        {
            let now = Instant::now();
            self.change(&format!("{}{}", self.flush, self.lease))?;
            self.renewed = Some(now);
        }
        Ok(())
    }

    pub fn end(&mut self) -> anyhow::Result<()> {
        self.renewed = None;
        self.change(&self.flush)
    }

    pub fn uninstall(&self) -> anyhow::Result<()> {
        nft(&format!(
            "add table ip {0}\ndelete table ip {0}\n",
            self.table
        ))
    }

    /// A reload of the host's firewall may have deleted the table, so a failure loads it again.
    fn change(&self, commands: &str) -> anyhow::Result<()> {
        nft(commands).or_else(|_| nft(&self.ruleset).and_then(|()| nft(commands)))
    }
}

/// Each validator on a host has a table of its own.
fn table(tpu_port: u16) -> String {
    format!("sigverifyd_guard_{tpu_port}")
}

/// Where the kernel now redirects `port` of the validator whose TPU is at `tpu_port`.
pub fn redirected_port(tpu_port: u16, port: u16) -> anyhow::Result<Option<u16>> {
    let mut command = Command::new("nft");
    command.args(["--json", "list", "map", "ip", &table(tpu_port), "to_daemon"]);
    let output = match command.env("LC_ALL", "C").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        output => output.context("cannot run nft")?,
    };
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() || errors.contains("No such file or directory"),
        "nft failed: {}",
        printable(errors.lines().next().unwrap_or_default())
    );
    let listing: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let objects = listing["nftables"].as_array().into_iter().flatten();
    let mut pairs = objects
        .filter_map(|object| object["map"]["elem"].as_array())
        .flatten();
    let pair = pairs.find(|pair| pair[0]["elem"]["val"] == port);
    Ok(pair.and_then(|pair| pair[1].as_u64()?.try_into().ok()))
}

/// Runs `commands` as one transaction.
fn nft(commands: &str) -> anyhow::Result<()> {
    let mut child = Command::new("nft")
        .args(["--file", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft")?;
    // If nft ends without reading, its status says more than the failed write.
    let _ = child
        .stdin
        .take()
        .map(|mut input| input.write_all(commands.as_bytes()));
    let output = child.wait_with_output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "nft failed: {}",
        printable(errors.lines().next().unwrap_or_default())
    );
    Ok(())
}
