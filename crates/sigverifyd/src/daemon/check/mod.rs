//! The `check` command: the steps of a start, tried without starting.
//!
//! The verdict on the settings is [`Plan`]'s own. A setting that only this host
//! can't meet is reported and then put aside, so that the rest is still checked.

mod machine;
mod overhear;
mod report;
mod sockets;
mod uring;

use std::io;
use std::process::ExitCode;

use sigverify_ed25519::Rule;

use super::config::{Config, Flags, HotKeys, IoChoice, Rejects};
use super::plan::Plan;
use super::{hot_set, rejects};
use crate::commands::output::{counted, delivered};
use crate::config::options::BackendChoice;
use overhear::overhear;
use report::{Finding, Report};

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let origin = match &flags.config {
        Some(path) => format!("{path:?} is valid"),
        None => "no --config, so the flags and defaults".to_owned(),
    };
    let given = flags.into_config()?;

    let mut workable = given.clone();
    workable.verifier.backend = BackendChoice::Portable;
    workable.udp.io = IoChoice::Mmsg;
    let missing_cores = machine::put_aside_missing_cores(&mut workable.threads);
    let unusable_save = put_aside_unusable_save(&mut workable.hot_keys);
    let unusable_capture = put_aside_unusable_capture(&mut workable.rejects);
    let (plan, warnings) = overhear(|| Plan::draft(&workable));
    let plan = plan?;

    let mut report = Report::default();
    report.add("configuration", settings(&origin, &given, &plan, warnings));
    report.add("hot keys", unusable_save);
    report.add("rejects", unusable_capture);
    report.add("backend", [machine::backend(given.verifier.backend)]);
    let (io, io_finding) = uring::availability(given.udp.io);
    report.add("io_uring", [io_finding]);
    report.add("memlock", [uring::memlock(given.udp.io, io, &plan)]);
    report.add("socket buffers", sockets::buffers(&plan));
    report.add("huge pages", [machine::huge_pages(&plan)]);
    let cores = missing_cores.unwrap_or_else(|| machine::cores(&plan.layout));
    report.add("cores", [cores]);
    report.add("memory", [machine::memory(&plan)]);
    report.add("open files", machine::open_files(&plan));
    report.add("listen", sockets::listeners(&plan));
    report.add("forward", sockets::destinations(&plan));
    report.add("metrics", [sockets::metrics(given.metrics.as_deref())?]);

    delivered(report.write(&mut io::stdout().lock()), "standard output")?;
    Ok(match report.has_failure() {
        true => ExitCode::FAILURE,
        false => ExitCode::SUCCESS,
    })
}

fn settings(origin: &str, given: &Config, plan: &Plan, warnings: Vec<String>) -> Vec<Finding> {
    let mut findings = vec![Finding::ok(format!(
        "{origin}: {}, {}, {}",
        counted(plan.listen.len() as u64, "listener"),
        counted(plan.destinations.len() as u64, "destination"),
        counted(given.source.len() as u64, "source rule"),
    ))];
    // These name their own fixes.
    findings.extend(warnings.into_iter().map(Finding::warning));
    if plan.rule != Rule::Strict {
        let text = format!("the rule {} is not the validators'", plan.rule.name());
        findings.push(Finding::warning(text).fix("use --rule strict"));
    }
    findings
}

fn put_aside_unusable_save(settings: &mut HotKeys) -> Option<Finding> {
    let only_saved = HotKeys {
        preload: None,
        ..settings.clone()
    };
    let error = hot_set::load(&only_saved).err()?;
    settings.save = None;
    let fix = "run this check as the daemon's user, or choose another --save-hot-keys";
    Some(Finding::failure(format!("{error:#}")).fix(fix))
}

/// If another of these settings is at fault, the plan fails on it all the same.
fn put_aside_unusable_capture(settings: &mut Rejects) -> Option<Finding> {
    let error = rejects::Settings::new(settings).err()?;
    settings.file = None;
    let fix = "run this check as the daemon's user, or choose another rejects.file";
    Some(Finding::failure(format!("{error:#}")).fix(fix))
}
