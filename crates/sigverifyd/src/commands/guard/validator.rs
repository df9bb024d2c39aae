//! One run of the validator, and what the guard has set in it. A restart forgets all of that.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::args::{Args, Route};
use super::checks;
use super::overrides::{Overrides, Version};
use crate::commands::remote::admin::Admin;
use crate::config::PublicKey;

pub struct Validator {
    pub start_time: Value,
    pub has_started: bool,
    routes_checked: bool,
    /// Why its overrides must be left alone.
    overrides_problem: Option<String>,
    /// Why the flags don't fit it.
    routes_problem: Option<String>,
    /// The daemon that its overrides list, if any, and the version of the operator's.
    /// The outer `None` means unknown.
    loaded: Option<(Option<PublicKey>, Version)>,
    /// Whether it advertises the daemon. `None` means unknown.
    advertises_daemon: Option<bool>,
    overrides_file: PathBuf,
    /// Exists while traffic may be diverted, so that the next guard knows if this one dies.
    marker_file: PathBuf,
}

impl Validator {
    pub fn new(admin: &Admin, start_time: Value, args: &Args) -> anyhow::Result<Self> {
        let checked = checks::startup_overrides(admin.pid()?, args.overrides.is_some());
        Ok(Self {
            start_time,
            has_started: false,
            routes_checked: false,
            overrides_problem: checked.err().map(|error| error.to_string()),
            routes_problem: None,
            loaded: None,
            advertises_daemon: Some(false),
            overrides_file: args.state_dir.join("overrides.yml"),
            marker_file: args.state_dir.join("diverted"),
        })
    }

    /// If an earlier guard left this run's traffic diverted, adopts that, and returns the
    /// daemon's identity.
    pub fn resume(&mut self) -> Option<PublicKey> {
        let marker = fs::read_to_string(&self.marker_file).ok()?;
        let key = marker
            .strip_prefix(&format!("{}\n", self.start_time))?
            .parse()
            .ok()?;
        self.advertises_daemon = None;
        Some(key)
    }

    /// Follows its start, and checks the routes once it is over.
    pub fn follow_start(&mut self, admin: &Admin, routes: &[Route]) -> anyhow::Result<()> {
        self.has_started = self.has_started || admin.has_started()?;
        if self.has_started && !self.routes_checked {
            match checks::routes(admin, &admin.contact_info()?, routes) {
                Ok(true) => self.advertises_daemon = None,
                Ok(false) => {}
                Err(problem) => self.routes_problem = Some(problem.to_string()),
            }
            self.routes_checked = true;
        }
        Ok(())
    }

    /// Fails if the daemon must get neither stake nor traffic during this run.
    pub fn ensure_usable(&self) -> anyhow::Result<()> {
        let problem = self
            .overrides_problem
            .as_ref()
            .or(self.routes_problem.as_ref());
        problem.map_or(Ok(()), |problem| Err(anyhow!("{problem}")))
    }

    pub fn staked(&self) -> Option<PublicKey> {
        self.loaded?.0
    }

    /// Loads the overrides, unless the validator has these already.
    pub fn set_stake(
        &mut self,
        admin: &Admin,
        overrides: &Overrides,
        daemon: Option<PublicKey>,
    ) -> anyhow::Result<()> {
        let wanted = (daemon, overrides.version());
        if self.overrides_problem.is_none() && self.loaded != Some(wanted) {
            overrides.write(&self.overrides_file, daemon)?;
            // A call that times out may still take effect. That matters only if it would
            // change the daemon's stake.
            self.loaded = self.loaded.filter(|(staked, _)| *staked == daemon);
            admin.load_overrides(&self.overrides_file)?;
            self.loaded = Some(wanted);
        }
        Ok(())
    }

    pub fn advertise(
        &mut self,
        admin: &Admin,
        routes: &[Route],
        daemon: bool,
    ) -> anyhow::Result<()> {
        // The validator refuses these calls until it has started.
        if self.advertises_daemon != Some(daemon) && self.routes_checked {
            self.advertises_daemon = None;
            for route in routes {
                admin.advertise(
                    route.service,
                    if daemon {
                        route.daemon
                    } else {
                        route.validator
                    },
                )?;
            }
            self.advertises_daemon = Some(daemon);
        }
        Ok(())
    }

    /// Records the daemon that traffic is about to go to, or that it no longer goes to any.
    pub fn mark(&self, daemon: Option<PublicKey>) -> anyhow::Result<()> {
        let result = match daemon {
            Some(key) => fs::write(&self.marker_file, format!("{}\n{key}", self.start_time)),
            None => fs::remove_file(&self.marker_file).or_else(|error| match error.kind() {
                ErrorKind::NotFound => Ok(()),
                _ => Err(error),
            }),
        };
        result.with_context(|| format!("cannot update {:?}", self.marker_file))
    }
}
