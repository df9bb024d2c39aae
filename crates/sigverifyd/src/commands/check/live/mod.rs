//! `check --live`: whether a running daemon really stands in front of its Agave validator.

mod chain;
mod connection;
mod daemon;
mod destinations;
mod guard;
mod probe;
mod traffic;

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_quic::Identity;
use sigverify_runtime::Spec;
use sigverify_stakes::Rpc;

use super::report::{Finding, Report};
use crate::commands::output::{delivered, note};
use crate::commands::remote::node::{self, Node, Service};
use crate::commands::remote::scraper::Scraper;
use crate::config::{AgaveVersion, Config, Plan, PublicKey};
use connection::Path;
use daemon::Readings;
use destinations::Destinations;
use traffic::Entrances;

const RPC_TIMEOUT: Duration = Duration::from_secs(10);

/// The pause before another look at a setup that is not live yet.
const RETRY_PAUSE: Duration = Duration::from_millis(1500);

const SEE_GUARD: &str = "start sigverifyd-guard on the validator's host; \
    `journalctl -u sigverifyd-guard` says what it waits for";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Checking a running daemon")]
pub(crate) struct Args {
    /// Check the running daemon against its Agave validator, instead of checking this host
    #[arg(long)]
    pub live: bool,
    /// An RPC node of the cluster that has --full-rpc-api [default: stakes.rpc]
    #[arg(long, value_name = "URL", requires = "live")]
    rpc: Option<String>,
    /// The validator's identity [default: that of the RPC node]
    #[arg(long, value_name = "PUBLIC_KEY", requires = "live")]
    validator: Option<PublicKey>,
    /// A funded keypair file. Sends a transaction through the daemon in the validator's next
    /// leader slot, for a fee of at most 6,000 lamports, and waits until it is confirmed
    #[arg(long, value_name = "FILE", requires = "live")]
    probe: Option<PathBuf>,
    /// How long the guard may take to give the daemon stake and traffic
    #[arg(long, value_name = "TIME", default_value = "45s", requires = "live")]
    #[arg(value_parser = humantime::parse_duration)]
    wait: Duration,
}

struct Validator {
    identity: PublicKey,
    node: Node,
}

struct Check<'a> {
    args: &'a Args,
    spec: &'a Spec,
    chain: Option<&'a sigverify_chain_feed::Settings>,
    scraper: Scraper,
    rpc: Option<Rpc>,
    destinations: Destinations,
}

/// Prints the findings, and returns them.
pub(crate) fn run(args: &Args, config: &Config, plan: &Plan) -> anyhow::Result<Report> {
    let payer = args.probe.as_deref().map(Identity::read);
    let payer = payer.transpose().context("--probe")?;
    let rpc = args.rpc.as_ref().map(|url| Rpc::new(url, RPC_TIMEOUT));
    let rpc = rpc
        .transpose()
        .context("--rpc")?
        .or(plan.stakes.rpc.clone());
    let mut check = Check {
        args,
        spec: &plan.spec,
        chain: plan.chain.as_ref(),
        scraper: Scraper::new(config.metrics.as_deref().unwrap_or("127.0.0.1:9464"))?,
        rpc: rpc.map(|rpc| rpc.patient(Rpc::COMMAND_PATIENCE)),
        destinations: Destinations::default(),
    };

    let start = Instant::now();
    let (mut report, mut target) = check.look();
    if report.may_pass_later() && start.elapsed() < args.wait {
        let wait = humantime::format_duration(args.wait);
        note(format_args!("not live yet; waiting up to {wait}"));
    }
    while report.may_pass_later() && start.elapsed() < args.wait {
        thread::sleep(RETRY_PAUSE);
        (report, target) = check.look();
    }
    // The probe may wait long for a leader slot, so the rest is shown first.
    print(&mut report)?;

    if let Some(payer) = payer {
        let finding = match (target, &check.rpc) {
            (Some((path, identity)), Some(rpc)) if !report.has_failure() => {
                probe::send(rpc, identity, path, &payer)
            }
            _ => Finding::failure("not sent, because of the findings above"),
        };
        report.add("probe", [finding]);
    }
    Ok(report)
}

fn print(report: &mut Report) -> anyhow::Result<bool> {
    let out = &mut io::stdout().lock();
    let written = report.write_findings(out).and_then(|()| out.flush());
    delivered(written, "standard output")
}

impl Check<'_> {
    /// Also returns the way that TPU traffic takes to the daemon, and the validator's identity.
    fn look(&mut self) -> (Report, Option<(Path, PublicKey)>) {
        let mut report = Report::default();
        let readings = Readings::take(&self.scraper, self.spec);
        let readings = report.add_result("daemon", readings);
        if let Some(readings) = &readings {
            report.add("senders' stakes", [readings.stakes()]);
            let [first, last] = [&readings.first, &readings.last].map(|page| page.guard.as_ref());
            report.add("guard", guard::findings(first, last));
        }
        if let Some(settings) = self.chain {
            report.add("chain rules", chain::rules(settings, self.rpc.as_ref()));
        }
        let validator = find_validator(self.rpc.as_ref(), self.args.validator);
        let Some(Validator { identity, node }) = report.add_result("validator", validator) else {
            return (report, None);
        };

        let Some(readings) = readings else {
            return (report, None);
        };

        let (entrances, findings) = Entrances::find(&readings.last, &node);
        report.add("traffic", findings);
        let (services, findings) = self.destinations.judge(&readings.last, &node, &entrances);
        report.add("destination", findings);
        report.add("connection", readings.connections(&services));
        report.add("stake", readings.stake(&services));
        report.add("senders", entrances.has_any().then(|| readings.senders()));
        if let Some((listener, version)) = entrances.listener(Service::Tpu).zip(node.version()) {
            report.add("senders", readings.unstaked_rate(listener, version));
        }
        (
            report,
            entrances.path(Service::Tpu).map(|path| (path, identity)),
        )
    }
}

fn find_validator(
    rpc: Option<&Rpc>,
    identity: Option<PublicKey>,
) -> Result<(Validator, Finding), Finding> {
    const OTHER_RPC: &str = "give --rpc any full RPC node of the cluster, and --validator IDENTITY";
    let rpc = rpc.ok_or_else(|| {
        Finding::failure("there is no RPC to ask about it").fix("set stakes.rpc, or give --rpc")
    })?;
    // Every Agave serves `getIdentity`, so a failure here means a dead RPC and not a minimal one.
    let server = node::identity(rpc).map_err(|error| {
        Finding::failure(format!("the RPC does not work: {error:#}")).fix(format!(
            "correct stakes.rpc; with --private-rpc it serves only its own host. Or {OTHER_RPC}"
        ))
    })?;
    let identity = identity.unwrap_or(server);
    let node = Node::fetch(rpc, &identity.to_string()).map_err(|error| {
        Finding::failure(format!("the RPC has no ports for {identity}: {error:#}"))
            .fix(format!("if it lacks --full-rpc-api, {OTHER_RPC}"))
    })?;
    let newest = AgaveVersion::NEWEST_KNOWN;
    let finding = match node.version() {
        _ if node.uses_bam() => Finding::failure(format!(
            "{identity} is connected to BAM, so it discards all that the daemon sends"
        )),
        Some(version) if version > newest => Finding::warning(format!(
            "{identity} runs {version}, which is newer than {newest}, the newest Agave that this \
             release knows; its limits or its transactions may differ"
        ))
        .fix("upgrade sigverifyd"),
        _ => Finding::ok(identity),
    };
    Ok((Validator { identity, node }, finding))
}
