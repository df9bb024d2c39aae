//! One run of the validator, and what the guard has set in it. A restart forgets all of that.

use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use serde_json::Value;

use super::addresses::Addresses;
use super::args::{Args, Route};
use super::daemon::KnownDaemon;
use super::overrides::Overrides;
use super::stake::Stake;
use super::state_dir::StateDir;
use crate::commands::remote::admin::Admin;
use crate::commands::remote::flags::ValidatorFlags;

pub(crate) struct Validator {
    pub start_time: Value,
    pub flags: ValidatorFlags,
    pub overrides: Overrides,
    pub stake: Stake,
    has_started: bool,
    addresses: Addresses,
}

impl Validator {
    pub(crate) fn new(
        admin: &Admin,
        start_time: Value,
        args: &Args,
        state: &StateDir,
    ) -> anyhow::Result<Self> {
        let pid = admin.pid()?;
        let flags = ValidatorFlags::of_process(pid);
        let seconds = start_time["secs_since_epoch"].as_u64().unwrap_or(0);
        let started = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds));
        let stake = Stake::new(state.overrides_file(), args.stake, started);
        Ok(Self {
            start_time,
            overrides: Overrides::new(args, &flags),
            addresses: Addresses::new(pid, stake.is_set()),
            has_started: false,
            flags,
            stake,
        })
    }

    pub(crate) fn is_starting(&self) -> bool {
        !self.has_started
    }

    /// Follows the validator's start, and after that its addresses.
    pub(crate) fn follow(&mut self, admin: &Admin, routes: &[Route]) -> anyhow::Result<()> {
        self.has_started = self.has_started || admin.has_started()?;
        if self.has_started {
            self.addresses.follow(admin, &self.flags, routes, false)?;
        }
        Ok(())
    }

    /// Fails if the daemon must have neither stake nor traffic just now.
    pub(crate) fn ensure_usable(&self, admin: &Admin) -> anyhow::Result<()> {
        admin.ensure_private()?;
        if let Some(flag) = self.flags.remote_tpu() {
            bail!("the validator has {flag}, so it discards what comes to its TPU port");
        }
        ensure!(
            self.overrides.are_known(),
            "giving the daemon stake would wipe out overrides that the guard cannot read"
        );
        if self.has_started {
            self.addresses.ensure_fit()?;
        }
        Ok(())
    }

    pub(crate) fn set_stake(
        &mut self,
        admin: &Admin,
        daemon: Option<&KnownDaemon>,
    ) -> anyhow::Result<()> {
        if !self.overrides.are_known() {
            return Ok(());
        }
        let threshold = self.flags.stake_threshold();
        self.stake.set(admin, &self.overrides, daemon, threshold)
    }

    /// Makes the validator advertise the daemon's addresses, or its own again.
    pub(crate) fn advertise(
        &mut self,
        admin: &Admin,
        routes: &[Route],
        daemon: bool,
    ) -> anyhow::Result<()> {
        // The validator refuses these calls until it has started.
        if !self.has_started {
            return Ok(());
        }
        self.addresses.advertise(admin, &self.flags, routes, daemon)
    }

    pub(crate) fn advertises(&self) -> bool {
        self.addresses.are_the_daemons()
    }
}
