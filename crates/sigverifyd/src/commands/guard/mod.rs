//! `sigverifyd guard`: sends a validator's traffic through the daemon while that works, and
//! around it otherwise.
//!
//! Four times a second it asks the daemon and the validator how they are, lets the
//! [`Policy`] choose a target, and sets whatever differs from it. A step that fails is
//! simply tried again in the next round.

mod args;
mod checks;
mod daemon;
mod overrides;
mod policy;
mod redirect;
mod validator;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing::{error, info, warn};

use super::interrupt::Interrupt;
use super::remote::admin::Admin;
use crate::config::PublicKey;
use crate::observe::log;
pub use args::Args;
use args::Route;
use daemon::Daemon;
use overrides::Overrides;
use policy::{Health, Observation, Policy, Target};
use redirect::Redirect;
pub use redirect::redirected_port;
use validator::Validator;

const ROUND: Duration = Duration::from_millis(250);

/// How long a guard that is stopping tries to reach a validator that doesn't answer.
const UNDO_TIME: Duration = Duration::from_secs(10);

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let interrupt = Interrupt::catch_these(&[SIGINT, SIGTERM, SIGHUP])?;
    // The validator would resolve a relative path from its own folder.
    args.state_dir = path::absolute(&args.state_dir).context("--state-dir")?;
    let routes = args.routes()?;
    let admin = Admin::new(&args.ledger)?;
    let daemon = Daemon::new(&args.metrics, &routes, args.daemon_key)?;
    let overrides = Overrides::new(args.overrides.clone(), args.stake)?;
    let _lock = lock(&args.state_dir)?;
    let install = || Redirect::install(&routes, args.redirect_connected);
    let mut guard = Guard {
        redirect: args.redirects().then(install).transpose()?,
        policy: Policy::new(Instant::now()),
        validator: None,
        key: None,
        diverted: None,
        logged: (None, Vec::new()),
        args,
        routes,
        admin,
        daemon,
        overrides,
    };
    let _log = log::start(&Default::default())?;

    while !interrupt.is_raised() {
        let start = Instant::now();
        guard.round();
        thread::sleep(ROUND.saturating_sub(start.elapsed()));
    }
    if let Err(error) = guard.stop() {
        error!(
            "could not undo everything; start the guard again, or restart the validator: {error:#}"
        );
        return Ok(ExitCode::FAILURE);
    }
    info!("stopped; traffic goes directly to the validator");
    Ok(ExitCode::SUCCESS)
}

/// Makes the state folder if need be, and keeps a second guard out of it.
fn lock(folder: &Path) -> anyhow::Result<File> {
    let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
    let file = made
        .and_then(|()| File::open(folder))
        .with_context(|| format!("cannot use --state-dir {folder:?}"))?;
    let metadata = file.metadata()?;
    ensure!(
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0,
        "another user can write to --state-dir {folder:?}, and could give anyone stake; \
         choose a folder that only the guard can write to"
    );
    ensure!(
        file.try_lock().is_ok(),
        "another guard is using --state-dir {folder:?}"
    );
    Ok(file)
}

struct Guard {
    args: Args,
    routes: Vec<Route>,
    admin: Admin,
    daemon: Daemon,
    overrides: Overrides,
    /// Without one, the daemon's address is advertised instead.
    redirect: Option<Redirect>,
    policy: Policy,
    /// The run of the validator that was seen last.
    validator: Option<Validator>,
    /// The identity of the daemon that the policy's state is about.
    key: Option<PublicKey>,
    /// Whether traffic goes to the daemon. `None` means unknown.
    diverted: Option<bool>,
    /// The state and the problems of the last round, which are not logged again.
    logged: (Option<Target>, Vec<String>),
}

