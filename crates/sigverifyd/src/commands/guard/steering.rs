//! The guard's nftables table. On one host it steers packets, and with two it only counts them.
//!
//! The whole table is written again every second. That renews its lease, and repairs whatever a
//! reload of the firewall has done to it.

use std::fmt::Write as _;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;
use sigverify_quic::connection_id_prefix;

use super::args::Route;
use crate::observe::guard::{LEASE, PacketCounts};

/// The one address of this host whose packets are steered like those of other hosts, so that
/// `check --live` can take their path.
pub(crate) const PROBE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 115, 118, 100);

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// Where packets should go.
#[derive(Clone, PartialEq)]
struct Setting {
    /// Whether new connections go to the daemon.
    has_lease: bool,
    /// For each route, the port that gets the daemon's connections while it is gone.
    resetter: Option<Vec<u16>>,
}

pub(crate) struct Steering {
    table: String,
    routes: Vec<Route>,
    takes_connected: bool,
    /// The address that the daemon serves its metrics on, which it may also send from.
    daemon_host: IpAddr,
    written: Option<(Instant, Setting)>,
    counts: Option<PacketCounts>,
    /// Whether nftables works here. With two hosts, the guard can do without it.
    is_available: bool,
}

impl Steering {
    /// Changes nothing yet, so the lease of an earlier guard runs on.
    pub(crate) fn new(
        routes: &[Route],
        takes_connected: bool,
        daemon_host: IpAddr,
    ) -> anyhow::Result<Self> {
        let mut steering = Self {
            // Each validator on a host has a table of its own.
            table: format!("sigverifyd_guard_{}", routes[0].validator.port()),
            routes: routes.to_vec(),
            takes_connected,
            daemon_host,
            written: None,
            counts: None,
            is_available: false,
        };
        let setting = Setting {
            has_lease: true,
            resetter: None,
        };
        let checked = nft(&["--check", "--file", "-"], &steering.commands(&setting));
        steering.is_available = checked.is_ok();
        if routes[0].is_redirect() {
            checked.context("cannot steer packets, which needs nftables and CAP_NET_ADMIN")?;
        }
        Ok(steering)
    }

    /// Whether the kernel sends new connections to the daemon now.
    pub(crate) fn has_lease(&self) -> bool {
        let is_leased =
            |(time, setting): &(Instant, Setting)| setting.has_lease && time.elapsed() < LEASE;
        self.written.as_ref().is_some_and(is_leased)
    }

    pub(crate) fn counts(&self) -> Option<PacketCounts> {
        self.counts
    }

    /// Writes the table if it should differ, or its renewal is due.
    pub(crate) fn set(&mut self, to_daemon: bool, resetter: Option<&[u16]>) -> anyhow::Result<()> {
        let wanted = Setting {
            has_lease: to_daemon && self.routes[0].is_redirect(),
            resetter: resetter.map(Vec::from),
        };
        let is_current = |(time, setting): &(Instant, Setting)| {
            *setting == wanted && time.elapsed() < RENEWAL_INTERVAL
        };
        if !self.is_available || self.written.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let now = Instant::now();
        nft(&["--file", "-"], &self.commands(&wanted))?;
        self.written = Some((now, wanted));
        self.counts = self.read_counts().or(self.counts);
        Ok(())
    }

    pub(crate) fn uninstall(&self) -> anyhow::Result<()> {
        if self.is_available {
            nft(&["--file", "-"], &self.deletion())?;
        }
        Ok(())
    }

    /// The commands that delete the table. Adding it first makes them work whether or not it
    /// exists.
    fn deletion(&self) -> String {
        format!("add table ip {0}\ndelete table ip {0}\n", self.table)
    }

    /// The commands that write the table. They make one transaction, so that no packet sees the
    /// table half written.
    fn commands(&self, setting: &Setting) -> String {
        let (mut input, mut output) = (String::new(), String::new());
        for (index, route) in self.routes.iter().enumerate() {
            let port = route.validator.port();
            if route.is_redirect() {
                let daemon = route.daemon.port();
                let owner = setting
                    .resetter
                    .as_ref()
                    .map_or(daemon, |ports| ports[index]);
                input += &self.steering_rules(port, daemon, owner);
                let _ = writeln!(
                    output,
                    "udp sport {{ {daemon}, {owner} }} udp sport set {port}"
                );
            } else {
                let hosts = [route.daemon.ip(), self.daemon_host];
                for host in hosts.into_iter().filter(IpAddr::is_ipv4) {
                    let _ = writeln!(input, "ip saddr {host} counter name steered accept");
                }
            }
        }
        let ports = self.routes.iter().map(|route| route.validator.port());
        let ports: Vec<_> = ports.map(|port| port.to_string()).collect();
        // The table of an earlier guard may have other chains, so the first write deletes it.
        let mut commands = if self.written.is_none() {
            self.deletion()
        } else {
            String::new()
        };
        commands += &include_str!("steering.nft")
            .replace("$TABLE", &self.table)
            .replace("$PORTS", &ports.join(", "))
            .replace("$PROBE", &PROBE_ADDRESS.to_string())
            .replace("$INPUT_RULES", &input)
            .replace("$OUTPUT_RULES", &output);
        for port in ports.iter().filter(|_| setting.has_lease) {
            let (table, seconds) = (&self.table, LEASE.as_secs());
            let _ = writeln!(
                commands,
                "add element ip {table} lease {{ {port} timeout {seconds}s }}"
            );
        }
        commands
    }

    /// Packets with one of the daemon's connection IDs go to its `owner`, and under the lease
    /// new connections go to the `daemon`. All others stay at the validator's `port`.
    fn steering_rules(&self, port: u16, daemon: u16, owner: u16) -> String {
        // Offsets are in bits from the UDP header, so the QUIC packet starts at 64. The
        // destination ID is at its byte 1 in a short header, and at byte 6 in a long one.
        let prefix = u32::from_be_bytes(connection_id_prefix(daemon));
        // This matches the form and the type of an Initial packet (RFC 9000, section 17.2.2).
        let is_new = if self.takes_connected {
            ""
        } else {
            "@th,64,8 & 0xb0 == 0x80"
        };
        format!(
            "udp dport {port} @th,64,1 0 @th,72,32 {prefix} udp dport set {owner}
             udp dport {port} @th,64,1 1 @th,112,32 {prefix} udp dport set {owner}
             udp dport {port} udp dport @lease {is_new} udp dport set {daemon}\n"
        )
    }

    fn read_counts(&self) -> Option<PacketCounts> {
        let listing = nft(
            &["--json", "list", "counters", "table", "ip", &self.table],
            "",
        )
        .ok()?;
        let listing: Value = serde_json::from_slice(&listing).ok()?;
        let count = |name: &str| {
            let mut counters = listing["nftables"]
                .as_array()?
                .iter()
                .map(|item| &item["counter"]);
            counters.find(|counter| counter["name"] == name)?["packets"].as_u64()
        };
        Some(PacketCounts {
            handshakes: count("handshakes")?,
            steered: count("steered")?,
            bypassed: count("bypassed")?,
        })
    }
}

/// Runs nft with `input` on its standard input, and returns its output.
fn nft(arguments: &[&str], input: &str) -> anyhow::Result<Vec<u8>> {
    let mut child = Command::new("nft")
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft")?;
    if let Some(mut stdin) = child.stdin.take() {
        // If nft ends without reading, its status says more than the failed write.
        let _ = stdin.write_all(input.as_bytes());
    }
    let output = child.wait_with_output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "nft failed: {}",
        errors.lines().next().unwrap_or_default()
    );
    Ok(output.stdout)
}
