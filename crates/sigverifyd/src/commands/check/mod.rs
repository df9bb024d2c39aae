//! The `check` command: the steps of a start, tried without starting, or with `--live` a
//! running daemon.

mod live;
mod machine;
mod report;
mod sockets;
mod uring;
mod xdp;

use std::io;
use std::process::ExitCode;

use sigverify_ed25519::Rule;

use super::output::{counted, delivered};
use crate::config::{Config, Flags, Host, IoChoice, Plan, Topic};
use report::{Finding, Report};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    live: live::Args,
}

pub(crate) fn run(Args { flags, live }: Args) -> anyhow::Result<ExitCode> {
    let origin = match &flags.config {
        Some(path) => format!("{path:?} is valid"),
        None => "no --config, so the flags and defaults".to_owned(),
    };
    let config = flags.into_config()?;
    let plan = config.validate()?.resolve(&Host::default())?;
    let mut report = if live.live {
        live::run(&live, &config, &plan)?
    } else {
        before_start(&origin, &config, &plan)?
    };
    delivered(report.finish(&mut io::stdout().lock()), "standard output")?;
    Ok(if report.has_failure() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn before_start(origin: &str, config: &Config, plan: &Plan) -> anyhow::Result<Report> {
    let spec = &plan.spec;
    let problem = |topic| plan.problems_with(topic).next().map(Finding::from);
    let unwritable = |topic, setting: &str| {
        let fix = format!("run this check as the daemon's user, or choose another {setting}");
        problem(topic).map(|finding| finding.fix(fix))
    };

    let mut report = Report::default();
    report.add("configuration", settings(origin, config, plan));
    report.add(
        "hot keys",
        unwritable(Topic::SavedHotKeys, "--save-hot-keys"),
    );
    report.add("rejects", unwritable(Topic::Rejects, "rejects.file"));
    report.add("backend", [machine::backend(config.verifier.backend)]);
    if config.udp.io == IoChoice::Xdp {
        report.add("xdp", xdp::findings(spec, problem(Topic::Xdp)));
    } else {
        let availability = uring::availability(spec, problem(Topic::IoUring));
        report.add("io_uring", [availability]);
        report.add("memlock", [uring::memlock(spec)]);
    }
    report.add("socket buffers", sockets::buffers(spec));
    report.add("huge pages", [machine::huge_pages(spec)]);
    report.add(
        "cores",
        [machine::cores(&spec.layout, problem(Topic::Cores))],
    );
    report.add(
        "memory",
        [problem(Topic::Memory).unwrap_or_else(|| machine::memory(plan))],
    );
    report.add("open files", machine::open_files(spec));
    report.add("listen", sockets::listeners(spec));
    report.add("forward", sockets::destinations(spec));
    report.add("metrics", [sockets::metrics(config.metrics.as_deref())?]);

    Ok(report)
}

fn settings(origin: &str, config: &Config, plan: &Plan) -> Vec<Finding> {
    let mut findings = vec![Finding::ok(format!(
        "{origin}: {}, {}, {}",
        counted(config.listen.len() as u64, "listener"),
        counted(config.forward().len() as u64, "destination"),
        counted(config.source.len() as u64, "source rule"),
    ))];
    // Problems with the configuration name their own fixes, so none is added.
    findings.extend(plan.problems_with(Topic::Configuration).map(Finding::from));
    if plan.spec.rule != Rule::Strict {
        let text = format!("the rule {} is not the validators'", plan.spec.rule.name());
        findings.push(Finding::warning(text).fix("use --rule strict"));
    }
    findings
}