impl Guard {
    fn round(&mut self) {
        let mut problems = Vec::new();
        let mut passes = |result: anyhow::Result<()>| {
            result
                .map_err(|error| problems.push(format!("{error:#}")))
                .is_ok()
        };
        passes(self.overrides.refresh());
        let validator_answers = passes(self.follow_validator());
        let validator = self.validator.as_ref();
        let usable = passes(self.admin.ensure_private())
            && validator.is_some_and(|validator| passes(validator.ensure_usable()));

        let report = self.daemon.look();
        let now = Instant::now();
        let new_identity = self.daemon.key.is_some() && self.daemon.key != self.key;
        if !usable || new_identity {
            self.policy.fail(now);
            self.key = self.daemon.key.or(self.key);
        }
        let seen = Observation {
            daemon: if usable { report.health } else { Health::Down },
            validator_starting: validator_answers && validator.is_some_and(|run| !run.has_started),
            staked: self.key.is_some() && validator.and_then(Validator::staked) == self.key,
        };
        let target = self.policy.step(seen, now);
        let reached = passes(self.apply(target));

        if report.health != Health::Forwarding {
            problems.push(report.reason);
        }
        self.log(reached.then_some(target), problems);
    }

    fn follow_validator(&mut self) -> anyhow::Result<()> {
        let start_time = self.admin.start_time()?;
        let validator = match &mut self.validator {
            Some(known) if known.start_time == start_time => known,
            known => {
                let mut new = Validator::new(&self.admin, start_time, &self.args)?;
                if known.is_some() {
                    info!("the validator has restarted");
                }
                (self.policy, self.diverted) = (Policy::new(Instant::now()), None);
                if let Some(key) = new.resume() {
                    info!("taking over from a guard that did not stop in good order");
                    (self.policy, self.key) = (Policy::resume(Instant::now()), Some(key));
                }
                known.insert(new)
            }
        };
        validator.follow_start(&self.admin, &self.routes)
    }

    /// The daemon gets its stake before its traffic, and loses its traffic before its stake.
    fn apply(&mut self, target: Target) -> anyhow::Result<()> {
        let left = match target {
            Target::Diverted => Ok(()),
            _ => self.divert(false),
        };
        let Some(validator) = &mut self.validator else {
            return left;
        };
        let daemon = self.key.filter(|_| target >= Target::Staked);
        let loaded = validator.set_stake(&self.admin, &self.overrides, daemon);
        if target == Target::Diverted && validator.staked().is_some() {
            self.divert(true)?;
        }
        left.and(loaded)
    }

    fn divert(&mut self, to_daemon: bool) -> anyhow::Result<()> {
        let changes = self.diverted.take() != Some(to_daemon);
        if let Some(validator) = self.validator.as_ref().filter(|_| changes && to_daemon) {
            validator.mark(self.key)?;
        }
        match (&mut self.redirect, &mut self.validator) {
            (Some(redirect), _) if to_daemon => redirect.renew()?,
            (Some(redirect), _) if changes => redirect.end()?,
            (None, Some(validator)) => validator.advertise(&self.admin, &self.routes, to_daemon)?,
            _ => {}
        }
        if let Some(validator) = self.validator.as_ref().filter(|_| changes && !to_daemon) {
            validator.mark(None)?;
        }
        self.diverted = Some(to_daemon);
        Ok(())
    }

    fn log(&mut self, reached: Option<Target>, problems: Vec<String>) {
        let before = mem::replace(&mut self.logged.1, problems);
        for problem in self
            .logged
            .1
            .iter()
            .filter(|problem| !before.contains(problem))
        {
            warn!("{problem}");
        }
        let Some(target) = reached.filter(|&target| self.logged.0 != Some(target)) else {
            return;
        };
        self.logged.0 = reached;
        match (target, self.key) {
            (Target::Diverted, Some(daemon)) => info!(%daemon, "traffic goes through the daemon"),
            (Target::Staked, Some(daemon)) => {
                info!(%daemon, "the daemon has stake, and gets traffic once it forwards")
            }
            _ => info!("traffic goes directly to the validator, and the daemon has no stake"),
        }
    }

    fn stop(&mut self) -> anyhow::Result<()> {
        let deadline = Instant::now() + UNDO_TIME;
        let undone = loop {
            // The validator may have restarted since the last round.
            let followed = self.follow_validator();
            match self.apply(Target::Direct) {
                // A validator that has ended keeps no setting.
                Err(_) if followed.is_err() && self.admin.is_closed() => break Ok(()),
                Err(_) if Instant::now() < deadline => thread::sleep(ROUND),
                result => break result,
            }
        };
        let uninstalled = self.redirect.as_ref().map_or(Ok(()), Redirect::uninstall);
        undone.and(uninstalled)
    }
}
